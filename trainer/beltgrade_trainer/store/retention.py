"""Keeping the store bounded. Labels, labelled frames, bags, models and the audit log all stay."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Table, bindparam, exists, select

from beltgrade_trainer.settings import Retention
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import (
    DAY_S,
    HOUR_S,
    MINUTE_S,
    RECENT_S,
    alarms,
    frames,
    reject_pictures,
    rejects,
    stretches,
    suppressions,
    vectors,
)

RECENT_KEPT_S = 15 * MINUTE_S
ROWS_AT_ONCE = 2000  # a transaction this small never holds up ingest for long
FRAMES_AT_ONCE = 100
ALARMS_KEPT = 20_000  # for each board, since a loose wire can raise one every few seconds


def prune(store: Store, retention: Retention, now_s: float) -> Iterator[int]:
    """Delete a little at a time, yielding each count, so that the caller can pause or stop."""
    with store.read() as db:
        expired = list(_expired(db, retention, now_s))
        recipes = db.scalars(select(frames.c.recipe).distinct()).all()
        boards = db.scalars(select(schema.boards.c.name)).all()
    for table, condition in expired:
        while deleted := delete_some(store, table, condition):
            yield deleted
    for board in boards:
        yield from _merge_stretches(store, board, retention.stretches)
    for recipe in recipes:
        while deleted := _delete_some_frames(store, recipe, retention.unlabelled_frames):
            yield deleted


def _expired(
    db: Connection, retention: Retention, now_s: float
) -> Iterator[tuple[Table, ColumnElement[bool]]]:
    history_s = now_s - retention.history_days * DAY_S
    refused = schema.refused_records
    yield refused, refused.c.stored_s < now_s - retention.verdict_hours * HOUR_S
    for table in (schema.tallies, schema.reject_reasons, schema.measurements):
        for span_s, before_s in (
            (RECENT_S, now_s - RECENT_KEPT_S),
            (MINUTE_S, now_s - retention.minute_days * DAY_S),
            (HOUR_S, history_s),
            (DAY_S, history_s),
        ):
            # Naming the boards lets the primary key be used.
            any_board = table.c.board.in_(select(schema.boards.c.name))
            is_old = table.c.start_s < int(before_s) - span_s
            yield table, (table.c.span_s == span_s) & any_board & is_old
    lots, later = schema.lots, schema.lots.alias()
    has_ended = exists().where(later.c.board == lots.c.board, later.c.start_s > lots.c.start_s)
    yield lots, (lots.c.end_s < history_s) & has_ended
    for ended in (schema.runs.c.end_s, schema.losses.c.end_s, alarms.c.cleared_s):
        yield ended.table, ended < history_s
    for table in (stretches, suppressions):  # without these, a run that is kept would look clear
        has_run = exists().where(schema.runs.c.id == table.c.run_id)
        yield table, (table.c.end_s < history_s) & ~has_run
    commands, deployments = schema.commands, schema.deployments
    has_bag = exists().where(schema.bags.c.command_id == commands.c.id)
    yield commands, (commands.c.created_s < history_s) & ~has_bag
    replaced = exists().where(
        schema.boards.c.name == deployments.c.board,
        schema.boards.c.counter_sent > deployments.c.counter,
    )
    yield deployments, (deployments.c.created_s < history_s) & replaced
    for recipe in db.scalars(select(vectors.c.recipe).distinct()).all():
        own = vectors.c.recipe == recipe
        if (cut := _newest_beyond(db, vectors.c.id, own, retention.vectors)) is not None:
            yield vectors, own & (vectors.c.id <= cut)
    pictures = reject_pictures.c
    for recipe, reason in db.execute(select(pictures.recipe, pictures.reason).distinct()).all():
        own = (pictures.recipe == recipe) & (pictures.reason == reason)
        if (cut := _newest_beyond(db, pictures.id, own, retention.reject_pictures)) is not None:
            old = own & (pictures.id <= cut)
            yield rejects, rejects.c.picture_id.in_(select(pictures.id).where(old))
            yield reject_pictures, old
    for board in db.scalars(select(schema.boards.c.name)).all():
        own = alarms.c.board == board
        if (cut := _newest_beyond(db, alarms.c.raised_s, own, ALARMS_KEPT)) is not None:
            yield alarms, own & (alarms.c.raised_s <= cut) & alarms.c.cleared_s.is_not(None)


def _newest_beyond(db: Connection, age: Column[Any], own: ColumnElement[bool], keep: int) -> Any:
    """The `age` of the newest row that is not among the `keep` newest, if there are so many."""
    return db.scalar(select(age).where(own).order_by(age.desc()).offset(keep).limit(1))


def _merge_stretches(store: Store, board: str, keep: int) -> Iterator[int]:
    """A board that drops every other frame reports millions a day. Their totals must stay."""
    own, end_s = stretches.c.board == board, stretches.c.end_s
    single = own & stretches.c.start_mm.is_not(None)
    with store.read() as db:
        cut_s = _newest_beyond(db, end_s, single, keep)
    while cut_s is not None:
        oldest = select(stretches.c.id).where(single, end_s <= cut_s).order_by(end_s)
        take_out = stretches.delete().returning(stretches)
        with store.write() as db:
            old = db.execute(take_out.where(stretches.c.id.in_(oldest.limit(ROWS_AT_ONCE)))).all()
            if not old:
                return
            hours = [one.end_s // HOUR_S for one in old]
            same_hours = end_s.between(min(hours) * HOUR_S, (max(hours) + 1) * HOUR_S)
            merged = db.execute(take_out.where(own, same_hours, stretches.c.pieces.is_not(None)))
            groups: dict[tuple[int, str, float], list[Row]] = defaultdict(list)
            for one in (*old, *merged):
                groups[one.run_id, one.reason, one.end_s // HOUR_S].append(one)
            db.execute(stretches.insert(), [_as_one(group) for group in groups.values()])
        yield len(old)


def _as_one(group: Sequence[Row]) -> dict[str, Any]:
    return {name: getattr(group[0], name) for name in ("board", "run_id", "lot", "reason")} | {
        "start_s": min(one.start_s for one in group),
        "end_s": max(one.end_s for one in group),
        "length_mm": sum(one.length_mm for one in group),
        "passed_mm": sum(one.passed_mm for one in group),
        "pieces": sum(one.pieces or 1 for one in group),
        "duration_s": sum(
            one.duration_s if one.pieces else one.end_s - one.start_s for one in group
        ),
    }


def delete_some(store: Store, table: Table, condition: ColumnElement[bool]) -> int:
    # The search happens outside the write lock. What has expired cannot become wanted again.
    with store.read() as db:
        most = FRAMES_AT_ONCE if table in schema.HEAVY else ROWS_AT_ONCE
        some = db.execute(select(*table.primary_key).where(condition).limit(most))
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
        delete_frames(db, ids)
    return len(ids)


def delete_frames(db: Connection, ids: Sequence[int]) -> None:
    parts = (schema.images, schema.descriptions, schema.objects)
    for key in (*(table.c.frame_id for table in parts), frames.c.id):
        db.execute(key.table.delete().where(key.in_(ids)))
