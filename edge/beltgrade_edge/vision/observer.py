"""What the loop tells its observers: graded frames and health. Times are monotonic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from beltgrade.arrays import Pixels
    from beltgrade.model.verdict import Verdict
    from beltgrade_edge.health.alarms import Alarm
    from beltgrade_protocol.verdict import BeltVerdict, Settings

State = Literal["starting", "sorting", "dry_run", "collecting", "disarmed", "fault", "stopped"]


@dataclass(frozen=True, slots=True)
class GradedTile:
    lane: int
    pixels: Pixels  # corrected; never written again, so it may be kept without a copy
    verdict: Verdict | None  # None without a model, or when the picture is of no use
    problem: str | None  # empty, cut_off, crowded, frozen, lighting, focus or unfamiliar

    @property
    def healthy(self) -> bool:
        """Only healthy tiles may be pseudo-labelled."""
        return self.problem is None


@dataclass(frozen=True, slots=True)
class GradedFrame:
    index: int
    exposed_ns: int
    position_mm: float
    pixels: Pixels
    tiles: tuple[GradedTile, ...]
    settings: Settings
    grade_ms: float  # over all lanes
    latency_ms: float  # from the exposure


@dataclass(slots=True)
class Counters:
    """Totals since the start. frames = graded + unusable + skipped."""

    frames: int = 0  # delivered by the camera
    graded: int = 0
    unusable: int = 0  # frozen, dark, or no model to grade with
    skipped: int = 0  # the loop was too far behind to look at them
    dropped: int = 0  # never delivered, going by the gaps between timestamps
    late: int = 0  # graded after some of their belt had reached the nozzle
    passed: int = 0  # these three count verdicts, but not remainders
    fired: int = 0
    suppressed: int = 0
    pulses: int = 0
    late_pulses: int = 0
    inspected_mm: float = 0  # summed over lanes
    uninspected_mm: float = 0
    unfamiliar: int = 0  # verdicts
    unfamiliar_mm: float = 0  # among the inspected
    spots: int = 0  # foreign bodies and flaws, each once
    objects: int = 0  # each once
    objects_lost: int = 0  # good ones that the air hit
    encoder_missed: int = 0
    camera_restarts: int = 0
    nozzle_restarts: int = 0


@dataclass(frozen=True, slots=True)
class Health:
    time_ns: int
    state: State
    ready: bool
    settings: Settings
    alarms: tuple[Alarm, ...]
    counters: Counters
    inputs: dict[str, bool]  # the wired ones
    position_mm: float
    speed_mm_s: float
    fps: float
    grade_ms: float  # median of recent frames
    budget_ms: float  # the time between two frames
    latency_ms: float  # exposure to verdict, median
    latency_p99_ms: float
    deadline_ms: float  # the latency at which a verdict is late
    brightness: float
    contrast: float
    sharpness: float
    measurements: dict[str, float]  # the mean of each over the last minute


class Observer:
    """Hears from the grading loop, on its thread: put the record in a bounded queue and return."""

    def settled(self, verdicts: Sequence[BeltVerdict]) -> None:
        """These stretches have passed their nozzles."""

    def graded(self, frame: GradedFrame) -> None:
        """A frame has been looked at, and its orders are already with the nozzle process."""

    def health(self, health: Health) -> None:
        """Once a second, and whenever the state, the settings or the alarms change."""

    def close(self) -> None:
        """The valves are shut and the last verdict is settled. This may block for a moment."""
