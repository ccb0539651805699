"""How the training frames were taken. A board refuses a model that was trained otherwise."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from beltgrade.io.config_files import parse_json

GEOMETRY_FILE = "geometry.json"  # beside the class folders, where `beltgrade capture` leaves it
SCALE_TOLERANCE = 0.1  # the share by which two scales may differ and still suit one model


class Geometry(BaseModel):
    """None means not known, and is not checked."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: Literal[1] = 1
    tile_size_px: tuple[PositiveInt, PositiveInt] | None = None  # (height, width)
    mm_per_px: PositiveFloat | None = None
    # "none", "dark" or "flat-field"; from a Pi camera without its tone curve, "linear",
    # "linear dark" or "linear flat-field".
    correction: str | None = None
    # How many bits the camera uses, if its files have 16 and do not say.
    bits: Annotated[int, Field(ge=9, le=16)] | None = None

    @property
    def linear(self) -> bool:
        return (self.correction or "").startswith("linear")

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        path = folder / GEOMETRY_FILE
        return cls.parse(path.read_bytes(), str(path)) if path.exists() else cls()

    @classmethod
    def parse(cls, data: bytes, name: str) -> Self:
        return parse_json(data, name, cls, "not a geometry file", "mend or delete it")
