"""Times without verdicts, and which lots they may have touched.

No verdict says what lot such a time belongs to. So a lot is taken to be on a belt from the last
sign of the lot before it to the first sign of the next. A sign is a verdict, or a change of lot
that the board confirmed. Between two lots with no such change, the time belongs to both.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from sqlalchemy import Connection, Select, func, select, union_all

from beltgrade_protocol.intervals import union
from beltgrade_trainer.fleet.control import is_online
from beltgrade_trainer.ingest.gaps import Span, lot_running
from beltgrade_trainer.reports.contents import UninspectedBelt
from beltgrade_trainer.reports.wording import BLIND, ENCODER, SILENT, UNRECORDED
from beltgrade_trainer.store.schema import alarms, audit, boards, commands, runs, stretches

Spans: TypeAlias = Mapping[str, Sequence[Span]]  # by board

NOTICING_S = 2.0  # the encoder has been silent for up to this long when its fault is raised
BATCHING_S = 2.0  # verdicts this recent may not have left a board that is keeping up
BEHIND_S = 10.0  # a board whose records wait this long is not keeping up

IS_GAP = stretches.c.reason.in_(sorted({*BLIND, *UNRECORDED} - {ENCODER, SILENT}))

_LAST_RUN_S = select(func.max(runs.c.end_s)).where(runs.c.board == boards.c.name).label("last_s")
_is_lot = commands.c.action == "lot"
_its_state = (
    select(commands.c.state)
    .where(_is_lot, commands.c.board == audit.c.board, commands.c.created_s <= audit.c.at_s)
    .order_by(commands.c.created_s.desc())
    .limit(1)
)
# The audit log finds a lot by name, and the command that it logged says whether the board obeyed.
LOT_STARTS = select(audit.c.detail.label("lot"), audit.c.board, audit.c.at_s).where(
    audit.c.action == "lot", audit.c.detail != "none", _its_state.scalar_subquery() == "done"
)


def tenures(db: Connection, lots: Collection[str]) -> dict[str, dict[str, list[Span]]]:
    """For each lot that is known, and each of its boards, when it may have been on the belt."""
    found: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    now_s = time.time()
    for lot, board, start_s, end_s, *neighbours in db.execute(_signs(lots)):
        before, after = (
            [s for s in side if s is not None] for side in (neighbours[:2], neighbours[2:])
        )
        from_s, to_s = max(before, default=start_s), min(after, default=now_s)
        found[lot][board].append((min(from_s, start_s), max(to_s, end_s)))
    # A lot that was set on the board itself may have no other sign than the board's status.
    showing = select(boards.c.lot, boards.c.name, func.coalesce(_LAST_RUN_S, boards.c.seen_s))
    for lot, board, last_s in db.execute(showing.where(boards.c.lot.in_(lots), ~boards.c.retired)):
        if all(to_s < now_s for _, to_s in found[lot][board]):
            found[lot][board].append((last_s or now_s, now_s))
    return {
        lot: {board: union(spans) for board, spans in by_board.items()}
        for lot, by_board in found.items()
    }


def _signs(lots: Collection[str]) -> Select[*tuple[Any, ...]]:
    """Each sign of these lots, with the times of the run and the change before it and after it."""
    sign = union_all(
        select(*runs.c["lot", "board", "start_s", "end_s"]).where(runs.c.lot.in_(lots)),
        LOT_STARTS.add_columns(audit.c.at_s.label("end_s")).where(audit.c.detail.in_(lots)),
    ).subquery()
    run = select(runs.c.start_s).where(runs.c.board == sign.c.board)
    change = select().where(_is_lot, commands.c.board == sign.c.board, commands.c.state == "done")
    at_s = commands.c.created_s
    neighbours = (
        run.with_only_columns(func.max(runs.c.end_s)).where(runs.c.end_s < sign.c.end_s),
        change.add_columns(func.max(at_s)).where(at_s <= sign.c.start_s),
        run.where(runs.c.end_s > sign.c.end_s, runs.c.start_s > sign.c.start_s)
        .order_by(runs.c.end_s)
        .limit(1),
        change.add_columns(func.min(at_s)).where(at_s > sign.c.start_s),
    )
    return select(sign, *(query.scalar_subquery() for query in neighbours))


class VerdictGaps:
    """The times without verdicts on some boards between two moments."""

    def __init__(self, db: Connection, wanted: Collection[Spans]) -> None:
        self._by_board: dict[str, list[tuple[str, str, float, float]]] = defaultdict(list)
        edges = [s for spans in wanted for own in spans.values() for span in own for s in span]
        if edges:
            names = {board for spans in wanted for board in spans}
            for board, lot, reason, start_s, end_s in _read(db, names, min(edges), max(edges)):
                self._by_board[board].append((lot or "", reason, start_s, end_s))

    def within(self, spans: Spans, lot: str | None = None) -> list[UninspectedBelt]:
        return [
            UninspectedBelt(
                board=board,
                lot=lot or begun_in,
                start_s=max(start_s, from_s),
                end_s=min(end_s, to_s),
                length_mm=None,
                reason=reason,
            )
            for board, own in spans.items()
            for begun_in, reason, start_s, end_s in self._by_board.get(board, ())
            for from_s, to_s in own
            if start_s < to_s and end_s > from_s
        ]


def time_by_board(blanks: Iterable[UninspectedBelt]) -> dict[str, float]:
    """An encoder's fault stays open while its board is off, but counts once."""
    by_board = defaultdict(list)
    for blank in blanks:
        by_board[blank.board].append((blank.start_s, blank.end_s))
    return {board: sum(b - a for a, b in union(own)) for board, own in by_board.items()}


def _read(db: Connection, names: set[str], from_s: float, to_s: float) -> Iterator[Sequence[Any]]:
    """Rows of board, lot, reason, start and end. Some may be of other boards."""
    now_s = time.time()
    gaps = select(*stretches.c["board", "lot", "reason", "start_s", "end_s"])
    gaps = gaps.where(stretches.c.board.in_(names))
    yield from db.execute(
        gaps.where(IS_GAP, stretches.c.end_s > from_s, stretches.c.start_s < to_s)
    )

    # A dead encoder measures no belt. Unless its board reckons some, the fault is the only trace.
    start_s, end_s = alarms.c.raised_s - NOTICING_S, func.coalesce(alarms.c.cleared_s, now_s)
    lot = lot_running(alarms.c.board, alarms.c.raised_s).scalar_subquery()
    faults = select(alarms.c.board, lot, alarms.c.kind, start_s, end_s)
    reckoned = select(stretches.c.id).where(
        stretches.c.reason == ENCODER,
        stretches.c.board == alarms.c.board,
        stretches.c.end_s > alarms.c.raised_s,
        stretches.c.start_s < end_s,
    )
    faults = faults.where(alarms.c.kind == ENCODER, ~reckoned.exists())
    yield from db.execute(faults.where(end_s > from_s, start_s < to_s))

    backlog_s = func.coalesce(boards.c.health["backlog_s"].as_float(), 0).label("backlog_s")
    heard = select(*boards.c["name", "lot", "online", "seen_s"], _LAST_RUN_S, backlog_s)
    for board in db.execute(heard.where(boards.c.name.in_(names), ~boards.c.retired)):
        if not is_online(board) or board.backlog_s > BEHIND_S:
            sent_s = board.seen_s and board.seen_s - board.backlog_s - BATCHING_S
            if 0 < (since_s := max(board.last_s or 0, sent_s)) < now_s:
                yield board.name, board.lot, SILENT, since_s, now_s
