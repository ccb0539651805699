"""`beltgrade fleet`: the lab's results, and reports on lots and shifts."""

import sys
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade_trainer.commands.options import (
    DEFAULT_FOLDER,
    DataFolder,
    open_store,
    reading,
    shell_user,
    writing,
)
from beltgrade_trainer.commands.output import AsJson, moment, plain, print_columns, print_rows

if TYPE_CHECKING:
    from beltgrade_trainer.reports.contents import Report

app = typer.Typer()

Count = Annotated[int, typer.Option(min=1, max=10**9, help="How many of the newest.")]
STRETCHES_SHOWN = 20
BELT_COLUMNS = (
    "board",
    "passed",
    "ejected",
    "suppressed",
    "uninspected_passed_mm",
    "no_verdicts_s",
)


@app.command()
def report(
    lot: Annotated[str | None, typer.Argument(help="Leave it out for a shift.")] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help='Such as "2027-01-31 06:00".')
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Or else now.")] = None,
    board: Annotated[str | None, typer.Option(help="This belt alone.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Also save all of it as a spreadsheet.")] = None,
    data: DataFolder = DEFAULT_FOLDER,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it as JSON.")] = False,
) -> None:
    """Say what passed uninspected in a lot or a shift."""
    from beltgrade.files import write_atomically
    from beltgrade_trainer.reports.compiling import lot_report, shift_report
    from beltgrade_trainer.reports.spreadsheet import report_csv
    from beltgrade_trainer.settings import read_settings
    from beltgrade_trainer.store.lookup import find
    from beltgrade_trainer.store.schema import boards

    zone = ZoneInfo(read_settings(data).timezone)
    limit = None if csv or as_json else STRETCHES_SHOWN + 1
    with open_store(data) as store, store.snapshot() as db:
        if board is not None:
            find(db, boards, board)
        if lot is not None and start is None and end is None:
            found = lot_report(db, lot, board, limit)
        elif lot is None and start is not None:
            end_s = time.time() if end is None else _unix_s(end, zone)
            found = shift_report(db, _unix_s(start, zone), end_s, board, limit)
        else:
            raise BeltgradeError("name a lot (`fleet lots` lists them), or else give --from")
    if csv:
        write_atomically(csv, report_csv(found, zone))
    if as_json:
        print(found.model_dump_json())
    else:
        _print_report(found, zone)


@app.command("lots")
def list_lots(
    count: Count = 50, data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False
) -> None:
    """List the lots, newest first."""
    from beltgrade_trainer.reports import lots

    with reading(data) as db:
        rows = [lot.model_dump() for lot in lots.list_lots(db, limit=count)]
    print_rows(rows, as_json, "No lot has been run yet; `beltgrade fleet lot` starts one.")


@app.command("bags")
def list_bags(
    waiting: Annotated[bool, typer.Option("--waiting", help="Those with no result.")] = False,
    count: Count = 50,
    data: DataFolder = DEFAULT_FOLDER,
    as_json: AsJson = False,
) -> None:
    """List the sample bags, newest first."""
    from beltgrade_trainer import lab

    with reading(data) as db:
        bags = lab.list_bags(db, waiting, count)
    rows = [bag.model_dump(exclude={"end_s", "actor", "command_id"}) for bag in bags]
    print_rows(rows, as_json, "There is no such bag; `beltgrade fleet sample` starts one.")


@app.command()
def import_lab(
    file: Annotated[Path, typer.Argument(help="CSV or xlsx: bag, and grade or measurement.")],
    preview: Annotated[bool, typer.Option("--preview", help="Change nothing.")] = False,
    data: DataFolder = DEFAULT_FOLDER,
    as_json: AsJson = False,
) -> None:
    """Label bags from the lab's spreadsheet."""
    from beltgrade.tables import MAX_TABLE_BYTES
    from beltgrade_edge.link.wire import sentence
    from beltgrade_trainer import lab

    name = sentence(file.name)
    with open_store(data) as store, file.open("rb") as opened:
        content = opened.read(MAX_TABLE_BYTES + 1)
        if preview:
            with store.read() as db:
                results = lab.plan_import(db, content, name)
        else:
            results = lab.import_results(store, content, name, actor=shell_user())
    # The note goes last, as it is the one long column.
    rows = [one.model_dump(exclude={"note"}) | {"note": one.note} for one in results]
    print_rows(rows, as_json, "")
    counts = Counter(one.status for one in results)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    print(f"{'Nothing was changed' if preview else 'Imported'}: {summary}.", file=sys.stderr)
    if unusable := counts["problem"] + counts["unmatched"]:
        raise BeltgradeError(f"{unusable} of the rows cannot be used; see their notes")


@app.command()
def lab_limit(
    recipe: str,
    measurement: Annotated[str, typer.Argument(help='The lab\'s heading, such as "% broken".')],
    limit: float,
    at_or_below: Annotated[str, typer.Option(metavar="CLASS", help="Of a bag within the limit.")],
    above: Annotated[str, typer.Option(metavar="CLASS", help="Of a bag over it.")],
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Say how the lab's measurement becomes a class."""
    from pydantic import ValidationError

    from beltgrade_trainer import lab

    try:
        rule = lab.Limit(measurement=measurement, limit=limit, at_or_below=at_or_below, above=above)
    except ValidationError as error:
        raise BeltgradeError(first_problem(error)) from None
    with writing(data) as db:
        lab.set_limit(db, recipe, rule, actor=shell_user())


def _unix_s(text: str, zone: ZoneInfo) -> float:
    from beltgrade_trainer.reports.scope import unix_s

    try:
        when = datetime.fromisoformat(text.strip())
    except ValueError:
        raise BeltgradeError(f'{text!r} is not a time; write it like "2027-01-31 06:00"') from None
    return unix_s(when, zone)


def _print_report(report: "Report", zone: ZoneInfo) -> None:
    from beltgrade_trainer.reports.wording import WHY_UNINSPECTED, describe

    title = "Shift" if report.lot is None else f"Lot {report.lot}"
    print(plain(f"{title}, {moment(report.start_s, zone)} to {moment(report.end_s, zone)}"))
    print(*map(plain, report.findings), "", sep="\n")
    belts = [belt.model_dump() for belt in report.belts]
    print_rows(({key: belt[key] for key in BELT_COLUMNS} for belt in belts), False, "No belt ran.")
    if len(report.stretches) > STRETCHES_SHOWN:
        print(f"\nThere are over {STRETCHES_SHOWN} uninspected stretches; --csv FILE lists them.")
    elif report.stretches:
        lines = [["BOARD", "FROM", "SECONDS", "METRES", "OF THOSE PASSED", "WHY"]]
        for one in report.stretches:
            when = [moment(one.start_s, zone), f"{one.end_s - one.start_s:.1f}"]
            metres = [
                "?" if m is None else f"{m / 1000:.2f}" for m in (one.length_mm, one.passed_mm)
            ]
            lines.append([one.board, *when, *metres, describe(one.reason, WHY_UNINSPECTED)])
        print()
        print_columns(lines)
