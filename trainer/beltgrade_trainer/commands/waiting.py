"""Following what `serve` does with a command, a training or a rollout, until it ends."""

import time
from pathlib import Path

from sqlalchemy import Table

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.commands.options import shell_user
from beltgrade_trainer.commands.output import note, plain
from beltgrade_trainer.fleet.control import LONGEST_SWITCH_S, is_online
from beltgrade_trainer.labels import good_product
from beltgrade_trainer.rollout.decisions import UNDER_WAY
from beltgrade_trainer.runtime.locking import is_served
from beltgrade_trainer.settings import read_settings
from beltgrade_trainer.store.clock import read_clock
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import boards, commands, learnings, rollouts, trainings

POLL_S = 0.05
TAKEN_UP_S = 2.0  # `serve` starts a waiting training well within this


def wait_for_answer(store: Store, command_id: int) -> str | None:
    """Returns what went wrong."""
    while (command := _fetch(store, commands, command_id)).state == "waiting":
        with store.read() as db:
            board, clock = find(db, boards, command.board), read_clock(db)
        is_loading = command.action == "recipe" and is_online(board, clock)
        life_s = LONGEST_SWITCH_S if is_loading else command.message["life_s"]
        if clock.since_s(command.created_s) > 2 * life_s:
            return "no answer; check that `beltgrade serve` is running"
        time.sleep(POLL_S)
    return None if command.state == "done" else plain(command.reason or command.state)


def wait_for_training(store: Store, folder: Path, training_id: int) -> int:
    """Returns the model's id. If `serve` does not take the training up, it is done here."""
    deadline_s = time.monotonic() + (TAKEN_UP_S if is_served(folder) else 0)
    while (training := _fetch(store, trainings, training_id)).state in ("waiting", "running"):
        if training.state == "waiting" and time.monotonic() >= deadline_s:
            from beltgrade_trainer.training.jobs import Jobs
            from beltgrade_trainer.training.queue import Train

            Jobs(store, read_settings(folder).training)(Train(training.recipe, training_id))
        time.sleep(POLL_S)
    if training.state == "failed":
        raise BeltgradeError(plain(training.message))
    note(training.message)
    return int(training.model_id)


def wait_for_learning(store: Store, folder: Path, learning_id: int) -> int:
    """Returns the model's id. Ctrl-C while frames are gathered takes their label away."""
    printed = None
    try:
        while (learning := _fetch(store, learnings, learning_id)).state in good_product.UNDER_WAY:
            if not is_served(folder):
                raise BeltgradeError("`beltgrade serve` has stopped; it carries on when it is back")
            tens = len(learning.frame_ids) // 10 * 10
            text = f"Gathering good product: {tens} of {learning.wanted} frames"
            if learning.state == "switching":
                text = f"Putting {learning.board} on {learning.recipe}"
            if text != printed:
                note(printed := text)
            time.sleep(POLL_S)
    except KeyboardInterrupt:
        with store.write() as db:
            good_product.cancel(db, learning_id, actor=shell_user())
        raise
    if learning.training_id is None:
        raise BeltgradeError(plain(learning.message))
    note(f"Training on {len(learning.frame_ids)} frames")
    return wait_for_training(store, folder, learning.training_id)


def wait_for_rollout(store: Store, rollout_id: int) -> None:
    printed = None
    while (rollout := _fetch(store, rollouts, rollout_id)).stage in (*UNDER_WAY, "done"):
        if rollout.message != printed:
            note(printed := rollout.message)
        if rollout.stage == "done":
            return
        time.sleep(POLL_S)
    raise BeltgradeError(plain(f"model {rollout.model_id} was {rollout.stage}. {rollout.message}"))


def _fetch(store: Store, table: Table, key: str | int) -> Row:
    with store.read() as db:
        return find(db, table, key)
