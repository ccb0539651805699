"""`beltgrade fleet`: recipes, images and labels."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from beltgrade_trainer.commands.options import (
    DEFAULT_FOLDER,
    DataFolder,
    open_store,
    reading,
    shell_user,
    writing,
)
from beltgrade_trainer.commands.output import AsJson, plain, print_rows

app = typer.Typer()


@app.command("recipes")
def list_recipes(data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List the recipes."""
    from beltgrade_trainer.commands import listings
    from beltgrade_trainer.store.lookup import not_created

    with reading(data) as db:
        if_none = "There are no recipes yet; `beltgrade fleet recipe` makes one."
        print_rows(listings.of_recipes(db), as_json, if_none)
        for name in listings.recipes_to_create(db):
            print(plain(f"Note: {not_created(name)}"), file=sys.stderr)


@app.command("recipe")
def save_recipe(
    name: str,
    classes: Annotated[list[str] | None, typer.Option("--class", help="Once for each.")] = None,
    rejects: Annotated[list[str] | None, typer.Option("--reject", help="A class to eject.")] = None,
    preset: Annotated[str | None, typer.Option(help="The features for its next model.")] = None,
    automatic: Annotated[
        bool | None,
        typer.Option("--automatic/--manual", help="Whether a better model needs no approval."),
    ] = None,
    trial_frames: Annotated[
        int | None, typer.Option(help="Frames to compare in shadow, and again on one belt.")
    ] = None,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Create a recipe, or change what is given of one."""
    from beltgrade_trainer.commands import listings
    from beltgrade_trainer.recipes import change_recipe, ensure_recipe

    with writing(data) as db:
        recipe = ensure_recipe(db, name, actor=shell_user())
        if rejects and not recipe.classes:
            classes = [*(classes or ()), *rejects]
        change_recipe(
            db,
            recipe.name,
            actor=shell_user(),
            classes=classes,
            reject_classes=rejects,
            preset=preset,
            automatic=automatic,
            trial_frames=trial_frames,
        )
        print_rows(listings.of_recipes(db, recipe.name), False, "")


@app.command()
def upload(
    recipe: str,
    folder: Annotated[Path, typer.Argument(help="One folder per class, as for `beltgrade train`.")],
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="It has no classes.")] = False,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Add a folder of images to a recipe. The recipe is created if need be."""
    from beltgrade_trainer import uploads

    with open_store(data) as store:
        count = uploads.upload_folder(
            store, recipe, folder, actor=shell_user(), labelled=not unlabelled
        )
    print(f"{count} images")


@app.command()
def queue(
    recipe: str,
    count: Annotated[int, typer.Option(min=1, max=10_000)] = 20,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Save them here, as FRAME.png.")
    ] = None,
    data: DataFolder = DEFAULT_FOLDER,
    as_json: AsJson = False,
) -> None:
    """List the frames most worth labelling."""
    from beltgrade.files import write_atomically
    from beltgrade_trainer import labelling

    with reading(data) as db:
        waiting = labelling.labelling_queue(db, recipe, count)
        if output:
            output.mkdir(parents=True, exist_ok=True)
            for frame in waiting:
                write_atomically(output / f"{frame.id}.png", labelling.frame_png(db, frame.id))
    rows = [
        {"frame": one.id, "board": one.board, "lot": one.lot, "taken_s": one.taken_s}
        | {"reason": one.reason}
        for one in waiting
    ]
    print_rows(rows, as_json, "No frame is waiting for a label.")


@app.command("label")
def label_frames(
    label: Annotated[str, typer.Argument(metavar="CLASS")],
    frames: Annotated[
        list[str], typer.Argument(metavar="FRAME", help="A number, or a file that `queue` saved.")
    ],
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Label frames. The class "" takes their label away."""
    from beltgrade_trainer import labelling

    with writing(data) as db:
        frame_ids = [labelling.named_frame(db, name) for name in frames]
        changed = labelling.set_label(db, frame_ids, label or None, actor=shell_user())
    print(f"{changed} changed")


@app.command()
def label_bag(
    label: Annotated[str, typer.Argument(metavar="CLASS")],
    bag: str,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Give the lab's result to the frames of a bag."""
    from beltgrade_trainer import labelling

    with writing(data) as db:
        changed = labelling.label_bag(db, bag.strip().upper(), label, actor=shell_user())
    print(f"{changed} changed")


@app.command()
def history(frame: int, data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List every label that a frame has had."""
    from beltgrade_trainer.commands import listings

    with reading(data) as db:
        print_rows(listings.of_labels(db, frame), as_json, "It has had none.")
