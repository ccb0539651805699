"""What `beltgrade calibrate` measured on this board. One JSON file, so it is easy to carry over."""

import base64
import hashlib
from pathlib import Path
from typing import Literal

from pydantic import Field

from beltgrade.arrays import Pixels
from beltgrade.images import decode_image, encode_png
from beltgrade.io.config_files import Damaged, Positive, Section, Whole, read_stored
from beltgrade.io.files import write_atomically

CALIBRATION_FILE = "calibration.json"
CURE = "delete it and calibrate again"

# Of a Pi camera: levels in proportion to the light, or bent by the curve that its maker chose.
Tone = Literal["linear", "stock"]


class ImageStats(Section):
    """How a picture looks, in the numbers that image health watches."""

    brightness: float  # mean grey level
    contrast: float  # standard deviation of grey levels, with sensor noise averaged out
    sharpness: float  # mean step between neighbouring pixels, over the contrast
    highlight: float = 0  # grey level of the brightest spot


class Calibration(Section):
    """A measured value takes the place of the config's value of the same name."""

    version: int = 1
    tone: Tone | None = None  # what a Pi camera was measured with; release 0.2.0 does not say
    exposure_us: Whole | None = None
    gain: Positive | None = None
    mm_per_px: Positive | None = None
    speed_mm_s: Positive | None = None
    distance_mm: dict[int, Positive] = Field(default_factory=dict)  # by nozzle pin
    dark_png: str | None = None  # see pack_image
    flat_png: str | None = None
    empty_belt: ImageStats | None = None  # after dark and flat-field correction

    @property
    def correction(self) -> str:
        return "flat-field" if self.flat_png else "dark" if self.dark_png else "none"

    @property
    def fingerprint(self) -> str:
        # Without the tone, so that it is what 0.2.0 gave and an upgrade keeps the baselines.
        return hashlib.sha256(self.model_dump_json(exclude={"tone"}).encode()).hexdigest()[:16]


def pack_image(pixels: Pixels) -> str:
    return base64.b64encode(encode_png(pixels)).decode()


def unpack_image(text: str) -> Pixels:
    try:
        return decode_image(base64.b64decode(text), CALIBRATION_FILE)
    except ValueError as error:
        raise Damaged(f"a picture in {CALIBRATION_FILE} is damaged; {CURE}") from error


def read_calibration(state_dir: Path) -> Calibration:
    return read_stored(state_dir / CALIBRATION_FILE, Calibration, CURE)


def write_calibration(state_dir: Path, calibration: Calibration) -> None:
    state_dir.mkdir(parents=True, exist_ok=True)
    text = calibration.model_dump_json(indent=2, exclude_none=True)
    write_atomically(state_dir / CALIBRATION_FILE, text.encode())
