"""A belt as the engineer describes it: one row of a spreadsheet."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Self, TypeAlias

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade.io.config_files import ConfigPath, Section
from beltgrade.io.tables import Row, is_total, read_table
from beltgrade_edge.config.schema import CameraAddress, Pin
from beltgrade_provisioning.names import BROKER, DASHBOARD, TRAINER, VIEWER, board_name
from beltgrade_trainer.fleet.names import clean_name

MAX_BELTS = 1000
ALIASES = {
    "belt": ("name", "belt name", "belt id", "board", "hostname", "line"),
    "recipe": ("product",),
    "address": ("ip", "ip address"),
    "gateway": ("router",),
    "wifi_name": ("ssid", "wifi", "wifi ssid"),
    "wifi_password": ("password", "psk"),
    "wifi_country": ("country",),
    "camera_address": ("camera ip", "camera ip address"),
    "nozzle_pins": ("nozzle pin", "pin", "pins"),
}
_UNITS = {"speed_mm_s": "mm/s", "mm_per_px": "mm/px", "fps": "fps", "distance_mm": "mm"}


RowsByBelt: TypeAlias = Mapping[str, Mapping[str, Any]]
_NO_ROWS: RowsByBelt = MappingProxyType({})


def _number(cell: str | float, info: ValidationInfo) -> str | float:
    if not isinstance(cell, str):  # from a stored row
        return cell
    cell = unicodedata.normalize("NFKC", cell).removesuffix(_UNITS.get(info.field_name or "", ""))
    cell = re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", cell.strip())  # as in 1 200
    if not re.fullmatch(r"[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?", cell):
        raise ValueError(f"{cell!r} is no plain number; write it like 1200 or 0.25")
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        whole, fraction = re.sub("[.,]", "", cell), cell.replace(",", ".") + "0"
        raise ValueError(f"{cell} can be read two ways; write {whole} or {fraction}")
    return cell.replace(",", ".")


def _pins(cell: str | list[int]) -> list[str] | list[int]:
    if not isinstance(cell, str):
        return cell
    return re.findall(r"[^\s,;/+]+", re.sub(r"(?i)gpio\s*|\.0+\b", "", cell))


Measure = Annotated[PositiveFloat, BeforeValidator(_number)]


class BeltRow(Section):
    belt: str
    recipe: str | None = None
    config: ConfigPath | None = None  # a board config to start from
    address: IPv4Interface | None = None  # none: DHCP
    gateway: IPv4Address | None = None
    dns: IPv4Address | None = None
    wifi_name: str | None = None
    wifi_password: SecretStr | None = None
    wifi_country: str | None = None
    camera: str | None = None  # the overlay of a sensor that a Pi does not find by itself
    camera_address: CameraAddress | None = None  # of a GigE Vision camera
    camera_port: str | None = None  # the board's network port, if that camera has one to itself
    speed_mm_s: Measure | None = None
    mm_per_px: Measure | None = None
    fps: Measure | None = None
    distance_mm: Measure | None = None
    lanes: Annotated[PositiveInt, BeforeValidator(_number), Field(le=16)] | None = None
    nozzle_pins: Annotated[tuple[Pin, ...], BeforeValidator(_pins)] = ()

    @field_validator("belt")
    @classmethod
    def _free_name(cls, text: str) -> str:
        if (name := board_name(text)) in (TRAINER, VIEWER, BROKER, DASHBOARD, "localhost"):
            raise ValueError(f"the site itself uses the name {name!r}; choose another")
        if name in ("total", "totals", "grand-total", "sum"):
            raise ValueError(f"{text!r} looks like a row of sums, not a belt; delete the row")
        return name

    @field_validator("recipe")
    @classmethod
    def _recipe_name(cls, text: str) -> str:
        return clean_name(text, "recipe")

    @field_validator("address", mode="before")
    @classmethod
    def _interface(cls, cell: str) -> IPv4Interface | None:
        if cell.lower() in ("dhcp", "auto"):
            return None
        try:
            interface = IPv4Interface(cell if "/" in cell else f"{cell}/24")
        except ValueError:
            raise ValueError(f"{cell!r} is no address; write it like 10.0.0.21/24") from None
        if interface.ip in (interface.network.network_address, interface.network.broadcast_address):
            raise ValueError(f"{interface.ip} is an end of {interface.network}; choose one inside")
        return interface

    @field_validator("wifi_country")
    @classmethod
    def _country(cls, cell: str) -> str:
        if not re.fullmatch(r"[A-Za-z]{2}", cell):
            raise ValueError(f"{cell!r} is no country code; write it like ES or GB")
        return "GB" if cell.upper() == "UK" else cell.upper()

    @field_validator("camera")
    @classmethod
    def _overlay(cls, cell: str) -> str:
        if not re.fullmatch(r"[a-z][a-z0-9_-]*(,[a-z0-9_=-]+)*", cell.lower()):
            raise ValueError(f"{cell!r} is no camera overlay; write it like ov9281 or imx296,cam0")
        return cell.lower()

    @field_validator("camera_port")
    @classmethod
    def _port(cls, cell: str) -> str:
        if not re.fullmatch(r"e[a-z0-9]{1,14}", cell.lower()):
            raise ValueError(f"{cell!r} is no Ethernet port; write it like eth0 or eth1")
        return cell.lower()

    @property
    def camera_side(self) -> IPv4Interface:
        """The board's address on `camera_port`: the first that is free in the camera's /24."""
        network = IPv4Interface(f"{self.camera_address}/24").network
        return IPv4Interface((next(a for a in network.hosts() if a != self.camera_address), 24))

    @model_validator(mode="after")
    def _check_camera(self) -> Self:
        camera, port, own = self.camera_address, self.camera_port, self.address
        if camera is None:
            if port:
                raise ValueError("camera_port needs the camera's address in camera_address")
        elif self.camera:
            raise ValueError("a belt has one camera; clear camera or camera_address")
        elif port:
            network = self.camera_side.network
            if camera in (network.network_address, network.broadcast_address):
                raise ValueError(f"{camera} is an end of {network}; give the camera one inside")
            if port == "eth0" and not self.wifi_name:
                raise ValueError("eth0 carries the plant's network; use eth1, or set up Wi-Fi")
            if own and own.network.overlaps(network):
                raise ValueError(f"{camera} is in the plant's network; clear camera_port")
        elif self.wifi_name or (own and camera not in own.network):
            raise ValueError(f"no cable of the board leads to {camera}; name one in camera_port")
        return self

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        wifi = (self.wifi_name, self.wifi_password, self.wifi_country)
        if (self.wifi_name or self.wifi_password) and not all(wifi):
            raise ValueError("Wi-Fi needs all of wifi_name, wifi_password and wifi_country")
        if self.wifi_name and len(self.wifi_name.encode()) > 32:
            raise ValueError("wifi_name is over 32 bytes, so no network has it")
        if self.wifi_password and not 8 <= len(self.wifi_password.get_secret_value()) <= 63:
            raise ValueError("wifi_password must have 8 to 63 characters")
        if self.gateway and self.address and self.gateway not in self.address.network:
            raise ValueError(f"the gateway {self.gateway} is outside {self.address.network}")
        return self


COLUMNS = tuple(BeltRow.model_fields)


def parse_belt(
    cells: Mapping[str, Any], where: str, folder: Path = Path(), stored: RowsByBelt = _NO_ROWS
) -> BeltRow:
    """A column that `cells` lacks keeps the belt's stored value. A blank cell clears it."""
    if not cells["belt"]:
        raise BeltgradeError(f"{where}: the belt has no name; name it, or delete the row")
    try:
        before = stored.get(BeltRow(belt=cells["belt"]).belt, {})
        filled = {column: cell for column, cell in {**before, **cells}.items() if cell}
        return BeltRow.model_validate(filled, context={"folder": folder})
    except ValidationError as error:
        raise BeltgradeError(f"{where}: {first_problem(error)}") from None


