"""Turning a lab's spreadsheet into labels for the bags that it names."""

import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Literal

from pydantic import Field
from sqlalchemy import Connection, func, select

from beltgrade.errors import BeltgradeError
from beltgrade.io.tables import Row as SheetRow
from beltgrade.io.tables import heading_key, read_table
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.failed_bags import HAS_FAILED
from beltgrade_trainer.fleet.lab_results import lab_quantity
from beltgrade_trainer.fleet.names import match_class
from beltgrade_trainer.fleet.recipes import LabLimit, get_recipe
from beltgrade_trainer.labels.labelling import label_bag
from beltgrade_trainer.labels.limit_changes import follow_limit
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.dashboard_schema import lab_limits, lab_measurements
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import bags, frames, recipes

MAX_RESULTS = 20_000
BAGS_AT_ONCE, PAUSE_S = 50, 0.02  # so that a long import lets ingest write in between
HEADINGS = {
    "bag": ["bag id", "bag no", "bag number", "sample", "sample id", "sample no", "sample number"],
    "grade": ["class", "label", "verdict"],
    "measurement": ["value", "result"],
}
NO_RESULT = {"", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na", "#n/a", "null", "pending"}
_NUMBER = re.compile(
    r"(<=?|>=?|≤|≥)?\s*([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d\d?)?)\s*(%)?", re.I
)
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")

BAGS = select(
    bags,
    lab_measurements.c.value.label("measurement"),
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
    label: str | None


class LabResult(Answer):
    row: int = Field(description="As the spreadsheet numbers it.")
    bag: str
    status: Literal["new", "changed", "unchanged", "no result", "unmatched", "problem"]
    note: str = ""
    board: str | None = None
    frames: int | None = None
    measurement: float | None = None
    label: str | None = None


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
    rows, columns = _read(data, name, [limit.measurement for limit in limits.values()])
    named = {_bag_id(row["bag"]) for row in rows}
    known = {bag.id: bag for bag in db.execute(BAGS.where(bags.c.id.in_(named)))}
    marks = _decimal_marks([row[column] for row in rows for column in set(columns.values())])
    results = []
    for row in rows:
        bag = known.get(_bag_id(row["bag"]))
        if bag is None:
            note = "no bag has this id" if row["bag"] else "this row has no bag id"
            results.append(LabResult(row=row.number, bag=row["bag"], status="unmatched", note=note))
            continue
        limit = limits.get(bag.recipe)
        own = row[columns[limit.measurement]] if limit else ""
        result = LabResult(
            row=row.number, bag=bag.id, status="new", board=bag.board, frames=bag.frames
        )
        try:
            result.label, result.measurement = _judge(
                row["grade"], own or row["measurement"], classes.get(bag.recipe, []), limit, marks
            )
        except BeltgradeError as error:
            result.status, result.note = "problem", str(error)
        else:
            _compare(result, bag)
        results.append(result)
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
    if rows := [{"bag": result.bag, "value": result.measurement} for result in measured]:
        db.execute(lab_measurements.insert(), rows)


def _read(
    data: bytes, name: str, measurements: Sequence[str]
) -> tuple[list[SheetRow], dict[str, str]]:
    """The rows, and the column that holds each recipe's measurement."""
    by_key = {
        heading_key(heading): column
        for column, others in HEADINGS.items()
        for heading in (column, *others)
    }
    columns = {"": "measurement"} | {m: by_key.setdefault(heading_key(m), m) for m in measurements}
    optional = list(dict.fromkeys(["grade", *columns.values()]))
    table = read_table(data, name, ["bag"], optional, HEADINGS)
    if table.columns == ("bag",):
        found = f" (it has {', '.join(map(repr, table.ignored[:8]))})" if table.ignored else ""
        raise BeltgradeError(
            f"{name} has no column of results{found}; head one {' or '.join(map(repr, optional))},"
            " or set a lab limit that is named like the column (on the Lab page)"
        )
    if not table.rows:
        raise BeltgradeError(f"{name} has headings but no results beneath them")
    if len(table.rows) > MAX_RESULTS:
        raise BeltgradeError(f"{name} has over {MAX_RESULTS:,} results; split it up")
    return table.rows, columns


def _plain(text: str) -> str:
    """East Asian keyboards type full-width letters, digits and signs."""
    return unicodedata.normalize("NFKC", text)


def _number(cell: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(_plain(cell))


def _bag_id(typed: str) -> str:
    return "".join(filter(str.isalnum, _plain(typed))).upper()


def _judge(
    grade: str, measured: str, classes: Sequence[str], limit: Row | None, marks: set[str]
) -> tuple[str | None, float | None]:
    """A row's class and its measurement. Either cell may be blank; if not, they must agree."""
    # A column headed "result" may hold grades.
    if not grade and _class(measured, classes) and not (limit and _number(measured)):
        grade, measured = measured, ""
    label = _class(grade, classes)
    if measured.casefold() in NO_RESULT or (label and limit is None):
        if label is None and grade.casefold() not in NO_RESULT:
            raise BeltgradeError(f"{grade!r} is not a class; write {' or '.join(classes)}")
        return label, None
    if limit is None:
        raise BeltgradeError("this bag's recipe has no lab limit; set one on the Lab page")
    value, is_above = _against_limit(measured, limit, marks)
    by_limit = limit.above if is_above else limit.at_or_below
    if by_limit not in classes:
        raise BeltgradeError(f"the lab limit names {by_limit!r}, which is no longer a class")
    if label not in (None, by_limit):
        raise BeltgradeError(f"the grade is {label}, but {measured} means {by_limit}; correct one")
    return by_limit, value


def _class(cell: str, classes: Sequence[str]) -> str | None:
    return (match_class(cell, classes) or match_class(_plain(cell), classes)) if cell else None


def _against_limit(text: str, limit: Row, marks: set[str]) -> tuple[float, bool]:
    match = _number(text)
    if match is None:
        raise BeltgradeError(f"{text!r} is not a number; write it like 4.5")
    bound, digits, percent_sign = match.groups()
    is_percentage = percent_sign or "%" in limit.measurement
    # Nothing is 1,250 percent; otherwise only the file's other numbers can tell 1.25 from 1250.
    grouped = _MAY_BE_THOUSANDS.fullmatch(digits)
    if grouped and not is_percentage and (marks or {"."}) != {grouped[1]}:
        raise BeltgradeError(f"{text!r} could be thousands or decimals; write it like 1250 or 1.25")
    value = float(digits.replace(",", "."))
    if is_percentage and not 0 <= value <= 100:
        raise BeltgradeError(f"{text!r} is not a percentage from 0 to 100")
    is_above = value >= limit.limit if bound == ">" else value > limit.limit
    # "<0.1" is a result when the limit is 5, but "<10" is not.
    if bound and is_above != (bound[0] in ">≥"):
        raise BeltgradeError(f"{text!r} could be on either side of the limit, {limit.limit:g}")
    return value, is_above


def _decimal_marks(cells: Sequence[str]) -> set[str]:
    """The marks that this file plainly uses before decimals."""
    numbers = (match[2] for cell in cells if (match := _number(cell)))
    plain = (number for number in numbers if not _MAY_BE_THOUSANDS.fullmatch(number))
    return set(chain.from_iterable(plain)) & {".", ","}


def _compare(result: LabResult, bag: Row) -> None:
    if result.label is None:
        result.status = "no result"
    elif (result.label, result.measurement) == (bag.label, bag.measurement):
        result.status = "unchanged"
    elif bag.label is not None:
        measured = "" if bag.measurement is None else f" ({bag.measurement:g})"
        result.status, result.note = "changed", f"was {bag.label}{measured}"
    elif bag.failed:
        result.note = "this bag got no frames, so its result is kept but labels nothing"
    elif not bag.frames:
        result.note = "its frames have not arrived; they get this label when they do"


def _settle_repeats(results: Sequence[LabResult]) -> None:
    by_bag: dict[str, list[LabResult]] = defaultdict(list)
    for result in results:
        if result.label is not None:
            by_bag[result.bag].append(result)
    for first, *repeats in by_bag.values():
        said = (first.label, first.measurement)
        other = next((r for r in repeats if (r.label, r.measurement) != said), None)
        if other is None:
            for repeat in repeats:
                repeat.status, repeat.note = "unchanged", f"repeats row {first.row}"
        else:
            note = f"rows {first.row} and {other.row} disagree about this bag; keep one"
            for result in (first, *repeats):
                result.status, result.note = "problem", note
