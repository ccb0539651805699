"""`beltgrade fleet`: training, models and rollouts."""

from pathlib import Path
from typing import Annotated

import typer

from beltgrade.io.files import write_atomically
from beltgrade_trainer.commands.options import DataFolder, open_store, reading, shell_user, writing
from beltgrade_trainer.commands.output import AsJson, columns, note, print_rows

app = typer.Typer()

Model = Annotated[str, typer.Argument(help="Its number, or a recipe for that recipe's candidate.")]


@app.command()
def train(data: DataFolder, recipe: str, as_json: AsJson = False) -> None:
    """Train a candidate, and show how it compares."""
    from beltgrade_trainer.commands import model_view, waiting
    from beltgrade_trainer.fleet import catalogue
    from beltgrade_trainer.training import queue

    with open_store(data) as store:
        with store.write() as db:
            training_id = queue.request_training(db, recipe, actor=shell_user())
        model_id = waiting.wait_for_training(store, data, training_id)
        with store.read() as db:
            model_view.show_model(db, catalogue.get_model(db, model_id), as_json)


@app.command()
def learn(
    data: DataFolder,
    recipe: Annotated[str, typer.Argument(help="A new one, or one of good product alone.")],
    board: str,
    preset: Annotated[str, typer.Option(help="For a new recipe.")] = "bulk",
    frames: Annotated[int, typer.Option(help="How many to gather.")] = 100,
    seconds: Annotated[float, typer.Option(help="The time that they are spread over.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Learn the good product that a belt is running now, and offer the model as a candidate."""
    from beltgrade_trainer.commands import model_view, waiting
    from beltgrade_trainer.fleet import catalogue
    from beltgrade_trainer.labels import good_product

    with open_store(data) as store:
        with store.write() as db:
            learning_id = good_product.start(
                db, board, recipe, actor=shell_user(), preset=preset, frames=frames, seconds=seconds
            )
        model_id = waiting.wait_for_learning(store, data, learning_id)
        with store.read() as db:
            model_view.show_model(db, catalogue.get_model(db, model_id), as_json)


@app.command()
def add_model(data: DataFolder, recipe: str, file: Path) -> None:
    """Offer a model file as a candidate, and print its number."""
    from beltgrade_protocol.orders import MAX_MODEL_BYTES
    from beltgrade_trainer.labels import uploads
    from beltgrade_trainer.training import comparison

    with open_store(data) as store, file.open("rb") as opened:
        content = opened.read(MAX_MODEL_BYTES + 1)
        print(model_id := uploads.add_model(store, recipe, content, actor=shell_user()))
        comparison.compare_file(store, model_id)  # so that `show` has the scores at once


@app.command("models")
def list_models(data: DataFolder, recipe: str, as_json: AsJson = False) -> None:
    """List a recipe's models."""
    from beltgrade_trainer.rollout import overview

    with reading(data) as db:
        models = overview.recipe_overview(db, recipe, limit=None).models
    rows = (
        columns(model, "id as model", "state", "origin", "created_s")
        | {key: model.summary[key] for key in ("labelled", "unlabelled")}
        | {"cross_validated_error": model.summary["balanced_error"]}
        | {"good_lost": model.summary.get("good_lost")}
        for model in reversed(models)
    )
    print_rows(rows, as_json, "It has no model yet.")


@app.command()
def show(data: DataFolder, model: Model, as_json: AsJson = False) -> None:
    """Show a model's scores, and how its rollout stands."""
    from beltgrade_trainer.commands import model_view
    from beltgrade_trainer.fleet import catalogue

    with reading(data) as db:
        model_view.show_model(db, catalogue.named_model(db, model), as_json)


@app.command()
def download(
    data: DataFolder, model: Model, output: Annotated[Path, typer.Option("-o", "--output")]
) -> None:
    """Save a model as a file."""
    from beltgrade_trainer.fleet import catalogue

    with reading(data) as db:
        row = catalogue.named_model(db, model)
        write_atomically(output, catalogue.model_file(db, row.sha256))


@app.command()
def approve(
    data: DataFolder,
    model: Model,
    accept_rate_change: Annotated[
        bool, typer.Option("--accept-rate-change", help="It is meant to eject more, or less.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the rollout to its end.")] = False,
) -> None:
    """Roll a model out: in shadow, then on one belt, then on all."""
    from beltgrade_trainer.commands import model_view, waiting
    from beltgrade_trainer.fleet import catalogue
    from beltgrade_trainer.rollout import decisions

    with open_store(data) as store:
        with store.write() as db:
            row = catalogue.named_model(db, model)
            replaced = decisions.under_way(db, row.recipe)
            rollout_id = decisions.approve(
                db, row.id, actor=shell_user(), accept_rate_change=accept_rate_change
            )
            model_view.warn_about(db, row)
        if replaced and replaced.model_id != row.id:
            note(f"It takes the place of the candidate, model {replaced.model_id}.")
        if wait:
            waiting.wait_for_rollout(store, rollout_id)


@app.command()
def reject(data: DataFolder, model: Model) -> None:
    """Turn a candidate down."""
    from beltgrade_trainer.fleet import catalogue
    from beltgrade_trainer.rollout import decisions

    with writing(data) as db:
        decisions.reject(db, catalogue.named_model(db, model).id, actor=shell_user())


@app.command()
def rollback(data: DataFolder, recipe: str) -> None:
    """Stop a rollout, or else go back to the model before."""
    from beltgrade_trainer.commands import model_view
    from beltgrade_trainer.rollout import decisions

    with writing(data) as db:
        live = decisions.roll_back(db, recipe, actor=shell_user())
        model_view.note_in_force(db, recipe)
    print("No model is live." if live is None else f"Model {live} is live.")
