"""Boards that have had deployments since the backup that the store was restored from.

Such a board knows better than the store which model should run, so it is never simply sent back.
`since_s` is when this trainer started: whoever approved a model after that knew of the restore.
"""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, select

from beltgrade_trainer.fleet.alarms import Kind, clear_alarm, raise_alarm
from beltgrade_trainer.rollout import decisions
from beltgrade_trainer.store.lookup import Row, any_row, find
from beltgrade_trainer.store.schema import boards, deployments, models, recipes, rollouts


def is_ahead(board: Row) -> bool:
    return bool(board.counter_seen > board.counter_sent)


def abandoned_rollouts(
    db: Connection, fleet: Sequence[Row], since_s: float
) -> Iterator[tuple[Row, str]]:
    """Each rollout that a board has gone back from, and why. Undo each before taking the next."""
    for board in filter(is_ahead, fleet):
        held = _held_models(db, board)
        reason = f"The store was restored, and {board.name} has gone on without it since."
        for recipe, sent in _latest_sent(db, board).items():
            if sent.state in ("refused", "rolled_back"):
                continue  # the store knows already why the board does not run it
            digest, rollout = held.get(recipe), decisions.under_way(db, recipe)
            if rollout and (rollout.approved_s or since_s) < since_s:
                candidate = find(db, models, rollout.model_id).sha256
                if candidate != digest and candidate in (sent.model, sent.shadow):
                    yield rollout, reason
            if _has_state(db, recipe, sent.model, "live"):
                while _has_state(db, recipe, digest, "retired") and (
                    rollout := decisions.that_made_live(db, find(db, recipes, recipe))
                ):
                    if rollout.approved_s >= since_s or _has_state(db, recipe, digest, "live"):
                        break
                    yield rollout, reason


def keeps_its_model(db: Connection, board: Row, wanted: str | None, since_s: float) -> bool:
    """Whether to leave a board as it is, with an alarm, until a person has chosen its model."""
    if not is_ahead(board) or _held_models(db, board).get(board.recipe) == wanted:
        return False
    chosen_since = (
        rollouts.c.recipe == board.recipe,
        rollouts.c.approved_s >= since_s,
        rollouts.c.model_id.in_(select(models.c.id).where(models.c.sha256 == (wanted or ""))),
    )
    if any_row(db, *chosen_since):
        return False
    message = f"{board.name} has changed its model since the store's backup, and keeps it."
    raise_alarm(db, Kind.AHEAD_OF_STORE, message, board=board.name)
    return True


def caught_up(db: Connection, board: Row) -> None:
    if is_ahead(board):
        clear_alarm(db, Kind.AHEAD_OF_STORE, board=board.name)


def _held_models(db: Connection, board: Row) -> dict[str, str]:
    held: dict[str, str] | None = find(db, boards, board.name).status.get("models")
    return {board.recipe: board.model} if held is None else held


def _latest_sent(db: Connection, board: Row) -> dict[str, Row]:
    """By recipe. A board that does not list its models is judged on the running recipe alone."""
    sent = select(*deployments.c["recipe", "model", "shadow", "state"]).filter_by(board=board.name)
    if find(db, boards, board.name).status.get("models") is None:
        sent = sent.filter_by(recipe=board.recipe)
    return {row.recipe: row for row in db.execute(sent.order_by(deployments.c.counter))}


def _has_state(db: Connection, recipe: str, digest: str | None, state: str) -> bool:
    same = models.c.recipe == recipe, models.c.sha256 == (digest or "")
    return any_row(db, *same, models.c.state == state)
