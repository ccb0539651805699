"""Turning a lab's spreadsheet into labels for the bags that it names."""

import time
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from pydantic import Field
from sqlalchemy import Connection, func, select

from beltgrade.errors import BeltgradeError
from beltgrade.io.numbers import Number, is_blank, is_number, read_number
from beltgrade.io.tables import heading_key
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.failed_bags import HAS_FAILED
from beltgrade_trainer.fleet.lab_results import is_over, lab_quantity
from beltgrade_trainer.fleet.names import match_class
from beltgrade_trainer.fleet.recipes import LabLimit, get_recipe
from beltgrade_trainer.labels.lab_sheet import MAX_RESULTS, Found, LabRow, measure_of, read_rows
from beltgrade_trainer.labels.labelling import label_bag
from beltgrade_trainer.labels.limit_changes import follow_limit
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import bags, frames, lab_limits, lab_measurements, recipes

BAGS_AT_ONCE, PAUSE_S = 50, 0.02  # so that a long import lets ingest write in between

BAGS = select(
    bags,
    lab_measurements.c.value.label("measurement"),
    func.coalesce(lab_measurements.c.bound, "").label("bound"),
    select(func.count()).where(frames.c.bag == bags.c.id).scalar_subquery().label("frames"),
    HAS_FAILED.label("failed"),
).outerjoin_from(bags, lab_measurements, lab_measurements.c.bag == bags.c.id)


class Bag(Answer):
    id: str
    board: str
    recipe: str
    lot: str
    start_s: float
    end_s: float
    actor: str
    command_id: int
    frames: int
    failed: bool = Field(description="It has no frames, and will get none.")
    measurement: float | None
    bound: str = Field(description='Such as "<", if the lab gave no exact measurement.')
    label: str | None


class LabResult(Answer):
    row: int = Field(description="As the spreadsheet numbers it.")
    bag: str
    status: Literal["new", "changed", "unchanged", "no result", "unmatched", "problem"]
    note: str = ""
    board: str | None = None
    frames: int | None = None
    bound: str = ""
    measurement: float | None = None
    label: str | None = None
    sheet: str | None = Field(default=None, description="If the workbook has several.")
    column: str | None = Field(
        default=None, description="The heading that the measurement was under."
    )


def get_bag(db: Connection, bag_id: str) -> Bag:
    return Bag.of(db.execute(BAGS.where(bags.c.id == bag_id)).one())


def list_bags(db: Connection, waiting: bool = False, limit: int = 100) -> list[Bag]:
    """Newest first. With `waiting`, only those that have no result yet."""
    query = BAGS.where(bags.c.label.is_(None)) if waiting else BAGS
    return [Bag.of(row) for row in db.execute(query.order_by(bags.c.start_s.desc()).limit(limit))]


def set_limit(db: Connection, recipe: str, limit: LabLimit, *, actor: str) -> None:
    classes = get_recipe(db, recipe).classes
    if limit.above == limit.at_or_below or {limit.above, limit.at_or_below} - {*classes}:
        raise BeltgradeError(f"choose two different classes from {', '.join(classes)}")
    if not heading_key(limit.measurement):
        raise BeltgradeError("name the measurement in words, such as '% broken'")
    old = lab_quantity(db, recipe)
    db.execute(lab_limits.delete().where(lab_limits.c.recipe == recipe))
    db.execute(lab_limits.insert().values(recipe=recipe, **limit.model_dump()))
    detail = f"{limit.measurement}: {limit.at_or_below} up to {limit.limit:g}, {limit.above} above"
    audit.record(db, actor, "set lab limit", detail, recipe=recipe)
    if old and (new := lab_quantity(db, recipe)):
        follow_limit(db, recipe, old, new, actor=actor)


def plan_import(db: Connection, data: bytes, name: str) -> list[LabResult]:
    """What importing this file would do, row by row."""
    limits = {limit.recipe: limit for limit in db.execute(lab_limits.select())}
    classes = {recipe.name: recipe.classes for recipe in db.execute(recipes.select())}
    rows = read_rows(data, name, [limit.measurement for limit in limits.values()])
    named = sorted({_bag_id(typed) for row in rows for typed in row.bag_ids})
    known = {
        bag.id: bag
        for first in range(0, len(named), MAX_RESULTS)
        for bag in db.execute(BAGS.where(bags.c.id.in_(named[first : first + MAX_RESULTS])))
    }
    results = []
    for row in rows:
        typed = next(iter(row.bag_ids), "")
        result = LabResult(sheet=row.sheet or None, row=row.number, bag=typed, status="unmatched")
        bag = next(filter(None, map(known.get, map(_bag_id, row.bag_ids))), None)
        if bag or row.has_results:  # or else it is a line of a cover sheet
            results.append(result)
        if not bag:
            result.note = "no bag has this id" if typed else "this row has no bag id"
            continue
        result.bag, result.board, result.frames = bag.id, bag.board, bag.frames
        result.status = "new"
        limit = limits.get(bag.recipe)
        try:
            found = row.measured(limit.measurement if limit else "")
            result.label, number = _judge(row, found, classes.get(bag.recipe, []), limit)
        except BeltgradeError as error:
            result.status, result.note = "problem", str(error)
        else:
            result.note = found.why_not if result.label is None else ""
            if number is not None:
                result.measurement, result.bound = number.value, number.bound
                result.column = found.column
            _compare(result, bag)
    _settle_repeats(results)
    return results


