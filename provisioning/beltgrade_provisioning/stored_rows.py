"""What each belt was last provisioned from, so that a later run need only say what changes."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from beltgrade.errors import BeltgradeError
from beltgrade.io.config_files import Section, read_stored
from beltgrade_provisioning.belts import BeltRow, RowsByBelt
from beltgrade_provisioning.site import BoardFolder, Site
from beltgrade_provisioning.writing import SECRET, put

# How a board's network and pin files show that a column had a value.
_SYSTEM_LINES = {
    "address": "^address1=",
    "gateway": "^address1=.*,",
    "dns": "^dns=",
    "wifi_name": "^psk=",
    "camera": "^dtoverlay=",
}


class StoredRow(Section):
    version: int = 1
    cells: dict[str, Any] = Field(default_factory=dict)
    common: Path | None = None  # the `--config`


def read_row(board: BoardFolder) -> StoredRow:
    return read_stored(board.row_file, StoredRow, "delete it, and describe the belt in full")


def stored_cells(site: Site) -> RowsByBelt:
    return {board.name: read_row(board).cells for board in site.boards()}


def store_row(board: BoardFolder, belt: BeltRow, common: Path | None) -> None:
    cells = belt.model_dump(mode="json", exclude_none=True)
    if belt.config:
        cells["config"] = str(belt.config.resolve())
    if belt.wifi_password:
        cells["wifi_password"] = belt.wifi_password.get_secret_value()
    row = StoredRow(cells=cells, common=common and common.resolve())
    put(board.row_file, row.model_dump_json(indent=2).encode(), SECRET)


def refuse_losses(board: BoardFolder, belt: BeltRow, new_config: bytes) -> None:
    """Release 0.2.0 stored no rows, so nothing can fill in for what a run leaves out."""
    if board.row_file.exists() or not board.config.exists():
        return
    old, new = (tomllib.loads(data.decode()) for data in (board.config.read_bytes(), new_config))
    system = "\n".join(path.read_text() for path in board.setup.glob("system/*"))
    lost = sorted(set(_keys(old)) - set(_keys(new))) + [
        column
        for column, line in _SYSTEM_LINES.items()
        if re.search(line, system, re.MULTILINE) and not getattr(belt, column)
    ]
    if lost:
        raise BeltgradeError(
            f"{board.name} would lose {', '.join(lost)}; describe it in full this once, with the "
            "row and --config that it was made from"
        )


def _keys(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if key == "nozzles":
            value = {f"pin {nozzle['pin']}": nozzle for nozzle in value}
        yield from _keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]
