"""Reports and the audit log as CSV that spreadsheets open safely."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from beltgrade.tables import spreadsheet_safe
from beltgrade_trainer.reports.contents import Change, Report
from beltgrade_trainer.store.schema import TOTALS

_REPORT_COLUMNS = (
    *("record", "board", "lot", "start", "end", *TOTALS),
    *("recipe", "model_id", "model", "sensitivity", "reject_classes", "armed", "time_estimated"),
    *("reason", "actor", "action", "detail", "bag", "measurement", "label"),
    *("uninspected_passed_mm", "no_verdicts_s", "pieces"),
)


def report_csv(report: Report, zone: ZoneInfo) -> bytes:
    """One table, so that it can be filtered and pivoted. `record` says what each row is."""
    scope = report.model_dump(include={"lot", "board", "start_s", "end_s"})
    summed = {
        name: sum(getattr(belt, name) for belt in report.belts)
        for name in ("uninspected_passed_mm", "no_verdicts_s")
    }
    rows = [
        {
            "record": "total",
            **scope,
            **dict(report.totals),
            **summed,
            "detail": " ".join(report.findings),
        },
        *({"record": "belt", **scope, **dict(belt)} for belt in report.belts),
        *({"record": "run", **dict(run)} for run in report.runs),
        *(
            {"record": "uninspected", **dict(stretch), "uninspected_mm": stretch.length_mm}
            | {"passed_mm": None, "uninspected_passed_mm": stretch.passed_mm}
            for stretch in report.stretches
        ),
        *(
            {"record": "suppressed", **dict(spell)}
            | {"suppressed": spell.rejects, "suppressed_mm": spell.length_mm}
            for spell in report.suppressions
        ),
        *({"record": "change", **dict(each), "start_s": each.at_s} for each in report.changes),
        *({"record": "bag", **dict(bag), "bag": bag.id} for bag in report.bags),
    ]
    return _csv(_REPORT_COLUMNS, rows, zone)


def audit_csv(changes: Iterable[Change], zone: ZoneInfo) -> bytes:
    columns = ("id", "at", "actor", "action", "board", "recipe", "detail")
    return _csv(columns, map(dict, changes), zone)


def _csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], zone: ZoneInfo) -> bytes:
    def cell(row: Mapping[str, Any], column: str) -> object:
        if (at_s := row.get(f"{column}_s")) is not None:
            return datetime.fromtimestamp(at_s, zone).isoformat(timespec="milliseconds")
        value = row.get(column)
        if isinstance(value, list):
            value = ", ".join(value)
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, float) and column.endswith(("_mm", "_s")):
            return round(value, 1)
        return spreadsheet_safe(value) if isinstance(value, str) else value

    text = io.StringIO()
    # Text is quoted, or a spreadsheet that splits at semicolons could find a formula inside it.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([cell(row, column) for column in columns] for row in rows)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel assumes a local encoding
