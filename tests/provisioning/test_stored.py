"""A site that release 0.1.0 wrote, which every later release must carry on with.

stored/site lacks the files that are filled in from templates, and its keys. Those are no secret:
they were derived from their names before that release ran, and are derived again here.
"""

import hashlib
import shutil
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from beltgrade_edge.config.schema import read_uncalibrated
from beltgrade_provisioning import authority, maintenance
from beltgrade_provisioning.site import Site
from beltgrade_trainer.settings import read_settings

STORED = Path(__file__).with_name("stored")


def write_keys(folder):
    for name in (
        *("authority/ca", "authority/ssh", "broker/broker", "viewer/viewer"),
        *("trainer/trainer", "trainer/dashboard", "trainer/signing"),
        *(f"boards/line-{n}/beltgrade/etc/board" for n in (1, 2)),
    ):
        seed = hashlib.sha256(name.encode()).digest()
        if name == "trainer/signing":
            key = ed25519.Ed25519PrivateKey.from_private_bytes(seed)
        else:
            key = ec.derive_private_key(int.from_bytes(seed[:30]), ec.SECP256R1())
        form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (path := folder / f"{name}.key").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(key.private_bytes(serialization.Encoding.PEM, *form))


def test_a_released_site_carries_on_with_its_files_unchanged(tmp_path, provision, monkeypatch):
    monkeypatch.setattr(authority, "now", lambda: datetime(2027, 6, 1, tzinfo=UTC))
    folder = shutil.copytree(STORED / "site", tmp_path / "site")
    write_keys(folder)
    provision("site", folder)
    assert "revoked" in provision("boards", folder, STORED / "belts.csv").splitlines()[1]
    for path in (STORED / "site").rglob("*"):
        kept = folder / path.relative_to(STORED / "site")
        assert path.is_dir() or kept.read_bytes() == path.read_bytes(), path

    site = Site(folder)
    assert read_settings(site.trainer).web.url() == "https://trainer.plant:9443"
    board = site.board("Line 1")
    config = read_uncalibrated(board.config)
    assert (board.address, [nozzle.pin for nozzle in config.nozzles]) == ("10.0.0.21", [17, 27])
    config.fleet.tls_context()
    assert [e.name for e in maintenance.expiries(site) if e.undelivered] == ["line-1"]
    provision("replace", folder, "Line 2")
    assert not site.board("Line 2").revoked
