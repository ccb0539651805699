"""Limits on measurements, such as "eject under 4.5 mm long". They need no labels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from beltgrade.errors import BeltgradeError

SIZES_PX = ("length_px", "width_px", "area_px")
SIZES_MM = ("length_mm", "width_mm", "area_mm2")
COUNT = "count"  # of a frame's objects
_WRITTEN = re.compile(r"\s*(\w{1,64})\s*([<>])\s*(-?(?:\d{1,12}\.?\d*|\.\d+))\s*")


class Limit(BaseModel):
    """Ejects whatever has the measurement strictly on that side of the value."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    measurement: Annotated[str, Field(min_length=1, max_length=64)]
    side: Literal["<", ">"]
    value: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _WRITTEN.fullmatch(text)):
            raise BeltgradeError(f"{text!r} is not a limit; write one such as 'length_mm<4.5'")
        name, side, value = match.groups()
        return cls.model_validate({"measurement": name, "side": side, "value": value})

    def __str__(self) -> str:
        plain = Decimal(f"{self.value:.12g}")  # `parse` reads no exponent
        return f"{self.measurement}{self.side}{plain:f}"

    def ejects(self, measurements: Mapping[str, float], cut_off: bool) -> bool:
        """What is seen of an object that is cut off can prove it too large, but not too small."""
        if (measured := measurements.get(self.measurement)) is None:
            return False
        return measured > self.value if self.side == ">" else measured < self.value and not cut_off


def match_limits(limits: Iterable[Limit | str], measured: Sequence[str]) -> tuple[Limit, ...]:
    """Refuses a limit on something that is never measured, since it would never eject."""
    given = [limits] if isinstance(limits, str) else limits
    parsed = tuple(Limit.parse(limit) if isinstance(limit, str) else limit for limit in given)
    for limit in parsed:
        if limit.measurement not in measured:
            cure = (
                f"choose from {', '.join(measured)}"
                if measured
                else "train with --preset parts or --measure"
            )
            if (
                "_mm" in limit.measurement
                and "length_px" in measured
                and "length_mm" not in measured
            ):
                cure += ", or give mm_per_px in the training folder's geometry.json"
            raise BeltgradeError(f"the model does not measure {limit.measurement!r}; {cure}")
    return parsed
