"""`beltgrade fleet`: the lab's results, and reports on lots and shifts."""

from collections import Counter
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade.io.files import write_atomically
from beltgrade_trainer.commands.options import DataFolder, open_store, reading, shell_user, writing
from beltgrade_trainer.commands.output import AsJson, note, print_rows

app = typer.Typer()

Count = Annotated[int, typer.Option(min=1, max=10**9, help="How many of the newest.")]


@app.command()
def report(
    data: DataFolder,
    lot: Annotated[str | None, typer.Argument(help="Leave it out for a shift.")] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help='Such as "2027-01-31 06:00".')
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Or else now.")] = None,
    board: Annotated[str | None, typer.Option(help="This belt alone.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Also save all of it as a spreadsheet.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it as JSON.")] = False,
) -> None:
    """Say what passed uninspected in a lot or a shift."""
    from beltgrade_trainer import settings
    from beltgrade_trainer.commands import report_view
    from beltgrade_trainer.reports import compiling, spreadsheet
    from beltgrade_trainer.store.clock import trainer_time_s

    zone = ZoneInfo(settings.read_settings(data).timezone)
    limit = None if csv or as_json else report_view.STRETCHES_SHOWN + 1
    with open_store(data) as store, store.snapshot() as db:
        if lot is not None and start is None and end is None:
            found = compiling.lot_report(db, lot, board, limit)
        elif lot is None and start is not None:
            window_s = report_view.window(start, end, zone, trainer_time_s(db))
            found = compiling.shift_report(db, *window_s, board, limit)
        else:
            raise BeltgradeError("name a lot (`fleet lots` lists them), or else give --from")
    if csv:
        write_atomically(csv, spreadsheet.report_csv(found, zone))
    if as_json:
        print(found.model_dump_json())
    else:
        report_view.print_report(found, zone)


@app.command("lots")
def list_lots(data: DataFolder, count: Count = 50, as_json: AsJson = False) -> None:
    """List the lots, newest first."""
    from beltgrade_trainer.reports import lots

    with reading(data) as db:
        rows = [lot.model_dump() for lot in lots.list_lots(db, limit=count)]
    print_rows(rows, as_json, "No lot has been run yet; `beltgrade fleet lot` starts one.")


@app.command("bags")
def list_bags(
    data: DataFolder,
    waiting: Annotated[bool, typer.Option("--waiting", help="Those with no result.")] = False,
    count: Count = 50,
    as_json: AsJson = False,
) -> None:
    """List the sample bags, newest first."""
    from beltgrade_trainer.labels import lab

    with reading(data) as db:
        bags = lab.list_bags(db, waiting, count)
    rows = [bag.model_dump(exclude={"end_s", "actor", "command_id"}) for bag in bags]
    print_rows(rows, as_json, "There is no such bag; `beltgrade fleet sample` starts one.")


@app.command()
def remove_bag(data: DataFolder, bag: str) -> None:
    """Remove a bag that got no frames."""
    from beltgrade_trainer.fleet import failed_bags

    with writing(data) as db:
        failed_bags.remove_bag(db, bag.upper(), actor=shell_user())


@app.command()
def import_lab(
    data: DataFolder,
    file: Annotated[Path, typer.Argument(help="CSV or xlsx: bag, and grade or measurement.")],
    preview: Annotated[bool, typer.Option("--preview", help="Change nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Label bags from the lab's spreadsheet."""
    from beltgrade.io.tables import MAX_TABLE_BYTES
    from beltgrade_protocol.wire import sentence
    from beltgrade_trainer.labels import lab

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
    note(f"{'Nothing was changed' if preview else 'Imported'}: {summary}.")
    if unusable := counts["problem"] + counts["unmatched"]:
        raise BeltgradeError(f"{unusable} of the rows cannot be used; see their notes")


@app.command()
def lab_limit(
    data: DataFolder,
    recipe: str,
    measurement: Annotated[str, typer.Argument(help='The lab\'s heading, such as "% broken".')],
    limit: float,
    at_or_below: Annotated[str, typer.Option(metavar="CLASS", help="Of a bag within the limit.")],
    above: Annotated[str, typer.Option(metavar="CLASS", help="Of a bag over it.")],
) -> None:
    """Say how the lab's measurement becomes a class."""
    from pydantic import ValidationError

    from beltgrade_trainer.fleet import recipes
    from beltgrade_trainer.labels import lab

    try:
        rule = recipes.LabLimit(
            measurement=measurement, limit=limit, at_or_below=at_or_below, above=above
        )
    except ValidationError as error:
        raise BeltgradeError(first_problem(error)) from None
    with writing(data) as db:
        lab.set_limit(db, recipe, rule, actor=shell_user())
