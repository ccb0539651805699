"""What a belt has measured over a period: in all, and step by step."""

from collections import defaultdict

from pydantic import Field
from sqlalchemy import Connection, select

from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.reports.estimates import Estimate, Estimator
from beltgrade_trainer.reports.objects import count_objects
from beltgrade_trainer.reports.products import Product, measured_products
from beltgrade_trainer.reports.scope import Scope
from beltgrade_trainer.reports.verdict_gaps import VerdictGaps, time_by_board
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.measurements import Entry, unpack
from beltgrade_trainer.store.schema import MINUTE_S, boards, measurements, runs
from beltgrade_trainer.web.trends import PERIODS, Period, step_starts_s


class MeasuredPoint(Answer):
    start_s: int
    objects_per_min: float | None = Field(description="Null for the step that is under way.")
    estimates: dict[str, Estimate] = Field(description="By the quantity's name.")


class MeasuredChart(Answer):
    product: Product | None = Field(description="Of the belt's present recipe, over the period.")
    step_s: int
    points: list[MeasuredPoint]


def measured_chart(db: Connection, board: str, period: Period, now_s: float) -> MeasuredChart:
    recipe, starts_s = find(db, boards, board).recipe, step_starts_s(period, now_s)
    _, step_s, span_s = PERIODS[period]
    scope = Scope(None, board, starts_s[0] // MINUTE_S * MINUTE_S, starts_s.stop + MINUTE_S)
    spans = {board: [(scope.start_s, scope.end_s)]}
    gap_s = time_by_board(VerdictGaps(db, [spans]).within(spans))
    products = measured_products(db, scope, [board], gap_s)
    product = next((one for one in products if one.recipe == recipe), None)
    if product is None:
        return MeasuredChart(product=None, step_s=step_s, points=[])
    own = measurements.c
    query = (
        select(own.start_s, runs.c.model, own.data)
        .join_from(measurements, runs, runs.c.id == own.run_id)
        .where(own.span_s == span_s, own.board == board, own.start_s >= starts_s[0])
        .where(runs.c.recipe == recipe)
    )
    steps: dict[int, dict[str | None, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for start_s, model, data in db.execute(query):
        steps[start_s // step_s * step_s][model] += unpack(data)
    # A step's last verdicts arrive late, once their belt has passed the nozzle.
    latest_s = max([*steps, now_s - step_s - MINUTE_S])
    estimator, points = Estimator(db), []
    for start_s in starts_s:
        by_model = steps[start_s]
        objects = sum(map(count_objects, by_model.values()))
        is_whole = by_model and start_s < latest_s
        estimates = {one.name: estimator.estimate(one.name, by_model) for one in product.quantities}
        points.append(
            MeasuredPoint(
                start_s=start_s,
                objects_per_min=MINUTE_S * objects / step_s if is_whole else None,
                estimates={name: one for name, one in estimates.items() if one},
            )
        )
    return MeasuredChart(product=product, step_s=step_s, points=points)
