"""Putting a board's monotonic times on the trainer's clock.

A Pi has no battery, so its wall clock may be hours or decades out. Each health message says what
the monotonic clock read just before it arrived, which gives the moment at which that clock read
zero: its epoch. Only a clock that was never seen online falls back on the board's wall time.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from beltgrade_trainer.store.clock import STEP_S, TrainerClock, forget_skip, read_clock
from beltgrade_trainer.store.database import upsert
from beltgrade_trainer.store.schema import DAY_S, clocks, runs

# A message is only ever late, so the epoch falls at once, but rises (as clocks drift) only when
# a whole window of messages agrees.
WINDOW_S, WINDOW_MESSAGES = 30.0, 10
NEGLIGIBLE_S = 0.005
OLDEST_SPOOL_S = 365 * DAY_S

_FIND = select(clocks.c.epoch_s, clocks.c.measured).where(
    clocks.c.board == bindparam("board"), clocks.c.clock == bindparam("clock")
)


class Epoch(NamedTuple):
    epoch_s: float
    measured: bool


@dataclass
class _Watch:
    clock: str
    epoch_s: float
    window_start_s: float
    lowest_s: float = float("inf")
    messages: int = 0


class ClockSync:
    """Holds only what the store holds too, so make a new one after a failed transaction."""

    def __init__(self) -> None:
        self._live: dict[str, _Watch] = {}
        self.trainer = TrainerClock(time.time())  # set anew for each transaction

    def observe(self, db: Connection, board: str, clock: str, at_s: float, now_s: float) -> None:
        """Take note that `clock` read `at_s` shortly before `now_s`."""
        arrived_s, now_s = now_s, self.trainer.steady_s(now_s)
        watch = self._live.get(board)
        if watch is None or watch.clock != clock:
            stored = self._steady_epoch(db, board, clock)
            known_s = stored.epoch_s if stored and stored.measured else float("inf")
            watch = self._live[board] = _Watch(clock, known_s, now_s)
        epoch_s = watch.epoch_s
        if (early_s := epoch_s + at_s - now_s) > STEP_S and forget_skip(db, early_s):
            self.trainer = read_clock(db)
            now_s = self.trainer.steady_s(arrived_s)
        seen_s = now_s - at_s
        if abs(now_s - watch.window_start_s) > WINDOW_S and watch.messages >= WINDOW_MESSAGES:
            epoch_s = watch.lowest_s
            watch.window_start_s, watch.lowest_s, watch.messages = now_s, float("inf"), 0
        watch.lowest_s = min(watch.lowest_s, seen_s)
        watch.messages += 1
        epoch_s = min(epoch_s, seen_s)
        if abs(epoch_s - watch.epoch_s) > NEGLIGIBLE_S:
            watch.epoch_s = epoch_s
            _save(db, board, clock, Epoch(epoch_s, measured=True))

    def find(self, db: Connection, board: str, clock: str, at_s: float = 0) -> Epoch | None:
        """The epoch for a reading of `at_s`. It moves on at each skip of the trainer's time."""
        if steady := self._steady_epoch(db, board, clock):
            steady_s = steady.epoch_s + at_s
            skipped_s = self.trainer.from_steady_s(steady_s) - steady_s
            return Epoch(steady.epoch_s + round(skipped_s, 3), steady.measured)
        return None

    def _steady_epoch(self, db: Connection, board: str, clock: str) -> Epoch | None:
        watch = self._live.get(board)
        if watch and watch.clock == clock:
            return Epoch(watch.epoch_s, measured=True)
        row = db.execute(_FIND, {"board": board, "clock": clock}).first()
        return Epoch(*row) if row else None

    def epoch(
        self, db: Connection, board: str, clock: str, at_s: float, wall_s: float, now_s: float
    ) -> Epoch:
        """The epoch of a clock that read `at_s` when the board's wall clock read `wall_s`."""
        known = self.find(db, board, clock, at_s)
        # An estimate from a clock's first record may have left no room for the days after it.
        if known and (known.measured or known.epoch_s + at_s <= now_s):
            return known
        # It ran after the board's last stored work, and before the board was last switched on.
        watch = self._live.get(board)
        before_s = self.trainer.from_steady_s(watch.epoch_s) if watch else now_s
        after_s = db.scalar(
            select(func.max(runs.c.end_s)).where(runs.c.board == board, runs.c.end_s <= before_s)
        )
        earliest_s = before_s - OLDEST_SPOOL_S if after_s is None else after_s
        if earliest_s <= wall_s - at_s and wall_s <= before_s:
            epoch_s = wall_s - at_s
        else:
            epoch_s = before_s - at_s if after_s is None else min(after_s, before_s - at_s)
        _save(db, board, clock, Epoch(self.trainer.steady_s(epoch_s + at_s) - at_s, measured=False))
        return Epoch(epoch_s, measured=False)


def _save(db: Connection, board: str, clock: str, epoch: Epoch) -> None:
    insert = upsert(db, clocks).values(board=board, clock=clock, **epoch._asdict())
    db.execute(
        insert.on_conflict_do_update(index_elements=clocks.primary_key, set_=epoch._asdict())
    )
