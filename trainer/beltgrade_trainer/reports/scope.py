"""What a report covers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, and_, literal, or_, select, true

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.store.database import larger, smaller
from beltgrade_trainer.store.schema import DAY_S, HOUR_S, MINUTE_S, runs


def unix_s(when: datetime, zone: ZoneInfo) -> float:
    """A window's edge. Without an offset of its own, it is in `zone`."""
    if not 1970 < when.year < 9000:
        raise BeltgradeError(f"check the year of {when:%Y-%m-%d}")
    return when.replace(tzinfo=when.tzinfo or zone).timestamp()


def _tiled(start_s: int, end_s: int, spans_s: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Rows of span, start and end that cover a window once. The spans come longest first."""
    span_s, *shorter_s = spans_s
    if not shorter_s:
        yield span_s, start_s, end_s
        return
    first_s = min(end_s, math.ceil(start_s / span_s) * span_s)
    last_s = max(first_s, end_s // span_s * span_s)
    yield from _tiled(start_s, first_s, shorter_s)
    yield span_s, first_s, last_s
    yield from _tiled(last_s, end_s, shorter_s)


@dataclass(frozen=True)
class Scope:
    """A lot, or else a window of time; on one board, or on all."""

    lot: str | None
    board: str | None
    start_s: float
    end_s: float

    def covers(self, columns: Any) -> list[ColumnElement[bool]]:
        """Conditions on the rows of runs, lots, stretches, suppressions or bags."""
        conditions = [columns.board == self.board] if self.board else []
        if self.lot is not None:
            return [*conditions, columns.lot == self.lot]
        return [*conditions, columns.end_s > self.start_s, columns.start_s < self.end_s]

    def periods(self, columns: Any, longest_s: int = HOUR_S) -> list[ColumnElement[bool]]:
        """Conditions that pick tallies: the longest that fit, and shorter ones at the edges."""
        start_s, end_s = int(self.start_s), int(self.end_s)
        spans_s = [span_s for span_s in (DAY_S, HOUR_S, MINUTE_S) if span_s <= longest_s]
        parts = list(_tiled(start_s, end_s, spans_s))
        if self.lot is not None:
            parts = [(longest_s, start_s - longest_s, end_s + 1)]
        return [
            and_(columns.span_s == span_s, columns.start_s >= from_s, columns.start_s < to_s)
            for span_s, from_s, to_s in parts
        ]

    def tallied(
        self, columns: Any, boards: Sequence[str], longest_s: int = HOUR_S
    ) -> list[ColumnElement[bool]]:
        """Conditions that pick all of these boards' rows in a table that is kept by period."""
        # Each period names the boards, so that the primary key finds its rows.
        own = columns.board.in_(boards)
        conditions = [or_(*(own & period for period in self.periods(columns, longest_s)))]
        if self.lot is not None:
            conditions.append(columns.run_id.in_(select(runs.c.id).where(*self.covers(runs.c))))
        return conditions

    @property
    def gallery_address(self) -> str:
        """The page with the pictures of its rejects, from the dashboard's address on."""
        window = {"start_s": f"{self.start_s:.0f}", "end_s": f"{self.end_s:.0f}"}
        chosen = window if self.lot is None else {"lot": self.lot}
        return f"/#/rejects?{urlencode(chosen | ({'board': self.board} if self.board else {}))}"

    def holds(self, columns: Any) -> ColumnElement[bool]:
        """The condition that a row lies wholly inside, and not across a window's edge."""
        if self.lot is not None:
            return true()
        return and_(columns.start_s >= self.start_s, columns.end_s <= self.end_s)

    def clipped(self, columns: Any) -> tuple[ColumnElement[float], ColumnElement[float]]:
        """A row's start and end, cut at a window's edges."""
        if self.lot is not None:
            return columns.start_s, columns.end_s
        return (
            larger(columns.start_s, literal(self.start_s)).label("start_s"),
            smaller(columns.end_s, literal(self.end_s)).label("end_s"),
        )
