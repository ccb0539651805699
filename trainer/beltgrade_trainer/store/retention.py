"""Keeping the store bounded. Labels, labelled frames, bags, models and the audit log all stay."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, Table, bindparam, exists, select

from beltgrade_trainer.settings import Retention
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import DAY_S, HOUR_S, MINUTE_S, RECENT_S, frames, vectors

RECENT_KEPT_S = 15 * MINUTE_S
ROWS_AT_ONCE = 2000  # a transaction this small never holds up ingest for long
FRAMES_AT_ONCE = 100


def prune(store: Store, retention: Retention, now_s: float) -> Iterator[int]:
    """Delete a little at a time, yielding each count, so that the caller can pause or stop."""
    with store.read() as db:
        expired = list(_expired(db, retention, now_s))
        recipes = db.scalars(select(frames.c.recipe).distinct()).all()
    for table, condition in expired:
        while deleted := _delete_some(store, table, condition):
            yield deleted
    for recipe in recipes:
        while deleted := _delete_some_frames(store, recipe, retention.unlabelled_frames):
            yield deleted


def _expired(
    db: Connection, retention: Retention, now_s: float
) -> Iterator[tuple[Table, ColumnElement[bool]]]:
    history_s = now_s - retention.history_days * DAY_S
    yield schema.records, schema.records.c.stored_s < now_s - retention.verdict_hours * HOUR_S
    tallies = schema.tallies
    for span_s, before_s in (
        (RECENT_S, now_s - RECENT_KEPT_S),
        (MINUTE_S, now_s - retention.minute_days * DAY_S),
        (HOUR_S, history_s),
    ):
        # Naming the boards lets the primary key be used.
        any_board = tallies.c.board.in_(select(schema.boards.c.name))
        is_old = tallies.c.start_s < int(before_s) - span_s
        yield tallies, (tallies.c.span_s == span_s) & any_board & is_old
    for ended in (
        schema.runs.c.end_s,
        schema.stretches.c.end_s,
        schema.losses.c.end_s,
        schema.alarms.c.cleared_s,
    ):
        yield ended.table, ended < history_s
    commands, deployments = schema.commands, schema.deployments
    has_bag = exists().where(schema.bags.c.command_id == commands.c.id)
    yield commands, (commands.c.created_s < history_s) & ~has_bag
    replaced = exists().where(
        schema.boards.c.name == deployments.c.board,
        schema.boards.c.counter_sent > deployments.c.counter,
    )
    yield deployments, (deployments.c.created_s < history_s) & replaced
    for recipe in db.scalars(select(vectors.c.recipe).distinct()).all():
        newest = (
            select(vectors.c.id).where(vectors.c.recipe == recipe).order_by(vectors.c.id.desc())
        )
        if (cut := db.scalar(newest.offset(retention.vectors).limit(1))) is not None:
            yield vectors, (vectors.c.recipe == recipe) & (vectors.c.id <= cut)


def _delete_some(store: Store, table: Table, condition: ColumnElement[bool]) -> int:
    # The search happens outside the write lock. What has expired cannot become wanted again.
    with store.read() as db:
        some = db.execute(select(*table.primary_key).where(condition).limit(ROWS_AT_ONCE))
        keys = [row._asdict() for row in some]
    if keys:
        by_key = table.delete().where(*(key == bindparam(key.name) for key in table.primary_key))
        with store.write() as db:
            db.execute(by_key, keys)
    return len(keys)


def _delete_some_frames(store: Store, recipe: str, keep: int) -> int:
    spare = select(frames.c.id).where(
        frames.c.recipe == recipe, frames.c.label.is_(None), ~frames.c.kept
    )
    with store.write() as db:
        ids = db.scalars(
            spare.order_by(frames.c.id.desc()).offset(keep).limit(FRAMES_AT_ONCE)
        ).all()
        for key in (schema.images.c.frame_id, schema.descriptions.c.frame_id, frames.c.id):
            db.execute(key.table.delete().where(key.in_(ids)))
    return len(ids)
