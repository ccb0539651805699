"""`beltgrade fleet`: recipes, images and labels."""

from pathlib import Path
from typing import Annotated

import typer
from sqlalchemy import func, select

from beltgrade.files import write_atomically
from beltgrade_trainer import labelling, uploads
from beltgrade_trainer.commands.options import (
    DEFAULT_FOLDER,
    DataFolder,
    open_store,
    reading,
    shell_user,
    writing,
)
from beltgrade_trainer.commands.output import AsJson, print_rows
from beltgrade_trainer.recipes import change_recipe, ensure_recipe
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import frames, labels, recipes

app = typer.Typer()

Frames = Annotated[list[int], typer.Argument(metavar="FRAME...")]


@app.command("recipes")
def list_recipes(data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List the recipes."""
    own = select(func.count()).where(frames.c.recipe == recipes.c.name)
    query = select(
        recipes.c.name.label("recipe"),
        *recipes.c["classes", "reject_classes", "preset", "automatic"],
        recipes.c.live_model_id.label("live_model"),
        own.where(frames.c.label.is_not(None)).scalar_subquery().label("labelled"),
        own.where(frames.c.label.is_(None)).scalar_subquery().label("unlabelled"),
    )
    with reading(data) as db:
        rows = db.execute(query.order_by(recipes.c.name)).mappings()
        print_rows(rows, as_json, "There are no recipes yet; `beltgrade fleet recipe` makes one.")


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


@app.command()
def upload(
    recipe: str,
    folder: Annotated[Path, typer.Argument(help="One folder per class, as for `beltgrade train`.")],
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="It has no classes.")] = False,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Add a folder of images to a recipe, which is created if need be."""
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
    frame_ids: Frames,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Label frames. The class "" takes their label away."""
    with writing(data) as db:
        changed = labelling.set_label(db, frame_ids, label or None, actor=shell_user())
    print(f"{changed} changed")


@app.command()
def label_bag(
    label: Annotated[str, typer.Argument(metavar="CLASS")],
    bag: str,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Give the lab's result to the frames of a bag."""
    with writing(data) as db:
        changed = labelling.label_bag(db, bag.strip().upper(), label, actor=shell_user())
    print(f"{changed} changed")


@app.command()
def history(frame: int, data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List every label that a frame has had."""
    changes = select(*labels.c["at_s", "label", "source", "actor"]).where(
        labels.c.frame_id == frame
    )
    with reading(data) as db:
        find(db, frames, frame)
        print_rows(
            db.execute(changes.order_by(labels.c.id)).mappings(), as_json, "It has had none."
        )
