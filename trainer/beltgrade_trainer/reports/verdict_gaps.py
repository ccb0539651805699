"""Times without verdicts: the stored gaps, and the present silence of a board."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import Connection, func, select

from beltgrade_protocol.intervals import difference, union
from beltgrade_trainer.fleet.control import is_online
from beltgrade_trainer.ingest.gaps import SHARED_NAME, Span
from beltgrade_trainer.reports.wording import BLIND, SILENT, UNRECORDED
from beltgrade_trainer.store.clock import TrainerClock, read_clock
from beltgrade_trainer.store.schema import boards, runs, stretches

Spans: TypeAlias = Mapping[str, Sequence[Span]]  # by board

BATCHING_S = 2.0  # verdicts this recent may not have left a board that is keeping up
BEHIND_S = 10.0  # a board whose records wait this long is not keeping up

# Naming the reasons lets an index answer.
_IS_GAP = stretches.c.reason.in_((*BLIND, *UNRECORDED, SHARED_NAME)) & stretches.c.length_mm.is_(
    None
)
_LAST_RUN_S = select(func.max(runs.c.end_s)).where(runs.c.board == boards.c.name)


class Gap(NamedTuple):
    board: str
    lot: str
    reason: str
    start_s: float
    end_s: float


class VerdictGaps:
    """The times without verdicts on some boards between two moments."""

    def __init__(self, db: Connection, wanted: Collection[Spans]) -> None:
        self._by_board: dict[str, list[tuple[str, str, float, float]]] = defaultdict(list)
        edges = [s for spans in wanted for own in spans.values() for span in own for s in span]
        if edges:
            names = {board for spans in wanted for board in spans}
            clock = read_clock(db)
            for board, lot, reason, start_s, end_s in _read(
                db, clock, names, min(edges), max(edges)
            ):
                skips = [skip for skip in clock.skips if start_s < skip[0] and skip[1] <= end_s]
                whole = [(start_s, end_s)]
                for from_s, to_s in difference(whole, skips) if skips else whole:
                    self._by_board[board].append((lot or "", reason, from_s, to_s))

    def within(self, spans: Spans, lot: str | None = None) -> list[Gap]:
        return [
            Gap(board, lot or begun_in, reason, max(start_s, from_s), min(end_s, to_s))
            for board, own in spans.items()
            for begun_in, reason, start_s, end_s in self._by_board.get(board, ())
            for from_s, to_s in own
            if start_s < to_s and end_s > from_s
        ]


def time_by_board(gaps: Iterable[Gap]) -> dict[str, float]:
    """Time that is in two gaps counts once."""
    by_board = defaultdict(list)
    for gap in gaps:
        by_board[gap.board].append((gap.start_s, gap.end_s))
    return {board: sum(b - a for a, b in union(own)) for board, own in by_board.items()}


def _read(
    db: Connection, clock: TrainerClock, names: set[str], from_s: float, to_s: float
) -> Iterator[Sequence[Any]]:
    """Rows of board, lot, reason, start and end."""
    now_s = clock.now_s
    gaps = select(*stretches.c["board", "lot", "reason", "start_s", "end_s"])
    gaps = gaps.where(stretches.c.board.in_(names))
    yield from db.execute(
        gaps.where(_IS_GAP, stretches.c.end_s > from_s, stretches.c.start_s < to_s)
    )

    backlog_s = func.coalesce(boards.c.health["backlog_s"].as_float(), 0).label("backlog_s")
    # Verdicts dated in the future, by a clock that was wrong, say nothing of the present.
    last_s = _LAST_RUN_S.where(runs.c.end_s < now_s + BATCHING_S).label("last_s")
    heard = select(*boards.c["name", "lot", "online", "seen_s"], last_s, backlog_s)
    for board in db.execute(heard.where(boards.c.name.in_(names), ~boards.c.retired)):
        if not is_online(board, clock) or board.backlog_s > BEHIND_S:
            heard_s = clock.steady_s(min(board.seen_s, now_s))
            sent_s = heard_s and clock.from_steady_s(heard_s - board.backlog_s - BATCHING_S)
            if 0 < (since_s := max(board.last_s or 0, sent_s)) < now_s:
                yield board.name, board.lot, SILENT, since_s, now_s
