"""`beltgrade fleet`: training, models and rollouts."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from sqlalchemy import Connection, select

from beltgrade.errors import BeltgradeError
from beltgrade.files import write_atomically
from beltgrade_edge.link.orders import MAX_MODEL_BYTES
from beltgrade_trainer import catalogue, uploads
from beltgrade_trainer.commands.options import (
    DEFAULT_FOLDER,
    DataFolder,
    open_store,
    reading,
    shell_user,
    writing,
)
from beltgrade_trainer.commands.output import AsJson, plain, print_columns, print_rows
from beltgrade_trainer.rollout import decisions
from beltgrade_trainer.settings import read_settings
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import models, recipes, rollouts, trainings
from beltgrade_trainer.training.queue import request_training
from beltgrade_trainer.training.scheduler import Train

app = typer.Typer()

TAKEN_UP_S = 2.0  # `serve` starts a waiting training well within this


@app.command()
def train(recipe: str, data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """Train a candidate from the recipe's labels, and show how it compares."""
    with open_store(data) as store:
        with store.write() as db:
            training_id = request_training(db, recipe, actor=shell_user())
        patience_s = time.monotonic() + TAKEN_UP_S
        while (training := _latest(store, training_id)).state in ("waiting", "running"):
            if training.state == "waiting" and time.monotonic() > patience_s:
                from beltgrade_trainer.training.jobs import Jobs

                Jobs(store, read_settings(data).training)(Train(recipe, training_id))
            time.sleep(0.1)
        if training.state == "failed":
            raise BeltgradeError(plain(training.message))
        print(plain(training.message), file=sys.stderr)
        with store.read() as db:
            _show(db, training.model_id, as_json)


@app.command()
def add_model(recipe: str, file: Path, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Offer a model file as a recipe's candidate, and print its number."""
    with open_store(data) as store, file.open("rb") as opened:
        print(
            uploads.add_model(store, recipe, opened.read(MAX_MODEL_BYTES + 1), actor=shell_user())
        )


@app.command("models")
def list_models(recipe: str, data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List a recipe's models."""
    with reading(data) as db:
        find(db, recipes, recipe)
        rows = [
            {
                "model": model.id,
                "state": model.state,
                "origin": model.origin,
                "created_s": model.created_s,
                "labelled": model.summary["labelled"],
                "unlabelled": model.summary["unlabelled"],
                "cross_validated_error": model.summary["balanced_error"],
            }
            for model in db.execute(models.select().where(models.c.recipe == recipe).order_by("id"))
        ]
    print_rows(rows, as_json, "It has no model yet.")


@app.command()
def show(model: int, data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """Show a model against the one that was live, and how its rollout stands."""
    with reading(data) as db:
        _show(db, model, as_json)


@app.command()
def download(
    model: int,
    output: Annotated[Path, typer.Option("-o", "--output")],
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Save a model as a file."""
    with reading(data) as db:
        write_atomically(output, catalogue.model_data(db, model))


@app.command()
def approve(
    model: int,
    accept_rate_change: Annotated[
        bool, typer.Option("--accept-rate-change", help="It is meant to eject more, or less.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the rollout to its end.")] = False,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Roll a model out: in shadow, then on one belt, then on all."""
    with open_store(data) as store:
        with store.write() as db:
            rollout_id = decisions.approve(
                db, model, actor=shell_user(), accept_rate_change=accept_rate_change
            )
        said = None
        while wait:
            with store.read() as db:
                rollout = find(db, rollouts, rollout_id)
            if rollout.stage in ("rolled back", "cancelled"):
                raise BeltgradeError(f"model {model} was {rollout.stage}. {plain(rollout.message)}")
            if rollout.message != said:
                print(plain(said := rollout.message), file=sys.stderr)
            wait = rollout.stage != "done"
            time.sleep(0.1)


@app.command()
def reject(model: int, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Turn a candidate down."""
    with writing(data) as db:
        decisions.reject(db, model, actor=shell_user())


@app.command()
def rollback(recipe: str, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Stop a recipe's rollout, or else go back to its model before the live one."""
    with writing(data) as db:
        live = decisions.roll_back(db, recipe, actor=shell_user())
    print("No model is live." if live is None else f"Model {live} is live.")


def _latest(store: Store, training_id: int) -> Row:
    with store.read() as db:
        return find(db, trainings, training_id)


def _show(db: Connection, model_id: int, as_json: bool) -> None:
    model = catalogue.get_model(db, model_id)
    progress = select(*rollouts.c["stage", "message", "approved_by", "evidence"]).where(
        rollouts.c.model_id == model_id
    )
    rollout = db.execute(progress.order_by(rollouts.c.id.desc()).limit(1)).first()
    if as_json:
        facts = {key: getattr(model, key) for key in ("recipe", "state", "sha256", "comparison")}
        facts |= {"rollout": rollout and rollout._asdict()}
        print_rows([{"model": model.id} | facts | model.summary], True, "")
        return
    summary, comparison = model.summary, model.comparison
    print(plain(f"Model {model.id} of {model.recipe}: {model.state}"))
    print(plain(f"Ejects: {', '.join(summary['reject_classes']) or 'nothing'}"))
    print(plain(f"Trained on {summary['labelled']} labels. {summary['note']}"))
    if comparison:
        print(f"\n{plain(comparison['note'])}")
        for name in ("candidate", "live"):
            if scores := comparison[name]:
                low, high = scores["interval"]
                print(
                    f"\n{name.capitalize()}: balanced error {scores['balanced_error']:.1%} "
                    f"(95%: {low:.1%} to {high:.1%})"
                )
                truths = zip(comparison["classes"], scores["confusion"], strict=True)
                header = ["  truth \\ answer", *comparison["classes"]]
                print_columns([header, *([f"  {true}", *map(str, row)] for true, row in truths)])
    if rollout:
        print(f"\nRollout: {rollout.stage}; {plain(rollout.message)}")
        for stage, seen in rollout.evidence.items():
            print(
                f"  {stage}: of {seen['frames']} frames it rejected {seen['candidate_rejects']}, "
                f"and the live model {seen['live_rejects']}"
            )
