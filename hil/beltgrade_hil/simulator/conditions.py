"""What people may type about the simulated world, checked."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from beltgrade.io.config_files import NonNegative, Positive, Section
from beltgrade_hil.simulator.belt import BeltSpec


class Conditions(Section):
    """What may change during a run. A key that is left out stays as it was."""

    speed_mm_s: float | None = Field(default=None, ge=0, le=1e5)
    brightness: NonNegative | None = None  # 1 is the lamp as new
    blur_px: float | None = Field(default=None, ge=0, le=1000)
    # silent: no frames for now; hung: no more frames until it is opened again
    camera: Literal["ok", "silent", "hung", "frozen"] | None = None
    drop_every: NonNegativeInt | None = None  # lose one frame in so many; 0 loses none
    # lossy: the kernel counts the pulses, but their events are lost; silent: no pulses
    encoder: Literal["ok", "lossy", "silent"] | None = None
    enable: bool | None = None
    air_ok: bool | None = None
    bin_full: bool | None = None
    card_mm: NonNegative | None = None  # the length of a white card on the belt
    card_every_mm: Positive | None = None  # it comes round again after this much belt
    wall_clock_s: float | None = None  # the error of the board's wall clock

    @property
    def conditions(self) -> dict[str, Any]:
        return self.model_dump(include=set(Conditions.model_fields), exclude_none=True)


class SimulatorTable(Conditions):
    """The [simulator] table of a board's config."""

    belt: BeltSpec = BeltSpec()
    sensor: Literal["ideal", "ov9281", "imx296", "imx219", "imx477", "imx708", "none"] = "ideal"
    pi: Literal[4, 5] = 5
    marker_distance_mm: Positive = 300
    folder: Path | None = None
    host: str = "board"

    # The board fills these in from its config. Stating one makes the config wrong on purpose.
    state_dir: Path | None = None
    mm_per_px: Positive | None = None
    lanes: int | None = None
    encoder_mm_per_pulse: Positive | None = None
    pins: dict[str, Any] | None = None
