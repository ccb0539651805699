"""The trainer's time: the machine's clock, made safe against being set.

Lots, gaps and liveness all rest on the order of stored times. So when the machine's clock is set
back, the trainer's time goes on, 1% slow, until the two meet. When it is set forward, the trainer's
time follows at once, and the skipped time is noted so that no duration includes it. Every process
reads the same time, from a row that ties it to the machine's monotonic clock.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sqlalchemy import Connection

from beltgrade_trainer.store.database import upsert
from beltgrade_trainer.store.schema import DAY_S, trainer_clock

SLOW_RATE = 0.99
STEP_S = 1.0  # anything less is taken for drift
SAVE_EVERY_S = 5.0
# Catching up would take months, and a clock that far out was plainly wrong.
FURTHEST_AHEAD_S = 2 * DAY_S

_READ = trainer_clock.select()


@dataclass(frozen=True)
class TrainerClock:
    now_s: float
    ahead_s: float = 0.0  # of the machine's clock
    skips: tuple[tuple[float, float], ...] = ()  # from and to, oldest first

    def steady_s(self, at_s: float) -> float:
        """A time with the skips before it taken out, so that differences are true durations."""
        return at_s - sum(min(at_s, to_s) - from_s for from_s, to_s in self.skips if from_s < at_s)

    def from_steady_s(self, steady_s: float) -> float:
        for from_s, to_s in self.skips:
            steady_s += (to_s - from_s) * (steady_s >= from_s)
        return steady_s

    def since_s(self, at_s: float) -> float:
        """How long ago. A time in the future is from a clock that was wrong, so is not recent."""
        return abs(self.steady_s(self.now_s) - self.steady_s(at_s))


def read_clock(db: Connection) -> TrainerClock:
    return _read(db)[0]


def trainer_time_s(db: Connection) -> float:
    return read_clock(db).now_s


def keep_clock(db: Connection) -> TrainerClock:
    """Read it in a transaction that writes, and save it if it has skipped or is due."""
    clock, is_due = _read(db)
    if is_due:
        _save(db, clock)
    return clock


def forget_skip(db: Connection, length_s: float) -> bool:
    """The last skip was real time, if a board's clock ran that much: this machine was paused."""
    clock = read_clock(db)
    if not clock.skips or abs(clock.skips[-1][1] - clock.skips[-1][0] - length_s) > STEP_S:
        return False
    _save(db, TrainerClock(clock.now_s, skips=clock.skips[:-1]))
    return True


def _read(db: Connection) -> tuple[TrainerClock, bool]:
    saved = db.execute(_READ).first()
    # In this order, a pause between the two readings does not look like a step forward.
    wall_s, monotonic_s = time.time(), time.monotonic()
    if saved is None:
        return TrainerClock(wall_s), True
    elapsed_s = monotonic_s - saved.monotonic_s
    is_same_boot = saved.boot == _machine_boot() and elapsed_s >= 0
    now_s = max(wall_s, saved.at_s + SLOW_RATE * elapsed_s * is_same_boot)
    if now_s - wall_s > FURTHEST_AHEAD_S:
        now_s = wall_s
    skips = [(from_s, to_s) for from_s, to_s in saved.skips if to_s <= now_s + STEP_S]
    if is_same_boot and now_s - (saved.at_s + elapsed_s) > STEP_S:
        skips.append((saved.at_s + elapsed_s, now_s))
    is_due = not is_same_boot or elapsed_s > SAVE_EVERY_S or len(skips) != len(saved.skips)
    return TrainerClock(now_s, now_s - wall_s, tuple(skips)), is_due


def _save(db: Connection, clock: TrainerClock) -> None:
    row = {"boot": _machine_boot(), "monotonic_s": time.monotonic()}
    values = row | {"at_s": clock.now_s, "skips": clock.skips}
    insert = upsert(db, trainer_clock).values(id=1, **values)
    db.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values))


@cache
def _machine_boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