def import_results(store: Store, data: bytes, name: str, *, actor: str) -> list[LabResult]:
    """Label the bags whose results are new or changed. If it is cut short, import the file again.

    Another import in between does no harm, as giving a bag the label that it has changes nothing.
    """
    with store.read() as db:
        results = plan_import(db, data, name)
    changes = [result for result in results if result.status in ("new", "changed")]
    for first in range(0, len(changes), BAGS_AT_ONCE):
        with store.write() as db:
            if not first:
                audit.record(db, actor, "import lab results", f"{name}: {len(changes)} of its bags")
            _apply(db, changes[first : first + BAGS_AT_ONCE], actor)
        time.sleep(PAUSE_S)
    return results


def _apply(db: Connection, changes: Sequence[LabResult], actor: str) -> None:
    for result in changes:
        assert result.label is not None
        label_bag(db, result.bag, result.label, actor=actor)
    theirs = lab_measurements.c.bag.in_([result.bag for result in changes])
    db.execute(lab_measurements.delete().where(theirs))
    measured = (result for result in changes if result.measurement is not None)
    if rows := [{"bag": one.bag, "value": one.measurement, "bound": one.bound} for one in measured]:
        db.execute(lab_measurements.insert(), rows)


def _plain(text: str) -> str:
    """East Asian keyboards type full-width letters, digits and signs."""
    return unicodedata.normalize("NFKC", text)


def _bag_id(typed: str) -> str:
    return "".join(filter(str.isalnum, _plain(typed))).upper()


def _judge(
    row: LabRow, found: Found, classes: Sequence[str], limit: Row | None
) -> tuple[str | None, Number | None]:
    """A row's class and its measurement. Either cell may be blank; if not, they must agree."""
    grade, measured = "" if found.other_test else row.grade, found.text
    # A column headed "result" may hold grades.
    if not grade and _class(measured, classes) and not (limit and is_number(measured)):
        grade, measured = measured, ""
    label = _class(grade, classes)
    if is_blank(measured) or (label and limit is None):
        if label is None and not is_blank(grade):
            raise BeltgradeError(f"{grade!r} is not a class; write {' or '.join(classes)}")
        return label, None
    if limit is None:
        raise BeltgradeError("this bag's recipe has no lab limit; set one on the Lab page")
    number, is_above = _against_limit(found, limit, row.marks)
    by_limit = limit.above if is_above else limit.at_or_below
    if by_limit not in classes:
        raise BeltgradeError(f"the lab limit names {by_limit!r}, which is no longer a class")
    if label not in (None, by_limit):
        raise BeltgradeError(f"the grade is {label}, but {measured} means {by_limit}; correct one")
    return by_limit, number


def _class(cell: str, classes: Sequence[str]) -> str | None:
    return (match_class(cell, classes) or match_class(_plain(cell), classes)) if cell else None


def _against_limit(found: Found, limit: Row, marks: set[str]) -> tuple[Number, bool]:
    text = found.text
    is_percentage = "%" in (found.unit, measure_of(limit.measurement).unit)
    number = read_number(text, marks, is_percentage)
    if number.is_percentage and not 0 <= number.value <= 100:
        raise BeltgradeError(f"{text!r} is not a percentage from 0 to 100")
    if (is_above := is_over(number.value, number.bound, limit.limit)) is None:
        raise BeltgradeError(f"{text!r} could be on either side of the limit, {limit.limit:g}")
    return number, is_above


def _said(one: LabResult | Row) -> tuple[str | None, str, float | None]:
    return one.label, one.bound, one.measurement


def _compare(result: LabResult, bag: Row) -> None:
    if result.label is None:
        result.status = "no result"
    elif _said(result) == _said(bag):
        result.status = "unchanged"
    elif bag.label is not None:
        measured = "" if bag.measurement is None else f" ({bag.bound}{bag.measurement:g})"
        result.status, result.note = "changed", f"was {bag.label}{measured}"
    elif bag.failed:
        result.note = "this bag got no frames, so its result is kept but labels nothing"
    elif not bag.frames:
        result.note = "its frames have not arrived; they get this label when they do"


def _place(result: LabResult) -> str:
    return f"{result.row} of {result.sheet!r}" if result.sheet else str(result.row)


def _settle_repeats(results: Sequence[LabResult]) -> None:
    by_bag: dict[str, list[LabResult]] = defaultdict(list)
    for result in results:
        if result.label is not None:
            by_bag[result.bag].append(result)
    for first, *repeats in by_bag.values():
        other = next((r for r in repeats if _said(r) != _said(first)), None)
        if other is None:
            for repeat in repeats:
                repeat.status, repeat.note = "unchanged", f"repeats row {_place(first)}"
        else:
            note = f"rows {_place(first)} and {_place(other)} disagree about this bag; keep one"
            for result in (first, *repeats):
                result.status, result.note = "problem", note