def one_belt(name: str, settings: Sequence[str], stored: RowsByBelt = _NO_ROWS) -> BeltRow:
    """From the command line, where each cell is COLUMN=VALUE."""
    cells = {"belt": name}
    for column, equals, value in (setting.partition("=") for setting in settings):
        if not equals or column.strip() not in COLUMNS[1:]:
            raise BeltgradeError(f"--set takes COLUMN=VALUE, for one of {', '.join(COLUMNS[1:])}")
        cells[column.strip()] = value.strip()
    return parse_belt(cells, name, stored=stored)


def read_belts(
    path: Path, stored: RowsByBelt = _NO_ROWS
) -> tuple[dict[str, BeltRow], tuple[str, ...]]:
    """The belts by the row that each came from, and the headings that were not used."""
    table = read_table(path.read_bytes(), path.name, COLUMNS[:1], COLUMNS[1:], ALIASES)
    rows = list(filter(_is_belt, table.rows))
    if not 0 < len(rows) <= MAX_BELTS:
        raise BeltgradeError(f"{path.name} has {len(rows)} belts; give 1 to {MAX_BELTS}")
    # A misspelt heading would quietly leave a board without its address or its nozzles.
    absent = [column for column in COLUMNS if column not in table.columns]
    for heading in table.ignored:
        if near := get_close_matches(heading.lower().replace(" ", "_"), absent, 1, 0.8):
            raise BeltgradeError(f"{path.name}: rename the column {heading!r} to {near[0]}")
    belts = {
        row.where: parse_belt({c: row[c] for c in table.columns}, row.where, path.parent, stored)
        for row in rows
    }
    _refuse_clashes(belts)
    return belts, table.ignored


def _is_belt(row: Row) -> bool:
    """Or else it is a row of sums, or of the columns' own units. Any other unit is refused."""
    if is_total(row["belt"]) and not (row["recipe"] or row["address"]):
        return False
    units = {column: cell.strip("()[]") for column, cell in row.cells.items()}
    return any(unit not in ("", "-", _UNITS.get(column)) for column, unit in units.items())


def _refuse_clashes(belts: Mapping[str, BeltRow]) -> None:
    taken: dict[object, str] = {}
    spellings: dict[str, str] = {}
    for where, belt in belts.items():
        shared_camera = None if belt.camera_port else belt.camera_address
        if belt.address and shared_camera == belt.address.ip:
            raise BeltgradeError(f"{where}: the board and its camera each need their own address")
        for mark in filter(None, [belt.belt, belt.address and belt.address.ip, shared_camera]):
            if taken.setdefault(mark, where) != where:
                raise BeltgradeError(f"{where}: {mark} is in {taken[mark]} too; each needs its own")
        # Spreadsheets capitalise as one types, and two recipes would share no labels or models.
        recipe = belt.recipe or ""
        if (first := spellings.setdefault(recipe.casefold(), recipe)) != recipe:
            raise BeltgradeError(
                f"{where}: {recipe!r} is {first!r} above; spell the recipe one way"
            )
