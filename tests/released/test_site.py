"""A site that release 0.2.0 provisioned."""

import hashlib
import shutil
import ssl
from datetime import UTC, datetime

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from tests.released.helpers import STORED, beltgrade

KEYS = (
    *("authority/ca", "authority/ssh", "broker/broker", "viewer/viewer"),
    *("trainer/trainer", "trainer/dashboard", "trainer/signing"),
    *(f"boards/line-{n}/beltgrade/etc/board" for n in (1, 2)),
)


def write_keys(folder):
    for name in KEYS:
        seed = hashlib.sha256(name.encode()).digest()
        if name == "trainer/signing":
            key = ed25519.Ed25519PrivateKey.from_private_bytes(seed)
        else:
            key = ec.derive_private_key(int.from_bytes(seed[:30]), ec.SECP256R1())
        form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        pem = key.private_bytes(serialization.Encoding.PEM, *form)
        (folder / f"{name}.key").write_bytes(pem)


def test_a_site_carries_on_with_its_files_unchanged(tmp_path, monkeypatch):
    today = datetime(2027, 6, 1, tzinfo=UTC)  # while its certificates are valid
    monkeypatch.setattr("beltgrade_provisioning.authority.now", lambda: today)
    site = shutil.copytree(STORED / "site", tmp_path / "site")
    write_keys(site)
    beltgrade("provision", "site", site)
    belts, common = STORED / "belts.csv", STORED / "common.toml"
    first, second = beltgrade("provision", "boards", site, belts, "--config", common).splitlines()[
        :2
    ]
    assert "revoked" not in first and "revoked" in second
    for path in (STORED / "site").rglob("*"):
        kept = site / path.relative_to(STORED / "site")
        assert path.is_dir() or kept.read_bytes() == path.read_bytes(), path
    assert (site / "broker" / "mosquitto.conf").exists()
    assert not beltgrade("fleet", "boards", "--json", "--data", site / "trainer")

    beltgrade("provision", "replace", site, "Line 2")
    assert "revoked" not in beltgrade("provision", "boards", site, belts, "--config", common)
    for board in ("line-1", "line-2"):
        etc = site / "boards" / board / "beltgrade" / "etc"
        context = ssl.create_default_context(cafile=etc / "ca.crt")
        context.load_cert_chain(etc / "board.crt", etc / "board.key")
