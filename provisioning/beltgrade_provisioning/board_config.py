"""A board's config: the engineer's starting file, with the belt's row and the fleet laid over."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from beltgrade.errors import BeltgradeError
from beltgrade.io.config_files import read_toml
from beltgrade_edge.config.schema import Config, read_uncalibrated
from beltgrade_provisioning.belts import BeltRow
from beltgrade_provisioning.site import CONFIG_FILE, SiteConfig


class BoardConfig(NamedTuple):
    checked: Config
    files: dict[str, bytes]  # the config, and the models that it names


def board_config(belt: BeltRow, site: SiteConfig, common: Path | None) -> BoardConfig:
    start = belt.config or common
    table = read_toml(start, Config) if start else {}
    try:
        _apply_row(table, belt)
        table["fleet"] = table.get("fleet", {}) | {
            "board": belt.belt,
            "broker": f"mqtts://{site.host}:{site.mqtt_port}",
            "ca_file": "ca.crt",
            "cert_file": "board.crt",
            "key_file": "board.key",
            "signing_key_file": "signing.pub",
        }
        files = _take_models(table, start.parent) if start else {}
    except (AttributeError, TypeError):
        assert start is not None
        read_uncalibrated(start)  # the board's own reader names the misshapen table
        raise
    files[CONFIG_FILE] = tomlkit.dumps({"version": 1} | table).encode()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / CONFIG_FILE
        path.write_bytes(files[CONFIG_FILE])
        try:
            config = read_uncalibrated(path)
            if problem := config.unsafe_wiring:
                raise BeltgradeError(f"{path}: {problem}")
            return BoardConfig(config, files)
        except BeltgradeError as error:
            named = f"with {start.name}: " if start else ""
            raise BeltgradeError(str(error).replace(f"{path}: ", named)) from None


def _apply_row(table: dict[str, Any], belt: BeltRow) -> None:
    def stated(*columns: str) -> dict[str, Any]:
        return belt.model_dump(include=set(columns), exclude_none=True)

    table.pop("state_dir", None)  # the installer links the default to the unit's state folder
    table |= stated("recipe")
    if belt.recipe and "recipes" in table:
        table["recipes"].setdefault(belt.recipe, {})
    table["camera"] = {"source": "picamera2"} | table.get("camera", {}) | stated("mm_per_px", "fps")
    if belt.camera_address:
        table["camera"] |= {"source": "gige", "address": str(belt.camera_address)}
    table["belt"] = table.get("belt", {}) | stated("speed_mm_s", "lanes")
    nozzles = table.get("nozzles", [{"pin": Config.model_fields["nozzles"].default[0].pin}])
    nozzles = [nozzles] if isinstance(nozzles, dict) else nozzles
    if pins := belt.nozzle_pins:
        if belt.lanes not in (None, len(pins)):
            raise BeltgradeError(f"give one of nozzle_pins for each of the {belt.lanes} lanes")
        table["belt"]["lanes"] = len(pins)
        # A lane's nozzle keeps the starting file's distance and lead time.
        by_lane = {nozzle.get("lane", 0): nozzle for nozzle in reversed(nozzles)}
        nozzles = [
            by_lane.get(lane, by_lane.get(0, {})) | {"pin": pin, "lane": lane}
            for lane, pin in enumerate(pins)
        ]
    table["nozzles"] = [nozzle | stated("distance_mm") for nozzle in nozzles]


def _take_models(table: dict[str, Any], folder: Path) -> dict[str, bytes]:
    """Models travel with the config, under names that cannot clash."""
    files = {}
    for recipe in (table, *table.get("recipes", {}).values()):
        if "model" in recipe:
            data = (folder / Path(recipe["model"]).expanduser()).read_bytes()
            recipe["model"] = f"{hashlib.sha256(data).hexdigest()[:16]}.model"
            files[recipe["model"]] = data
    return files
