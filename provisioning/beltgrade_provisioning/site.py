"""A site: one folder with the authority, the broker, the trainer and every board's files."""

import ipaddress
import re
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Self

from cryptography.hazmat.primitives import serialization
from pydantic import Field, ValidationError, field_validator, model_validator

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade.io.config_files import Section, read_toml
from beltgrade_protocol import signing
from beltgrade_protocol.mqtt.broker_config import is_loopback
from beltgrade_provisioning.authority import Authority, ensure_key, refuse_lost_key
from beltgrade_provisioning.names import BROKER, DASHBOARD, TRAINER, VIEWER, board_name
from beltgrade_provisioning.writing import inherit_owner

SITE_FILE, CONFIG_FILE = "site.toml", "board.toml"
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
        self.cards = self.folder / "boards"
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
        self.config = validated(read_toml(path, SiteConfig))

    @cached_property
    def authority(self) -> Authority:
        folder = self.folder / "authority"
        refuse_lost_key(folder / "ca.key", self.folder / BROKER / "ca.crt")
        return Authority(folder, self.folder / BROKER / "revoked.crl")

    @cached_property
    def signing_public_key(self) -> bytes:
        from beltgrade_trainer.settings import read_settings  # slow, and `ssh` can do without

        key_file = read_settings(self.trainer).private_key_file
        refuse_lost_key(key_file, self.trainer / "signing.pub")
        key = signing.ensure_private_key(key_file)
        inherit_owner(key_file)
        return signing.public_pem(key)

    @cached_property
    def ssh_public_key(self) -> bytes:
        """OpenSSH reads the same kind of key file as TLS does."""
        for board in self.boards():
            refuse_lost_key(self.ssh_key, board.config)
        key = ensure_key(self.ssh_key).public_key()
        return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)

    def boards(self) -> list["BoardFolder"]:
        found = [BoardFolder(self, folder.name) for folder in sorted(self.cards.glob("*/"))]
        return [board for board in found if board.config.exists()]

    def board(self, belt: str) -> "BoardFolder":
        if not (board := BoardFolder(self, board_name(belt))).config.exists():
            known = ", ".join(other.name for other in self.boards()) or "none yet"
            raise BeltgradeError(f"this site has no belt {belt!r}; it has {known}")
        return board


class BoardFolder:
    """A board's folder in the site, which holds exactly what goes onto its boot partition."""

    def __init__(self, site: Site, name: str) -> None:
        self.site, self.name = site, name
        self.card = site.cards / name
        self.setup = self.card / "beltgrade"  # the installer's folder
        self.config = self.setup / "etc" / CONFIG_FILE
        self.certificate = self.config.with_name("board.crt")
        self.row_file = site.folder / "belts" / f"{name}.json"  # what its files were made from
        # After a renewal, the certificate that the board still has.
        self.old_certificate = site.folder / "authority" / "undelivered" / f"{name}.crt"
        self.host_key = site.folder / "authority" / f"{name}.known_hosts"

    @property
    def address(self) -> str:
        return (self.setup / "address").read_text().strip()

    @property
    def revoked(self) -> bool:
        return self.site.authority.is_revoked(self.certificate)

    def refuse_revoked(self) -> None:
        if self.revoked:
            raise BeltgradeError(f"{self.name} is revoked; `provision replace` gives it a new key")


def validated(table: dict[str, Any]) -> SiteConfig:
    try:
        return SiteConfig.model_validate(table)
    except ValidationError as error:
        raise BeltgradeError(first_problem(error)) from None
