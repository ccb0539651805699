"""`beltgrade fleet`: recipes, images and labels."""

from pathlib import Path
from typing import Annotated

import typer

from beltgrade.io.files import write_atomically
from beltgrade_trainer.commands import lazy
from beltgrade_trainer.commands.options import DataFolder, open_store, reading, shell_user, writing
from beltgrade_trainer.commands.output import AsJson, note, print_rows

app = typer.Typer()


@app.command("recipes")
def list_recipes(data: DataFolder, as_json: AsJson = False) -> None:
    """List the recipes."""
    with reading(data) as db:
        if_none = "There are no recipes yet; `beltgrade fleet recipe` makes one."
        print_rows(lazy.listings.of_recipes(db), as_json, if_none)
        for problem in lazy.listings.recipes_to_create(db):
            note(f"Note: {problem}")


@app.command("recipe")
def save_recipe(
    data: DataFolder,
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
) -> None:
    """Create a recipe, or change what is given of one."""
    with writing(data) as db:
        recipe = lazy.recipes.ensure_recipe(db, name, actor=shell_user())
        if rejects and not recipe.classes:
            classes = [*(classes or ()), *rejects]
        lazy.recipes.change_recipe(
            db,
            recipe.name,
            actor=shell_user(),
            classes=classes,
            reject_classes=rejects,
            preset=preset,
            automatic=automatic,
            trial_frames=trial_frames,
        )
        print_rows(lazy.listings.of_recipes(db, recipe.name), False, "")


@app.command()
def upload(
    data: DataFolder,
    recipe: str,
    folder: Annotated[Path, typer.Argument(help="One folder per class, as for `beltgrade train`.")],
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="It has no classes.")] = False,
) -> None:
    """Add a folder of images to a recipe. The recipe is created if need be."""
    with open_store(data) as store:
        count = lazy.uploads.upload_folder(
            store, recipe, folder, actor=shell_user(), labelled=not unlabelled
        )
    print(f"{count} images")


@app.command()
def queue(
    data: DataFolder,
    recipe: str,
    count: Annotated[int, typer.Option(min=1, max=10_000)] = 20,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Save them here, as FRAME.png.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the frames most worth labelling."""
    with reading(data) as db:
        waiting = lazy.labelling.labelling_queue(db, recipe, count)
        if output:
            output.mkdir(parents=True, exist_ok=True)
            for frame in waiting:
                write_atomically(output / f"{frame.id}.png", lazy.labelling.frame_png(db, frame.id))
    rows = [
        {"frame": one.id, "board": one.board, "lot": one.lot, "taken_s": one.taken_s}
        | {"reason": one.reason}
        for one in waiting
    ]
    print_rows(rows, as_json, "No frame is waiting for a label.")


@app.command("label")
def label_frames(
    data: DataFolder,
    label: Annotated[str, typer.Argument(metavar="CLASS")],
    frames: Annotated[
        list[str], typer.Argument(metavar="FRAME", help="A number, or a file that `queue` saved.")
    ],
) -> None:
    """Label frames. The class "" takes their label away."""
    with writing(data) as db:
        frame_ids = [lazy.labelling.named_frame(db, name) for name in frames]
        changed = lazy.labelling.set_label(db, frame_ids, label or None, actor=shell_user())
    print(f"{changed} changed")


@app.command()
def label_bag(
    data: DataFolder, label: Annotated[str, typer.Argument(metavar="CLASS")], bag: str
) -> None:
    """Give the lab's result to the frames of a bag."""
    with writing(data) as db:
        changed = lazy.labelling.label_bag(db, bag.strip().upper(), label, actor=shell_user())
    print(f"{changed} changed")


@app.command()
def history(data: DataFolder, frame: int, as_json: AsJson = False) -> None:
    """List every label that a frame has had."""
    with reading(data) as db:
        print_rows(lazy.listings.of_labels(db, frame), as_json, "It has had none.")
