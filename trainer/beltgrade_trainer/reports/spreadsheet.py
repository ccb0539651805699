"""Reports and the audit log as CSV that spreadsheets open safely."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

from beltgrade.io.tables import spreadsheet_safe
from beltgrade_trainer.fleet.audit_log import Change
from beltgrade_trainer.reports.contents import Report
from beltgrade_trainer.reports.objects import ClassShare, ObjectCounts, Objects
from beltgrade_trainer.store.totals import TOTALS

_BELT_SUMS = ("uninspected_passed_mm", "no_verdicts_s")
# A spreadsheet may refer to a column by its place, so these stay put, and other totals follow.
_FIRST_TOTALS = ("passed", "ejected", "suppressed", "empty", "uninspected")
_FIXED_COLUMNS = (
    *("record", "board", "lot", "start", "end", *_FIRST_TOTALS),
    *(f"{name}_mm" for name in _FIRST_TOTALS),
    *("recipe", "model_id", "model", "sensitivity", "reject_classes", "armed", "time_estimated"),
    *("reason", "actor", "action", "detail", "bag", "measurement", "label"),
    *(*_BELT_SUMS, "pieces", "rejects", "rejects_mm"),
)
_MEASURED_COLUMNS = (
    *("objects", "objects_ejected", "objects_suppressed", "objects_lost", "lost_share", "per_min"),
    *("by_count", "by_area", "name", "mean", "p5", "median", "p95", "size_from", "size_to"),
    *("estimate", "low", "high", "limit", "measured_share", "partial", "contradicted", "agrees"),
    "bound",
)
_LATER_COLUMNS = ("dry_run", "foreign_bodies", "pictures", "gallery", *_MEASURED_COLUMNS)
_REPORT_COLUMNS = tuple(dict.fromkeys((*_FIXED_COLUMNS, *TOTALS, *_LATER_COLUMNS)))


def report_csv(report: Report, zone: ZoneInfo) -> bytes:
    """One table, so that it can be filtered and pivoted. `record` says what each row is."""
    return _csv(_REPORT_COLUMNS, _report_rows(report), zone)


def audit_csv(changes: Iterable[Change], zone: ZoneInfo) -> bytes:
    columns = ("id", "at", "actor", "action", "board", "recipe", "detail")
    return _csv(columns, map(vars, changes), zone)


def _report_rows(report: Report) -> Iterator[dict[str, Any]]:
    scope = report.model_dump(include={"lot", "board", "start_s", "end_s"})
    summed = {name: sum(getattr(belt, name) for belt in report.belts) for name in _BELT_SUMS}
    findings = " ".join((*report.findings, *report.unsorted))
    summed |= report.model_dump(include={"foreign_bodies", "gallery"})
    yield {"record": "total", **scope, **vars(report.totals), **summed, "detail": findings}
    for belt in report.belts:
        yield {"record": "belt", **scope, **vars(belt)}
    for run in report.runs:
        yield {"record": "run", **vars(run)}
    for stretch in report.stretches:
        row = {"record": "uninspected", **vars(stretch), "uninspected_mm": stretch.length_mm}
        row["uninspected_passed_mm"] = row.pop("passed_mm")  # that column is for graded belt
        yield row
    for one in report.suppressions:
        amounts = {"suppressed": one.rejects, "suppressed_mm": one.length_mm, "rejects": None}
        yield {"record": "suppressed", **vars(one), **amounts}
    for why in report.reject_reasons:
        more = {
            "rejects_mm": why.length_mm,
            "gallery": f"{report.gallery}&reason={quote(why.reason)}",
        }
        yield {"record": "rejects", **scope, **vars(why), **more}
    for change in report.changes:
        yield {"record": "change", **vars(change), "start_s": change.at_s}
    products = report.products or []
    checks = {
        check.id: {"name": quantity.name, "agrees": check.agrees, **vars(check.belt)}
        for product in products
        for quantity in product.quantities
        for check in quantity.bags
        if check.belt
    }
    for bag in report.bags:
        yield {"record": "bag", **vars(bag), "bag": bag.id, **checks.get(bag.id, {})}
    for product in products:
        own = scope | {"recipe": product.recipe}
        for quantity in product.quantities:
            findings = " ".join(quantity.findings)
            yield {"record": "quantity", **own, **vars(quantity), "detail": findings}
        if product.objects:
            yield from (own | row for row in _object_rows(product.objects))


def _object_rows(objects: Objects) -> Iterator[dict[str, Any]]:
    def counts(record: str, one: ObjectCounts) -> dict[str, Any]:
        # `ejected` and `suppressed` count verdicts, in every row that has them.
        names = {name: f"objects_{name}" for name in ("ejected", "suppressed", "lost")}
        return {"record": record} | {names.get(key, key): value for key, value in vars(one).items()}

    yield counts("objects", objects)
    for one in objects.classes:
        yield counts("class", one) | _label(one)
    for size in objects.sizes:
        yield {"record": "size", **vars(size)}
        for one, bars in zip(objects.classes, size.counts, strict=True):
            for (low, high), count in zip(pairwise(size.edges), bars, strict=True):
                if count:
                    bar = {"size_from": low, "size_to": high, "objects": count}
                    yield {"record": "size range", "name": size.name, **bar, **_label(one)}


def _label(one: ClassShare) -> dict[str, str]:
    return {"reason": "unfamiliar"} if one.label is None else {"label": one.label}


def _csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], zone: ZoneInfo) -> bytes:
    """A column named "start" is filled with the date of a row's `start_s`."""
    places = {column: place for place, column in enumerate(columns)}
    dates = {f"{column}_s": place for column, place in places.items()}
    text = io.StringIO()
    # Text is quoted, or a spreadsheet that splits at semicolons could find a formula inside it.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    for row in rows:
        cells: list[object] = [None] * len(columns)
        for name, value in row.items():
            if name in dates:
                cells[dates[name]] = datetime.fromtimestamp(value, zone).isoformat(
                    "T", "milliseconds"
                )
            elif name in places:
                cells[places[name]] = _cell(name, value)
        writer.writerow(cells)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel assumes a local encoding


def _cell(name: str, value: object) -> object:
    if isinstance(value, list):
        value = ", ".join(value)
    if isinstance(value, str):
        return spreadsheet_safe(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return round(value, 1) if isinstance(value, float) and name.endswith(("_mm", "_s")) else value
