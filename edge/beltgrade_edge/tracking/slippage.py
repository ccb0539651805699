"""Belt that moves while the odometer stands: a dead encoder, or a dead `belt_running` input."""

import math

from beltgrade_edge.config.schema import Config
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle.controller import RUN_DOWN_NS
from beltgrade_edge.nozzle.messages import Status
from beltgrade_edge.nozzle.odometer import BRISK_PERIOD_NS, COAST_NS

# A belt that stops or sets off changes the picture between two pulses, but not for this long.
CERTAIN_NS = 250 * MS
SILENT_ENCODER_NS = 700 * MS
# A belt that brakes is slower than this over its last pulses.
ABRUPT_MM_S = 100.0


class Slippage:
    """Nothing measures this belt, so it is reckoned at the speed that it last had. If it has
    stopped since, it is reckoned at full speed, which errs high."""

    def __init__(self, config: Config) -> None:
        has_encoder = config.pins.encoder is not None
        self._wired = has_encoder or config.pins.belt_running is not None
        self._top_speed_mm_s = self._speed_mm_s = config.belt.speed_mm_s
        self._patience_ns = SILENT_ENCODER_NS if has_encoder else RUN_DOWN_NS
        # The odometer takes back the belt that it coasted over, but not what it bridged.
        self._coast_ns = COAST_NS * (has_encoder and config.pins.belt_running is None)
        # With no `belt_running` to ask, pulses that end at this speed are taken to be lost.
        self._abrupt_mm_s = math.inf
        if self._coast_ns and (mm_per_pulse := config.belt.encoder_mm_per_pulse):
            self._abrupt_mm_s = max(ABRUPT_MM_S, mm_per_pulse * SECOND / BRISK_PERIOD_NS)
        self._abrupt = self._bare = False
        self._time_ns: int | None = None
        self._stood_ns: int | None = None  # when the odometer last counted, if it stands
        self._moved_ns = 0  # for how long the pictures have moved since they last stood
        self._seen_to_stop = False
        self._picture_moves: bool | None = None
        self._first: tuple[float, float, int, int] | None = None  # from and to, in mm and in ns
        self.owed_mm = 0.0  # reckoned, but not yet certain

    @property
    def sensor_dead(self) -> bool:
        return self._moved_ns >= self._patience_ns

    def see(self, moved: bool | None, earlier_ns: int, later_ns: int, bare: bool) -> None:
        """Whether the belt moved between two exposures; None if the pictures do not show it."""
        self._bare = bare
        if self._stood_ns is None or earlier_ns < self._stood_ns:
            return
        self._picture_moves = moved
        if moved:
            self._moved_ns += later_ns - earlier_ns
        elif moved is not None:
            self._moved_ns, self._seen_to_stop, self._abrupt = 0, True, False
            self._speed_mm_s = self._top_speed_mm_s

    def lose_sight(self) -> None:
        self._picture_moves, self._bare = None, False

    def lose_odometer(self) -> None:
        """A new nozzle process starts with no speed, which says nothing of the encoder."""
        self._abrupt = False
        if self._stood_ns is None:  # it adds the travel since the old one's last word by itself
            self._time_ns = None

    def time_ns(self, position_mm: float) -> int | None:
        """When the belt went by that was held back, and then added to the odometer at once."""
        if self._first is None:
            return None
        start_mm, end_mm, start_ns, end_ns = self._first
        share = (position_mm - start_mm) / (end_mm - start_mm)
        return start_ns + round(share * (end_ns - start_ns)) if 0 < share < 1 else None

    def take_mm(self, now_ns: int, status: Status, faulty: bool) -> float:
        """The travel since the last answer. It is held back until it is certain."""
        elapsed_ns, self._time_ns = now_ns - (self._time_ns or now_ns), now_ns
        if status.speed_mm_s or not self._wired:
            # The pictures moved all through the silence, so it was no stop, however short.
            moved = self._abrupt or (self._moved_ns and not self._seen_to_stop)
            owed_mm = self.owed_mm if moved else 0
            self._abrupt = status.speed_mm_s >= self._abrupt_mm_s
            self._speed_mm_s, self._stood_ns, self._picture_moves = status.speed_mm_s, None, None
            self._moved_ns, self._seen_to_stop, self.owed_mm = 0, False, 0
            return owed_mm
        if self._stood_ns is None:
            elapsed_ns += self._coast_ns
            self._stood_ns = now_ns - elapsed_ns
        running = status.inputs.get("belt_running", self._abrupt)
        first_sight = self._picture_moves is None and now_ns - self._stood_ns < 2 * CERTAIN_NS
        if self._picture_moves is False:
            self.owed_mm = 0
        elif self._picture_moves or running or first_sight:
            self.owed_mm += self._speed_mm_s * elapsed_ns / SECOND
        elif not self._moved_ns:
            self.owed_mm = 0
        certain = self._picture_moves and self._moved_ns >= CERTAIN_NS
        if self._abrupt and now_ns - self._stood_ns >= self._patience_ns:
            certain = True
            self._abrupt = not self._bare  # no product goes by, whether it moves or not
        if not (certain or (running and faulty)):
            return 0
        owed_mm, self.owed_mm = self.owed_mm, 0
        if owed_mm > self._speed_mm_s * CERTAIN_NS / SECOND > 0:
            start_ns = now_ns - round(owed_mm / self._speed_mm_s * SECOND)
            self._first = status.position_mm, status.position_mm + owed_mm, start_ns, now_ns
        return owed_mm
