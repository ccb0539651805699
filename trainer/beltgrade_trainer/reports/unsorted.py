"""What a report's runs say beyond their totals: belt that ran unsorted, or unlike the model."""

from collections import defaultdict

from sqlalchemy import Connection, func, select

from beltgrade_protocol.intervals import difference, union
from beltgrade_trainer.ingest.gaps import Span
from beltgrade_trainer.reports.scope import Scope
from beltgrade_trainer.store.schema import alarms, runs


def unarmed_time_s(db: Connection, scope: Scope) -> dict[str, dict[str, float]]:
    """By "disarmed" or "dry_run", and then by board."""
    start_s, end_s = scope.clipped(runs.c)
    query = select(runs.c.dry_run, runs.c.board, func.sum(end_s - start_s))
    query = query.where(*scope.covers(runs.c), ~runs.c.armed | runs.c.dry_run)
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for dry_run, board, seconds in db.execute(query.group_by(runs.c.dry_run, runs.c.board)):
        found["dry_run" if dry_run else "disarmed"][board] = seconds
    return found


def unfamiliar_time_s(db: Connection, scope: Scope) -> dict[str, float]:
    """By board. Release 0.2.0 passed unfamiliar product, and only its alarm tells of that."""
    of_old_board = (*scope.covers(runs.c), ~runs.c.counts_unfamiliar)
    raised = select(*alarms.c["board", "raised_s", "cleared_s"]).where(
        alarms.c.kind == "unfamiliar",
        alarms.c.raised_s < scope.end_s,
        func.coalesce(alarms.c.cleared_s, scope.end_s) > scope.start_s,
    )
    in_alarm: dict[str, list[Span]] = defaultdict(list)
    for board, raised_s, cleared_s in db.execute(raised):
        in_alarm[board].append((raised_s, cleared_s or scope.end_s))
    old_runs = select(runs.c.board, *scope.clipped(runs.c)).where(*of_old_board)
    running: dict[str, list[Span]] = defaultdict(list)
    for board, start_s, end_s in db.execute(old_runs.where(runs.c.board.in_(in_alarm))):
        running[board].append((start_s, end_s))
    found = {}
    for board, spans in running.items():
        ran = union(spans)
        if both := difference(ran, difference(ran, in_alarm[board])):
            found[board] = sum(end_s - start_s for start_s, end_s in both)
    return found
