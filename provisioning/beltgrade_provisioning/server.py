"""Writing the server's part of a site: certificates, the trainer's settings and the units."""

import pwd
import re
import sys
from pathlib import Path

import tomlkit

from beltgrade.errors import BeltgradeError
from beltgrade.io.config_files import read_toml
from beltgrade_protocol import topics
from beltgrade_protocol.wire import MAX_MESSAGE_BYTES
from beltgrade_provisioning.names import BROKER, DASHBOARD
from beltgrade_provisioning.site import SITE_FILE, Site, SiteConfig, validated
from beltgrade_provisioning.writing import PLAIN, SECRET, make_folder, put, put_templates
from beltgrade_trainer.settings import SETTINGS_FILE

SERVICE_USER = "beltgrade"  # runs a site that root made


def set_up_site(folder: Path, **given: object) -> tuple[Site, bool]:
    """Make whatever is missing or out of date. Also returns whether anything was."""
    folder = folder.resolve()
    # systemd and Mosquitto would each read these as something other than a path.
    if odd := re.search(r"""["'\\$%\x00-\x1f]""", str(folder)):
        raise BeltgradeError(f"a site's path cannot have {odd[0]!r} in it; choose another folder")
    path = folder / SITE_FILE
    if not path.exists() and folder.exists() and any(folder.iterdir()):
        raise BeltgradeError(f"{folder} holds other files; give the site a folder of its own")
    stored = read_toml(path, SiteConfig) if path.exists() else {}
    table = stored | {key: value for key, value in given.items() if value is not None}
    if "host" not in table:
        raise BeltgradeError("give --host, the name or address at which boards reach this machine")
    settings = validated(table).model_dump(mode="json", exclude_none=True)
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    changed = put(path, tomlkit.dumps(settings).encode())
    site = Site(folder)
    changes = [changed, _certify(site), _configure_trainer(site), _render_services(site)]
    return site, any(changes)


def _certify(site: Site) -> bool:
    changes = []
    for name, path in site.certificates.items():
        hosts = site.config.names if name in (BROKER, DASHBOARD) else ()
        changes.append(site.authority.ensure(path, name, hosts))
        changes.append(put(path.with_name("ca.crt"), site.authority.pem))
    _ = site.ssh_public_key  # makes the key, or refuses if boards trust one that is lost
    make_folder(site.cards)  # the units hide it from the services, so it must exist
    return any(changes)


def _configure_trainer(site: Site) -> bool:
    """Only the keys that follow from the site are set; the others are the user's."""
    path, config = site.trainer / SETTINGS_FILE, site.config
    keyed = put(site.trainer / "signing.pub", site.signing_public_key)
    document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "version = 1\n")
    required: dict[str, dict[str, object]] = {
        "mqtt": {
            "broker": f"mqtts://127.0.0.1:{config.mqtt_port}",
            "ca_file": "ca.crt",
            "cert_file": "trainer.crt",
            "key_file": "trainer.key",
        },
        "web": {"host": config.interface, "port": config.web_port, "name": config.host},
    }
    for name, keys in required.items():
        document.setdefault(name, tomlkit.table()).update(keys)
    # A plant may serve the dashboard with a certificate from its own authority.
    web = document.setdefault("web", {})
    web.setdefault("cert_file", "dashboard.crt")
    web.setdefault("key_file", "dashboard.key")
    return put(path, tomlkit.dumps(document).encode(), SECRET) or keyed


def _render_services(site: Site) -> bool:
    owner = site.folder.stat().st_uid
    values = {
        "folder": site.folder,
        "site": site.config,
        "user": pwd.getpwuid(owner).pw_name if owner else SERVICE_USER,
        "python": sys.executable,
        "root": topics.ROOT,
        "max_packet_bytes": 2 * MAX_MESSAGE_BYTES,
    }
    return put_templates("site", site.folder, PLAIN, values)
