"""`beltgrade fleet`: recipes, images and labels."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically
from beltgrade_trainer.commands.options import DataFolder, open_store, reading, shell_user, writing
from beltgrade_trainer.commands.output import AsJson, columns, note, print_rows

if TYPE_CHECKING:
    from beltgrade_trainer.fleet.recipes import RecipeSummary

app = typer.Typer()


@app.command("recipes")
def list_recipes(data: DataFolder, as_json: AsJson = False) -> None:
    """List the recipes."""
    from beltgrade_trainer.fleet import recipes

    with reading(data) as db:
        _print_recipes(recipes.list_recipes(db), as_json)
        for problem in recipes.missing_recipes(db):
            note(f"Note: {problem}")


@app.command("recipe")
def save_recipe(
    data: DataFolder,
    name: str,
    classes: Annotated[list[str] | None, typer.Option("--class", help="Once for each.")] = None,
    rejects: Annotated[list[str] | None, typer.Option("--reject", help="A class to eject.")] = None,
    limits: Annotated[
        list[str] | None,
        typer.Option("--eject-if", help="A limit such as 'length_mm<4.5'. Once for each."),
    ] = None,
    no_limits: Annotated[bool, typer.Option("--no-limits", help="Remove its limits.")] = False,
    preset: Annotated[str | None, typer.Option(help="The features for its next model.")] = None,
    backbone: Annotated[
        Path | None,
        typer.Option(metavar="NETWORK", help="A pretrained ONNX network for its next model."),
    ] = None,
    no_backbone: Annotated[bool, typer.Option("--no-backbone", help="Do without one.")] = False,
    automatic: Annotated[
        bool | None,
        typer.Option("--automatic/--manual", help="Whether a better model needs no approval."),
    ] = None,
    trial_frames: Annotated[
        int | None, typer.Option(help="Frames to compare in shadow, and again on one belt.")
    ] = None,
) -> None:
    """Create a recipe, or change what is given of one."""
    from beltgrade_trainer.commands import model_view
    from beltgrade_trainer.fleet import backbones, catalogue, recipes

    if limits and no_limits:
        raise BeltgradeError("give either --eject-if or --no-limits")
    if backbone and no_backbone:
        raise BeltgradeError("give either --backbone or --no-backbone")
    block = None
    if backbone:
        from beltgrade.io.networks import read_backbone

        block = read_backbone(backbone)
    with writing(data) as db:
        recipe = recipes.ensure_recipe(db, name, actor=shell_user())
        if rejects and not recipe.classes:
            classes = [*(classes or ()), *rejects]
        waiting = catalogue.pending_model(db, recipe)
        recipes.change_recipe(
            db,
            recipe.name,
            actor=shell_user(),
            classes=classes,
            reject_classes=rejects,
            preset=preset,
            automatic=automatic,
            trial_frames=trial_frames,
            limits=[] if no_limits else limits,
        )
        if backbone or no_backbone:
            file_name = backbone.name if backbone else ""
            backbones.set_backbone(db, recipe.name, block, file_name, actor=shell_user())
            note("The next model that is trained will follow this.")
        _print_recipes(recipes.list_recipes(db, recipe.name), False)
        model_view.note_in_force(db, recipe.name)
        if (offered := catalogue.pending_model(db, recipe)) and offered != waiting:
            note(f"Belts follow this once you approve model {offered.id}.")


@app.command()
def rename(
    data: DataFolder,
    recipe: str,
    new_name: str,
    old_class: Annotated[
        str | None, typer.Option("--class", help="Rename this class of it instead.")
    ] = None,
) -> None:
    """Rename a recipe that no belt runs, or a class."""
    from beltgrade_trainer.commands import model_view
    from beltgrade_trainer.labels import renaming

    with writing(data) as db:
        if old_class is None:
            renaming.rename_recipe(db, recipe, new_name, actor=shell_user())
        else:
            renaming.rename_class(db, recipe, old_class, new_name, actor=shell_user())
            model_view.note_in_force(db, recipe)


@app.command()
def upload(
    data: DataFolder,
    recipe: str,
    folder: Annotated[Path, typer.Argument(help="A data set, as for `beltgrade train`.")],
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="It has no classes.")] = False,
) -> None:
    """Add a folder of images to a recipe. The recipe is created if need be."""
    from beltgrade_trainer.labels import uploads

    with open_store(data) as store:
        plan = uploads.upload_folder(
            store, recipe, folder, actor=shell_user(), labelled=not unlabelled
        )
    print(f"Read {folder} as {plan.layout}.", *plan.notes, sep="\n", file=sys.stderr)
    print(f"{len(plan.pictures)} images")


@app.command()
def undo_upload(data: DataFolder, recipe: str) -> None:
    """Take a recipe's latest upload of images out again."""
    from beltgrade_trainer.fleet.recipes import get_recipe
    from beltgrade_trainer.labels import upload_log

    with writing(data) as db:
        if not (latest := upload_log.recent_uploads(db, get_recipe(db, recipe).name, 1)):
            raise BeltgradeError(f"{recipe!r} has no upload to undo")
        undone = upload_log.undo_upload(db, latest[0].id, actor=shell_user())
    print(f"{undone.removed} images removed, {undone.kept} kept")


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
    from beltgrade_trainer.labels import labelling

    with reading(data) as db:
        waiting = labelling.labelling_queue(db, recipe, count)
        if output:
            output.mkdir(parents=True, exist_ok=True)
            for frame in waiting:
                write_atomically(output / f"{frame.id}.png", labelling.frame_png(db, frame.id))
    rows = (columns(one, "id as frame", "board", "lot", "taken_s", "reason") for one in waiting)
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
    from beltgrade_trainer.labels import labelling

    with writing(data) as db:
        frame_ids = [labelling.named_frame(db, name) for name in frames]
        changed = labelling.set_label(db, frame_ids, label or None, actor=shell_user())
    print(f"{changed} changed")


@app.command()
def label_bag(
    data: DataFolder, label: Annotated[str, typer.Argument(metavar="CLASS")], bag: str
) -> None:
    """Give the lab's result to the frames of a bag."""
    from beltgrade_trainer.labels import labelling

    with writing(data) as db:
        changed = labelling.label_bag(db, bag.strip().upper(), label, actor=shell_user())
    print(f"{changed} changed")


@app.command("history")
def list_labels(data: DataFolder, frame: int, as_json: AsJson = False) -> None:
    """List every label that a frame has had."""
    from beltgrade_trainer.labels import history

    with reading(data) as db:
        changes = history.frame_history(db, frame)
    rows = (
        columns(change, "at_s", "label", "source", "actor", "object_id as object")
        for change in changes
    )
    print_rows(rows, as_json, "It has had none.")


def _print_recipes(recipes: list["RecipeSummary"], as_json: bool) -> None:
    rows = (
        columns(one, "name as recipe", "classes", "reject_classes", "preset", "automatic")
        | {"live_model": one.live_model_id}
        | {"labelled": sum(one.labelled.values()), "unlabelled": one.unlabelled}
        | {"limits": one.limits, "backbone": one.backbone}
        for one in recipes
    )
    print_rows(rows, as_json, "There are no recipes yet; `beltgrade fleet recipe` makes one.")
