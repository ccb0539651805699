"""What was measured of each recipe's product in a lot or a time: its objects and its quantities."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from pydantic import Field
from sqlalchemy import Connection, select

from beltgrade.quantity.names import quantities_in
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.catalogue import present_recipe
from beltgrade_trainer.reports.cut_runs import cut_runs
from beltgrade_trainer.reports.estimates import (
    BagCheck,
    Estimate,
    Estimator,
    contradict,
    lab_quantities,
)
from beltgrade_trainer.reports.objects import AREAS, Objects, describe_objects
from beltgrade_trainer.reports.scope import Scope
from beltgrade_trainer.reports.wording import duration, figure
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.measurements import Sum, merged, unpack
from beltgrade_trainer.store.schema import DAY_S, bags, measurements, recipes, runs
from beltgrade_trainer.store.totals import GRADED

NEARLY_ALL = 0.99  # a belt drops a frame now and then, and a warning on every lot would be ignored


class Quantity(Estimate):
    """The mean over the product that was measured, as it passed the camera, before ejection."""

    name: str = Field(description='As in verdicts, such as "broken_percent".')
    heading: str = Field(description="The lab's name for it.")
    limit: float | None = Field(description="The recipe's lab limit.")
    measured_share: float = Field(
        description="Of all the belt that carried product or was uninspected, and has records."
    )
    partial: bool = Field(description="Over 1% was not measured, or some time has no verdicts.")
    contradicted: bool = Field(description="The lab's results say that the estimate is off.")
    findings: list[str] = Field(description="How far the figure can be relied on, in sentences.")
    bags: list[BagCheck] = Field(description="Those that the lab has measured, oldest first.")


class Product(Answer):
    recipe: str
    objects: Objects | None
    quantities: list[Quantity]


def measured_products(
    db: Connection, scope: Scope, boards: Sequence[str], gap_s: Mapping[str, float]
) -> list[Product]:
    """Nothing for a recipe whose models measure nothing. `gap_s` is the time without verdicts."""
    recipe_of = cache(partial(present_recipe, db))  # its lab limit and bags follow a new name
    found: dict[str, dict[str | None, Sum]] = defaultdict(lambda: defaultdict(Sum))
    measured_in: dict[str, set[int]] = defaultdict(set)  # the runs, by the measurement's name
    rows = select(*runs.c["id", "recipe", "model"], measurements.c.data).join_from(
        measurements, runs, runs.c.id == measurements.c.run_id
    )
    for run in db.execute(rows.where(*scope.tallied(measurements.c, boards, DAY_S))):
        entries = unpack(run.data)
        found[recipe_of(run.recipe, run.model)][run.model].add(entries)
        for name in {entry.name for entry in entries}:
            measured_in[name].add(run.id)
    if not found:
        return []
    each_run = _runs(db, scope, list(found))
    estimator, limits = Estimator(db), {(name, one.recipe): one for name, one in lab_quantities(db)}
    checks = estimator.bag_checks(*scope.covers(bags.c), bags.c.recipe.in_(list(found)))
    with_objects = set().union(*(measured_in[name] for name in AREAS))
    products = []
    for recipe, sums in sorted(found.items()):
        its_runs = [run for run in each_run if recipe_of(run.recipe, run.model) == recipe]
        by_model = {model: own.entries for model, own in sums.items()}
        entries = merged(chain.from_iterable(by_model.values()))
        # A lot's figure answers for the whole lot. In a shift, other recipes are other products.
        whole = each_run if scope.lot is not None else its_runs
        all_mm = sum(run.product_mm for run in whole)
        on_belts = boards if scope.lot is not None else {run.board for run in whole}
        no_verdicts_s = sum(gap_s.get(board, 0) for board in on_belts)
        quantities = []
        for name in sorted(quantities_in({entry.name: 0 for entry in entries})):
            if estimate := estimator.estimate(name, by_model):
                limit = limits.get((name, recipe))
                its_bags = [check for check in checks if limit and check.recipe == recipe]
                measured_mm = sum(run.known_mm for run in its_runs if run.id in measured_in[name])
                share = min(max(measured_mm / (all_mm or 1), 0), 1)
                quantities.append(_quantity(name, estimate, limit, its_bags, share, no_verdicts_s))
        running_s = sum(run.running_s for run in its_runs if run.id in with_objects)
        if (objects := describe_objects(entries, running_s)) or quantities:
            products.append(Product(recipe=recipe, objects=objects, quantities=quantities))
    return products


class _Run(NamedTuple):
    """What lies in the scope."""

    id: int
    board: str
    recipe: str
    model: str | None
    running_s: float
    product_mm: float  # graded or uninspected
    known_mm: float  # graded, and like the training images


def _runs(db: Connection, scope: Scope, present_names: Sequence[str]) -> list[_Run]:
    """All of a lot's, but of a shift's only those that may be of these recipes."""
    start_s, end_s = scope.clipped(runs.c)
    lengths = [f"{name}_mm" for name in (*GRADED, "uninspected", "unfamiliar")]
    query = select(*runs.c["id", "board", "recipe", "model"], end_s - start_s)
    query = query.add_columns(*(runs.c[name] for name in lengths)).where(*scope.covers(runs.c))
    if scope.lot is None:
        former = select(recipes.c.former_names).where(recipes.c.name.in_(present_names))
        query = query.where(runs.c.recipe.in_([*present_names, *chain(*db.scalars(former))]))
    cut, found = cut_runs(db, scope), []
    for run in db.execute(query):
        inside = cut.get(run.id, [run])
        *graded, uninspected, unfamiliar = (sum(getattr(p, n) for p in inside) for n in lengths)
        found.append(_Run._make((*run[:5], sum(graded) + uninspected, sum(graded) - unfamiliar)))
    return found


def _quantity(
    name: str,
    estimate: Estimate,
    limit: Row | None,
    checks: list[BagCheck],
    share: float,
    no_verdicts_s: float,
) -> Quantity:
    return Quantity(
        **vars(estimate),
        name=name,
        heading=limit.measurement if limit else name.replace("_", " "),
        limit=limit.limit if limit else None,
        measured_share=share,
        partial=share < NEARLY_ALL or no_verdicts_s > 0,
        contradicted=contradict(checks),
        findings=[*_coverage(share, no_verdicts_s), _agreement(name, checks)],
        bags=checks,
    )


def _coverage(share: float, no_verdicts_s: float) -> Iterable[str]:
    if share < 1 - 1e-9:
        # Rounded down, so that only all of it reads as 100%.
        yield (
            f"{math.floor(1000 * share + 1e-6) / 10:g}% of the belt was measured. The figure "
            "and its interval say nothing of the rest."
        )
    if no_verdicts_s:
        yield f"The figure leaves out {duration(no_verdicts_s)} without verdicts."


def _agreement(name: str, checks: Sequence[BagCheck]) -> str:
    if not (compared := sum(one.belt is not None for one in checks)):
        return "No lab result has been compared with it."
    found = "The lab gave only bounds, and no exact result."
    if pairs := [(one.lab, one.belt.estimate) for one in checks if one.belt and not one.bound]:
        lab, belt = (figure(fmean(values), name) for values in zip(*pairs, strict=True))
        where = "In one bag" if len(pairs) == 1 else f"In the mean of {len(pairs)} bags"
        found = f"{where} the lab found {lab}, and the belt estimated {belt}."
    outside = sum(one.agrees is False for one in checks)
    warning = f" With {outside} of {compared} outside the interval, do not rely on the figure."
    return found + warning * contradict(checks)
