"""Gathering frames from a belt that, by somebody's word, is running good product."""

import time

from sqlalchemy import Connection

from beltgrade.errors import BeltgradeError
from beltgrade_protocol.records import FrameRecord
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.fleet import control
from beltgrade_trainer.fleet.intent import Intent
from beltgrade_trainer.fleet.names import clean_name
from beltgrade_trainer.fleet.recipes import DEFAULT_PRESET, FEWEST_GOOD_ALONE, create_recipe
from beltgrade_trainer.labels import labelling
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.clock import read_clock
from beltgrade_trainer.store.lookup import Row, any_row, find, newest
from beltgrade_trainer.store.schema import boards, frames, learnings, recipes

GOOD = "good"
UNDER_WAY = ("switching", "gathering")
FEWEST_FRAMES, MOST_FRAMES = FEWEST_GOOD_ALONE, 100
DEFAULT_WINDOW_S, LONGEST_WINDOW_S = 60.0, 600.0


def start(
    db: Connection,
    board: str,
    recipe: str,
    *,
    actor: str,
    preset: str = DEFAULT_PRESET,
    frames: int = MOST_FRAMES,
    seconds: float = DEFAULT_WINDOW_S,
    intent: Intent | None = None,
) -> int:
    """Put the belt on the recipe, which is made with `preset` if it is new. Returns an id."""
    if not FEWEST_FRAMES <= frames <= MOST_FRAMES:
        raise BeltgradeError(f"gather from {FEWEST_FRAMES} to {MOST_FRAMES} frames, not {frames}")
    if not 1 <= seconds <= LONGEST_WINDOW_S:
        raise BeltgradeError(f"gather for 1 to {LONGEST_WINDOW_S:g} seconds, not {seconds:g}")
    recipe, belt = clean_name(recipe, "recipe"), find(db, boards, board)
    intent = intent or Intent()
    token = f"good-{sha256(intent.key.encode())[:12]}"
    if repeated := newest(db, learnings, learnings.c.board == board, learnings.c.token == token):
        return int(repeated.id)
    if not any_row(db, recipes.c.name == recipe):
        create_recipe(db, recipe, actor=actor, classes=[GOOD], preset=preset)
    known = find(db, recipes, recipe)
    if len(known.classes) != 1 or known.reject_classes:
        raise BeltgradeError(
            f"{recipe!r} is not a recipe of good product alone; choose a new name, or label frames"
        )
    same = (learnings.c.board == board) | (learnings.c.recipe == recipe)
    if busy := newest(db, learnings, same, learnings.c.state.in_(UNDER_WAY)):
        raise BeltgradeError(f"{busy.board} is gathering frames of {busy.recipe!r} already")
    if control.is_online(belt, read_clock(db)) and _stands_still(belt):
        raise BeltgradeError(f"{board} stands still; start it, with good product on it")
    insert = learnings.insert().values(
        recipe=recipe,
        board=board,
        actor=actor,
        state="switching",
        started_s=time.time(),
        wanted=frames,
        window_s=seconds,
        frame_ids=[],
        token=token,
        command_id=control.set_recipe(db, board, recipe, actor=actor, intent=intent),
    )
    detail = f"{frames} frames in {seconds:g} s"
    audit.record(db, actor, "learn good product", detail, board=board, recipe=recipe)
    return int(db.execute(insert.returning(learnings.c.id)).scalar_one())


def cancel(db: Connection, learning_id: int, *, actor: str) -> None:
    """For product that was not good after all: the frames gathered so far lose their label."""
    learning = find(db, learnings, learning_id)
    if learning.state not in UNDER_WAY:
        raise BeltgradeError("it has stopped gathering already; reject its model instead")
    labelling.write_labels(db, learning.frame_ids, None, actor=actor, source="belt")
    change(db, learning, state="cancelled", message=f"cancelled by {actor}", frame_ids=[])
    audit.record(db, actor, "cancel learning", board=learning.board, recipe=learning.recipe)


def take_frame(db: Connection, record: FrameRecord, frame_id: int) -> None:
    """Label a frame that has just been stored, if it is one of those that were asked for."""
    if record.bag is None:
        return
    asked = learnings.c.token == record.bag, learnings.c.board == record.board
    if not (learning := newest(db, learnings, *asked, learnings.c.state == "gathering")):
        return
    frame = find(db, frames, frame_id)
    # The same product again and again would make the model expect no variation at all.
    repeated = _stands_still(find(db, boards, record.board)) or any_row(
        db, frames.c.id.in_(learning.frame_ids), frames.c.sha256 == frame.sha256
    )
    if labelling.is_sample_of(db, learning, frame) and not repeated:
        good = find(db, recipes, learning.recipe).classes[0]
        labelling.write_labels(db, [frame_id], good, actor=learning.actor, source="belt")
        change(db, learning, frame_ids=[*learning.frame_ids, frame_id])


def change(db: Connection, learning: Row, **values: object) -> None:
    db.execute(learnings.update().where(learnings.c.id == learning.id).values(values))


def _stands_still(board: Row) -> bool:
    return (board.health or {}).get("speed_mm_s") == 0
