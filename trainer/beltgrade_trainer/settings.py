"""The trainer's settings: `trainer.toml` in its data folder. Every key has a default."""

import socket
from pathlib import Path
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, SecretStr, field_validator, model_validator
from sqlalchemy import URL

from beltgrade.errors import BeltgradeError
from beltgrade.io.config_files import ConfigPath, Section, read_toml, validated
from beltgrade_protocol.mqtt.broker_config import BrokerConfig, is_loopback

LOOPBACK = "127.0.0.1"
SETTINGS_FILE = "trainer.toml"

Port = Annotated[int, Field(ge=0, le=65535)]  # 0 takes any free port
Span = Annotated[float, Field(gt=0, le=1e12)]
Rows = Annotated[int, Field(ge=1, le=10**12)]


class Web(Section):
    host: str = LOOPBACK
    port: Port = 8080
    name: str | None = None  # what browsers call this machine, for the links that are printed
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None

    @property
    def https(self) -> bool:
        return self.cert_file is not None

    def url(self, port: int | None = None) -> str:
        everywhere = self.host in ("", "0.0.0.0", "::")
        host = self.name or (socket.gethostname() if everywhere else self.host)
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.https else 'http'}://{host}:{port or self.port}"

    @model_validator(mode="after")
    def _secure(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("HTTPS needs both cert_file and key_file")
        if not self.https and not is_loopback(self.host):
            raise ValueError(
                f"listening on {self.host!r} would send passwords over the network unencrypted; "
                "give cert_file and key_file (`beltgrade provision site` makes them)"
            )
        return self


class Training(Section):
    new_labels: int = Field(default=5, ge=1)  # train once this many have changed...
    quiet_s: float = Field(default=30, ge=0)  # ...and labelling has paused for this long
    drift_hours: Span = 6  # the least time between two trainings for drift
    pool_size: int = Field(default=1000, ge=0, le=20_000)  # unlabelled vectors for one training


class Retention(Section):
    verdict_hours: Span = 24
    minute_days: Span = 35
    history_days: Span = 1095
    stretches: Rows = 50_000  # for each board; older ones are merged by the hour
    unlabelled_frames: Rows = 2000  # for each recipe
    reject_pictures: Rows = 1000  # for each recipe and reason
    vectors: Rows = 20_000  # for each recipe


class TrainerSettings(Section):
    version: int = Field(default=1, ge=1)
    folder: Path  # not a key of the file: it is where the file is
    database: SecretStr | None = None  # a URL; by default, SQLite in the folder
    ingest_workers: int = Field(default=1, ge=1, le=64)
    signing_key_file: ConfigPath | None = None
    timezone: str = "UTC"  # of reports
    embedded_broker_port: Port = 1883
    mqtt: BrokerConfig | None = None  # none: run the embedded broker
    web: Web = Web()
    training: Training = Training()
    retention: Retention = Retention()

    @property
    def database_url(self) -> str | URL:
        if self.database is not None:
            return self.database.get_secret_value()
        return URL.create("sqlite", database=str(self.sqlite_file))

    @property
    def sqlite_file(self) -> Path:
        return self.folder / "fleet.db"

    @property
    def private_key_file(self) -> Path:
        return self.signing_key_file or self.folder / "signing.key"

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is no time zone; write it like Europe/Madrid") from None
        return name

    @model_validator(mode="after")
    def _workers_need_postgresql(self) -> Self:
        if self.ingest_workers > 1 and not str(self.database_url).startswith("postgresql"):
            raise ValueError("SQLite takes one writer at a time; ingest_workers needs PostgreSQL")
        return self


def read_settings(folder: Path) -> TrainerSettings:
    if folder.exists() and not folder.is_dir():
        raise BeltgradeError(f"{folder} is a file; give the folder that holds {SETTINGS_FILE}")
    folder = folder.absolute()
    path = folder / SETTINGS_FILE
    inner = folder / "trainer"
    if (inner / SETTINGS_FILE).exists() and not (path.exists() or (folder / "fleet.db").exists()):
        raise BeltgradeError(f"{folder} is a site's folder; its trainer's data folder is {inner}")
    table = read_toml(path, TrainerSettings) if path.exists() else {}
    if "folder" in table:
        raise BeltgradeError(f"{path}: unknown key 'folder'; data is kept beside this file")
    return validated(path, table | {"folder": folder}, TrainerSettings)
