"""`beltgrade fleet`: training, models and rollouts."""

from pathlib import Path
from typing import Annotated

import typer

from beltgrade.io.files import write_atomically
from beltgrade_trainer.commands import lazy
from beltgrade_trainer.commands.options import DataFolder, open_store, reading, shell_user, writing
from beltgrade_trainer.commands.output import AsJson, note, print_rows

app = typer.Typer()

Model = Annotated[str, typer.Argument(help="Its number, or a recipe for that recipe's candidate.")]


@app.command()
def train(data: DataFolder, recipe: str, as_json: AsJson = False) -> None:
    """Train a candidate, and show how it compares."""
    with open_store(data) as store:
        with store.write() as db:
            training_id = lazy.queue.request_training(db, recipe, actor=shell_user())
        model_id = lazy.waiting.wait_for_training(store, data, training_id)
        with store.read() as db:
            lazy.model_view.show_model(db, lazy.catalogue.get_model(db, model_id), as_json)


@app.command()
def add_model(data: DataFolder, recipe: str, file: Path) -> None:
    """Offer a model file as a candidate, and print its number."""
    from beltgrade_protocol.orders import MAX_MODEL_BYTES

    with open_store(data) as store, file.open("rb") as opened:
        content = opened.read(MAX_MODEL_BYTES + 1)
        print(model_id := lazy.uploads.add_model(store, recipe, content, actor=shell_user()))
        lazy.comparison.compare_file(store, model_id)  # so that `show` has the scores at once


@app.command("models")
def list_models(data: DataFolder, recipe: str, as_json: AsJson = False) -> None:
    """List a recipe's models."""
    with reading(data) as db:
        print_rows(lazy.listings.of_models(db, recipe), as_json, "It has no model yet.")


@app.command()
def show(data: DataFolder, model: Model, as_json: AsJson = False) -> None:
    """Show a model's scores, and how its rollout stands."""
    with reading(data) as db:
        lazy.model_view.show_model(db, lazy.catalogue.named_model(db, model), as_json)


@app.command()
def download(
    data: DataFolder, model: Model, output: Annotated[Path, typer.Option("-o", "--output")]
) -> None:
    """Save a model as a file."""
    with reading(data) as db:
        row = lazy.catalogue.named_model(db, model)
        write_atomically(output, lazy.catalogue.model_file(db, row.sha256))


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
    with open_store(data) as store:
        with store.write() as db:
            row = lazy.catalogue.named_model(db, model)
            rival = lazy.decisions.under_way(db, row.recipe)
            rollout_id = lazy.decisions.approve(
                db, row.id, actor=shell_user(), accept_rate_change=accept_rate_change
            )
        lazy.model_view.warn_about(row)
        if rival and rival.model_id != row.id:
            note(f"It takes the place of the candidate, model {rival.model_id}.")
        if wait:
            lazy.waiting.wait_for_rollout(store, rollout_id)


@app.command()
def reject(data: DataFolder, model: Model) -> None:
    """Turn a candidate down."""
    with writing(data) as db:
        lazy.decisions.reject(db, lazy.catalogue.named_model(db, model).id, actor=shell_user())


@app.command()
def rollback(data: DataFolder, recipe: str) -> None:
    """Stop a rollout, or else go back to the model before."""
    with writing(data) as db:
        live = lazy.decisions.roll_back(db, recipe, actor=shell_user())
    print("No model is live." if live is None else f"Model {live} is live.")
