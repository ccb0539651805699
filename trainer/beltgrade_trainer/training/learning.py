"""Taking "this belt is running good product" from the belt's switch to a trained candidate."""

from typing import Literal

from pydantic import Field
from sqlalchemy import Connection

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet import control
from beltgrade_trainer.labels.good_product import FEWEST_FRAMES, UNDER_WAY, change
from beltgrade_trainer.store.clock import read_clock
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row, any_row, find, newest
from beltgrade_trainer.store.schema import commands, learnings, models, trainings
from beltgrade_trainer.training.queue import request_training

LAST_FRAME_S = 15.0  # for the command to reach the board, and its last frame to come back


class Learning(Answer):
    id: int
    recipe: str
    board: str
    state: Literal["switching", "gathering", "training", "done", "failed", "cancelled"]
    message: str
    started_s: float
    gathered: int
    wanted: int
    model_id: int | None = Field(description="The candidate, once it is done.")
    good_lost: float | None = Field(description="The share of good product that it should eject.")


def get_learning(db: Connection, learning_id: int) -> Learning:
    row = find(db, learnings, learning_id)
    state, message, model = row.state, row.message, None
    if row.training_id is not None:
        training = find(db, trainings, row.training_id)
        state = training.state if training.finished_s else "training"
        message, model = training.message, training.model_id and find(db, models, training.model_id)
    return Learning.of(
        row,
        state=state,
        message=message,
        gathered=len(row.frame_ids),
        model_id=model and model.id,
        good_lost=model and model.summary.get("good_lost"),
    )


def latest_learning(db: Connection, recipe: str) -> Learning | None:
    row = newest(db, learnings, learnings.c.recipe == recipe)
    return get_learning(db, row.id) if row else None


def advance_learnings(store: Store) -> None:
    under_way = learnings.c.state.in_(UNDER_WAY)
    with store.read() as db:
        if not any_row(db, under_way):
            return
    with store.write() as db:
        for learning in db.execute(learnings.select().where(under_way)).all():
            try:
                _advance(db, learning)
            except BeltgradeError as error:
                change(db, learning, state="failed", message=str(error))


def _advance(db: Connection, learning: Row) -> None:
    command, board = find(db, commands, learning.command_id), learning.board
    gathered = len(learning.frame_ids)
    # Frames show that the board obeyed, even if its answer was lost.
    if command.state in ("refused", "expired") and not gathered:
        raise BeltgradeError(f"{board} did not obey: {command.reason}")
    if learning.state == "switching":
        if command.state == "done":
            command_id = control.order_frames(
                db, board, learning.token, learning.wanted, learning.window_s, actor=learning.actor
            )
            change(db, learning, state="gathering", command_id=command_id)
        return
    is_over = read_clock(db).since_s(command.created_s) > learning.window_s + LAST_FRAME_S
    if gathered < learning.wanted and not is_over:
        return
    if gathered < FEWEST_FRAMES:
        raise BeltgradeError(
            f"{board} sent {gathered} frames of product, and {FEWEST_FRAMES} are needed; check "
            "that the belt runs, with product in view and no alarm about the picture"
        )
    training_id = request_training(db, learning.recipe, actor=learning.actor, cause="good product")
    change(db, learning, state="gathered", training_id=training_id)
