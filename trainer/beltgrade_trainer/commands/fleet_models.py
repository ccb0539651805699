"""`beltgrade fleet`: training, models and rollouts."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from beltgrade.errors import BeltgradeError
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

Model = Annotated[str, typer.Argument(help="Its number, or a recipe for that recipe's candidate.")]

TAKEN_UP_S = 2.0  # `serve` starts a waiting training well within this


@app.command()
def train(recipe: str, data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """Train a candidate, and show how it compares."""
    from beltgrade_trainer.catalogue import get_model
    from beltgrade_trainer.commands.model_view import show_model
    from beltgrade_trainer.locking import is_served
    from beltgrade_trainer.settings import read_settings
    from beltgrade_trainer.store.lookup import find
    from beltgrade_trainer.store.schema import trainings
    from beltgrade_trainer.training.queue import request_training
    from beltgrade_trainer.training.scheduler import Train

    with open_store(data) as store:
        with store.write() as db:
            training = find(db, trainings, request_training(db, recipe, actor=shell_user()))
        patience_s = time.monotonic() + (TAKEN_UP_S if is_served(data) else 0)
        while training.state in ("waiting", "running"):
            if training.state == "waiting" and time.monotonic() >= patience_s:
                from beltgrade_trainer.training.jobs import Jobs

                Jobs(store, read_settings(data).training)(Train(recipe, training.id))
            time.sleep(0.1)
            with store.read() as db:
                training = find(db, trainings, training.id)
        if training.state == "failed":
            raise BeltgradeError(plain(training.message))
        print(plain(training.message), file=sys.stderr)
        with store.read() as db:
            show_model(db, get_model(db, training.model_id), as_json)


@app.command()
def add_model(recipe: str, file: Path, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Offer a model file as a candidate, and print its number."""
    from beltgrade_edge.link.orders import MAX_MODEL_BYTES
    from beltgrade_trainer import uploads
    from beltgrade_trainer.training.comparison import compare_file

    with open_store(data) as store, file.open("rb") as opened:
        content = opened.read(MAX_MODEL_BYTES + 1)
        print(model_id := uploads.add_model(store, recipe, content, actor=shell_user()))
        compare_file(store, model_id)  # so that `show` and `approve` have the scores at once


@app.command("models")
def list_models(recipe: str, data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List a recipe's models."""
    from beltgrade_trainer.commands import listings

    with reading(data) as db:
        print_rows(listings.of_models(db, recipe), as_json, "It has no model yet.")


@app.command()
def show(model: Model, data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """Show a model's scores, and how its rollout stands."""
    from beltgrade_trainer.catalogue import named_model
    from beltgrade_trainer.commands.model_view import show_model

    with reading(data) as db:
        show_model(db, named_model(db, model), as_json)


@app.command()
def download(
    model: Model,
    output: Annotated[Path, typer.Option("-o", "--output")],
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Save a model as a file."""
    from beltgrade.files import write_atomically
    from beltgrade_trainer.catalogue import model_data, named_model

    with reading(data) as db:
        write_atomically(output, model_data(db, named_model(db, model).id))


@app.command()
def approve(
    model: Model,
    accept_rate_change: Annotated[
        bool, typer.Option("--accept-rate-change", help="It is meant to eject more, or less.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the rollout to its end.")] = False,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Roll a model out: in shadow, then on one belt, then on all."""
    from beltgrade_trainer.catalogue import named_model
    from beltgrade_trainer.commands.model_view import warn_about
    from beltgrade_trainer.rollout import decisions
    from beltgrade_trainer.store.lookup import find
    from beltgrade_trainer.store.schema import rollouts

    with open_store(data) as store:
        with store.write() as db:
            row = named_model(db, model)
            rival = decisions.under_way(db, row.recipe)
            rollout_id = decisions.approve(
                db, row.id, actor=shell_user(), accept_rate_change=accept_rate_change
            )
        warn_about(row)
        if rival and rival.model_id != row.id:
            print(f"It takes the place of the candidate, model {rival.model_id}.", file=sys.stderr)
        said = None
        while wait:
            with store.read() as db:
                rollout = find(db, rollouts, rollout_id)
            if rollout.stage in ("rolled back", "cancelled"):
                raise BeltgradeError(
                    plain(f"model {row.id} was {rollout.stage}. {rollout.message}")
                )
            if rollout.message != said:
                print(plain(said := rollout.message), file=sys.stderr)
            wait = rollout.stage != "done"
            time.sleep(0.1)


@app.command()
def reject(model: Model, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Turn a candidate down."""
    from beltgrade_trainer.catalogue import named_model
    from beltgrade_trainer.rollout import decisions

    with writing(data) as db:
        decisions.reject(db, named_model(db, model).id, actor=shell_user())


@app.command()
def rollback(recipe: str, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Stop a rollout, or else go back to the model before."""
    from beltgrade_trainer.rollout import decisions

    with writing(data) as db:
        live = decisions.roll_back(db, recipe, actor=shell_user())
    print("No model is live." if live is None else f"Model {live} is live.")
