"""`beltgrade fleet`: pictures of what was rejected."""

from pathlib import Path
from typing import Annotated

import typer

from beltgrade.io.files import write_atomically
from beltgrade_trainer.commands.options import DataFolder, reading, shell_user, writing
from beltgrade_trainer.commands.output import AsJson, columns, note, plain, print_rows

app = typer.Typer()


@app.command("rejects")
def list_rejects(
    data: DataFolder,
    lot: Annotated[str | None, typer.Argument(help="Without one, the last seven days.")] = None,
    board: str | None = None,
    reason: Annotated[str | None, typer.Option(help='Such as "anomaly" or "class".')] = None,
    count: Annotated[int, typer.Option(min=1, max=10_000)] = 20,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="Save REJECT-crop.png and REJECT-tile.png here."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the newest rejects that have a picture, and why each was rejected."""
    from beltgrade_trainer.labels.gallery import crop_png, tile_png
    from beltgrade_trainer.reports.pictures import gallery

    with reading(data) as db:
        found = gallery(db, lot=lot, board=board, reason=reason, limit=count)
        if output:
            output.mkdir(parents=True, exist_ok=True)
            for one in found.rejects:
                write_atomically(output / f"{one.id}-crop.png", crop_png(db, one.id))
                write_atomically(output / f"{one.id}-tile.png", tile_png(db, one.id))
    shown = ("id as reject", "taken_s", "board", "lot", "reason", "action", "good_by")
    rows = (
        one.model_dump(mode="json")
        if as_json
        else columns(one, *shown) | {"label": one.grade.label}
        for one in found.rejects
    )
    print_rows(rows, as_json, "There is no picture of a reject.")
    for why in found.reasons:
        if why.pictures < why.rejects and reason in (None, why.reason):
            note(f"A sample: {why.pictures:,} of {why.rejects:,} ({why.reason}) have a picture.")


@app.command()
def was_good(
    data: DataFolder,
    rejects: Annotated[list[int], typer.Argument(metavar="REJECT")],
    label: Annotated[str | None, typer.Option("--class", help="If several classes pass.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take that back.")] = False,
) -> None:
    """Say that rejects were good product, so that the next model learns from them."""
    from beltgrade_trainer.labels import gallery

    with writing(data) as db:
        for number in rejects:
            if undo:
                gallery.unmark_good(db, number, actor=shell_user())
            else:
                gallery.mark_good(db, number, label, actor=shell_user())
        marked = [gallery.get_reject(db, number) for number in rejects]
    for one in marked:
        if one.learned_as:
            print(plain(f"{one.id}: the next model learns it as {one.learned_as}"))
        elif one.good_by:
            print(f"{one.id}: marked, but not learned while its picture holds another reject")
        else:
            print(f"{one.id}: a reject again")
