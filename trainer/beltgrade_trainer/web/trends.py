"""Reject rates over time, and the limits that tell a real change from noise."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

from pydantic import Field
from sqlalchemy import Connection, Text, cast, func, literal_column, select

from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.store.schema import DAY_S, HOUR_S, MINUTE_S, RECENT_S, tallies
from beltgrade_trainer.store.totals import GRADED, REJECTS, added

Period: TypeAlias = Literal["5m", "1h", "8h", "24h", "30d"]


class Steps(NamedTuple):
    length_s: int
    step_s: int
    span_s: int  # of the tallies that a step is summed from


PERIODS: dict[Period, Steps] = {
    "5m": Steps(5 * MINUTE_S, RECENT_S, RECENT_S),
    "1h": Steps(HOUR_S, MINUTE_S, MINUTE_S),
    "8h": Steps(8 * HOUR_S, 5 * MINUTE_S, MINUTE_S),
    "24h": Steps(DAY_S, 15 * MINUTE_S, MINUTE_S),
    "30d": Steps(30 * DAY_S, 6 * HOUR_S, HOUR_S),
}
MIN_POINTS_FOR_LIMITS = 5
MEAN_RANGE_PER_SIGMA = 1.128  # of two normal draws


class Step(NamedTuple):
    start_s: int
    graded: int
    rejects: int
    latency_ms: float
    unfamiliar: int = 0


class Point(Answer):
    start_s: int
    graded: int
    reject_rate: float | None = Field(description="Ejected or suppressed, of those graded.")
    unfamiliar_rate: float | None = Field(
        description="Unlike the training images, of those graded."
    )
    low: float | None = None
    high: float | None = None
    latency_ms: float | None = Field(description="The worst second's 99th percentile.")


class Chart(Answer):
    step_s: int
    centre: float | None
    points: list[Point]


def step_starts_s(period: Period, now_s: float) -> range:
    length_s, step_s, _ = PERIODS[period]
    end_s = (int(now_s) // step_s + 1) * step_s
    return range(end_s - length_s, end_s, step_s)


def read_steps(
    db: Connection, boards: Sequence[str], period: Period, now_s: float
) -> dict[str, list[Step]]:
    """Each board's steps, oldest first, up to the one under way. Silence gives empty steps."""
    _, step_s, span_s = PERIODS[period]
    starts_s = step_starts_s(period, now_s)
    # A literal, since PostgreSQL cannot tell that two bound values are the same in a GROUP BY.
    start = tallies.c.start_s - tallies.c.start_s % literal_column(str(step_s))
    figures = (
        start,
        func.sum(added(tallies.c, GRADED)),
        func.sum(added(tallies.c, REJECTS)),
        func.max(tallies.c.latency_max_ms),
        func.sum(tallies.c.unfamiliar),
    )
    start_s, graded, rejected, latency_ms, unfamiliar = (cast(figure, Text) for figure in figures)
    as_text = start_s + "," + graded + "," + rejected + "," + latency_ms + "," + unfamiliar
    steps = (
        select(tallies.c.board, as_text.label("figures"))
        .where(tallies.c.span_s == span_s, tallies.c.board.in_(boards))
        .where(tallies.c.start_s >= starts_s[0])
        .group_by(tallies.c.board, start)
        .subquery()
    )
    # One row a board: SQLite's driver gives up the GIL at every row, and belts keep it busy.
    query = select(steps.c.board, func.aggregate_strings(steps.c.figures, "],["))
    found: dict[str, dict[int, Step]] = defaultdict(dict)
    for board, rows in db.execute(query.group_by(steps.c.board)):
        found[board] = {row[0]: Step(*row) for row in json.loads(f"[[{rows}]]")}
    return {
        board: [found[board].get(start_s) or Step(start_s, 0, 0, 0) for start_s in starts_s]
        for board in boards
    }


def reject_rate(steps: Sequence[Step]) -> float | None:
    graded = sum(step.graded for step in steps)
    return sum(step.rejects for step in steps) / graded if graded else None


def unfamiliar_rate(steps: Sequence[Step]) -> float | None:
    graded = sum(step.graded for step in steps)
    return min(1, sum(step.unfamiliar for step in steps) / graded) if graded else None


def settled_rates(steps: Sequence[Step]) -> list[float | None]:
    """Each step's rate, but not the last one's while it has too few verdicts to mean much."""
    rates = [round(step.rejects / step.graded, 4) if step.graded else None for step in steps]
    if steps[-1].graded < steps[-2].graded / 2:
        rates[-1] = None
    return rates


def control_chart(steps: Sequence[Step], step_s: int) -> Chart:
    """Laney's p' chart.

    With thousands of verdicts to a point, a plain p chart's binomial limits are so tight that
    ordinary product crosses them all day. These are widened by the scatter from point to point.
    """
    centre = reject_rate(steps)
    used = [step for step in steps if step.graded]
    margins: dict[int, float] = {}
    if centre and centre < 1 and len(used) >= MIN_POINTS_FOR_LIMITS:
        sigmas = [math.sqrt(centre * (1 - centre) / step.graded) for step in used]
        scores = [
            (step.rejects / step.graded - centre) / sigma
            for step, sigma in zip(used, sigmas, strict=True)
        ]
        mean_range = statistics.fmean(abs(b - a) for a, b in pairwise(scores))
        # Never narrower than chance alone: a few points can agree by luck.
        widening = max(1.0, mean_range / MEAN_RANGE_PER_SIGMA)
        margins = {
            step.start_s: 3 * widening * sigma for step, sigma in zip(used, sigmas, strict=True)
        }
    points = []
    for step in steps:
        point = Point(
            start_s=step.start_s,
            graded=step.graded,
            reject_rate=reject_rate([step]),
            unfamiliar_rate=unfamiliar_rate([step]),
            latency_ms=step.latency_ms or None,
        )
        if centre is not None and (margin := margins.get(step.start_s)):
            point.low, point.high = max(0, centre - margin), min(1, centre + margin)
        points.append(point)
    return Chart(step_s=step_s, centre=centre, points=points)
