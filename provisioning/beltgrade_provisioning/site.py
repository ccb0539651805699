"""A site: one folder with the authority, the broker, the trainer and every board's files."""

import ipaddress
import pwd
import re
import sys
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Self

import tomlkit
from cryptography.hazmat.primitives import serialization
from pydantic import Field, ValidationError, field_validator, model_validator

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade_edge.link import signing, topics
from beltgrade_edge.link.config import is_loopback
from beltgrade_edge.link.wire import MAX_MESSAGE_BYTES
from beltgrade_edge.section import Section
from beltgrade_edge.stored import read_toml
from beltgrade_provisioning.authority import Authority, ensure_key, refuse_lost_key
from beltgrade_provisioning.writing import (
    PLAIN,
    PROGRAM,
    SECRET,
    TEMPLATES,
    inherit_owner,
    make_folder,
    put,
    render,
)
from beltgrade_trainer.settings import SETTINGS_FILE, read_settings

SITE_FILE = "site.toml"
TRAINER, VIEWER, BROKER, DASHBOARD = "trainer", "viewer", "broker", "dashboard"
SERVICE_USER = "beltgrade"  # runs a site that root made
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"

Port = Annotated[int, Field(ge=1, le=65535)]


class SiteConfig(Section):
    version: int = 1
    host: str
    address: IPv4Address | None = None  # for a network with no DNS
    mqtt_port: Port = 8883
    web_port: Port = 8443

    @field_validator("host")
    @classmethod
    def _host_name(cls, host: str) -> str:
        host = host.strip().lower().removesuffix(".")
        if re.fullmatch(r"[\d.]+", host):
            return str(ipaddress.IPv4Address(host))
        if len(host) > 253 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", host):
            raise ValueError(f"{host!r} is no host name; write it like trainer.plant or 10.0.0.2")
        return host

    @model_validator(mode="after")
    def _two_ports(self) -> Self:
        if self.mqtt_port == self.web_port:
            raise ValueError("the broker and the dashboard need a port each")
        return self

    @property
    def names(self) -> list[str]:
        """All that the server is called, for its certificates."""
        return [self.host, *([str(self.address)] if self.address else []), "localhost", "127.0.0.1"]

    @property
    def interface(self) -> str:
        return "127.0.0.1" if is_loopback(self.host) else "0.0.0.0"


class Site:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.trainer = self.folder / TRAINER
        self.boards = self.folder / "boards"
        self.ssh_key = self.folder / "authority" / "ssh.key"
        self.certificates = {
            BROKER: self.folder / BROKER / "broker.crt",
            DASHBOARD: self.trainer / "dashboard.crt",
            TRAINER: self.trainer / "trainer.crt",
            VIEWER: self.folder / VIEWER / "viewer.crt",
        }
        path = self.folder / SITE_FILE
        if not path.is_file():
            raise BeltgradeError(f"{folder} is not a site; make it with `beltgrade provision site`")
        self.config = _validated(read_toml(path, SiteConfig))

    @cached_property
    def authority(self) -> Authority:
        return Authority(self.folder / "authority", self.folder / BROKER / "revoked.crl")

    @property
    def signing_public_key(self) -> bytes:
        return signing.public_pem(
            signing.ensure_private_key(read_settings(self.trainer).private_key_file)
        )

    @property
    def ssh_public_key(self) -> bytes:
        """OpenSSH reads the same kind of key file as TLS does."""
        key = ensure_key(self.ssh_key).public_key()
        return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)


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
    settings = _validated(table).model_dump(mode="json", exclude_none=True)
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    changed = put(path, tomlkit.dumps(settings).encode())
    site = Site(folder)
    changes = [changed, _certify(site), _configure_trainer(site), _render_services(site)]
    return site, any(changes)


def _validated(table: dict[str, Any]) -> SiteConfig:
    try:
        return SiteConfig.model_validate(table)
    except ValidationError as error:
        raise BeltgradeError(first_problem(error)) from None


def _certify(site: Site) -> bool:
    changes = []
    for name, path in site.certificates.items():
        hosts = site.config.names if name in (BROKER, DASHBOARD) else ()
        changes.append(site.authority.ensure(path, name, hosts))
        changes.append(put(path.with_name("ca.crt"), site.authority.pem))
    ensure_key(site.ssh_key)
    make_folder(site.boards)  # the units hide it from the services, so it must exist
    return any(changes)


def _configure_trainer(site: Site) -> bool:
    """Only the keys that follow from the site are set; the others are the user's."""
    path, config = site.trainer / SETTINGS_FILE, site.config
    key_file, public_file = (
        read_settings(site.trainer).private_key_file,
        site.trainer / "signing.pub",
    )
    refuse_lost_key(key_file, public_file)
    keyed = put(public_file, site.signing_public_key)
    inherit_owner(key_file)
    document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "version = 1\n")
    wanted: dict[str, dict[str, object]] = {
        "mqtt": {
            "broker": f"mqtts://127.0.0.1:{config.mqtt_port}",
            "ca_file": "ca.crt",
            "cert_file": "trainer.crt",
            "key_file": "trainer.key",
        },
        "web": {"host": config.interface, "port": config.web_port, "name": config.host},
    }
    for name, keys in wanted.items():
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
    changes = []
    for template in sorted((TEMPLATES / "site").glob("*/*")):
        name = template.relative_to(TEMPLATES / "site")
        mode = PROGRAM if name.suffix == ".sh" else PLAIN
        changes.append(put(site.folder / name, render(f"site/{name}", **values), mode))
    return any(changes)
