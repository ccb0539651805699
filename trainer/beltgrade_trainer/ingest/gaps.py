"""Times from which a board has no verdicts, so that no report passes over them in silence.

A board explains most of them itself: a restart, or a spool that was full. The rest are `MISSING`:
records still on their way, lost with a damaged spool, or acknowledged by a store that was then
restored from a backup. Such a stretch opens when verdicts leave a time uncovered, and shrinks as
records arrive. A belt that merely stood still leaves none, since its records have no hole.
"""

from typing import TypeAlias

from sqlalchemy import ColumnElement, Connection, Double, Text, bindparam, func, select

from beltgrade_protocol.intervals import difference, union
from beltgrade_protocol.records import Record, VerdictRecord
from beltgrade_trainer.store.schema import DAY_S, runs, stretches

Span: TypeAlias = tuple[float, float]

LOST, MISSING, SHARED_NAME = "records_lost", "records_missing", "shared_name"
NEGLIGIBLE_S = 0.3  # under half a batch, and over the jitter between two batches' times
REACH_S = 60.0  # a record that fills a hole may have a time a little after the hole's end

_board = bindparam("board", type_=Text)
# Runs far in the future were dated by a clock that was wrong.
_own_runs = select(runs.c.start_s).where(
    runs.c.board == _board, runs.c.end_s < bindparam("now_s", type_=Double) + DAY_S
)
_is_near = (stretches.c.board == _board) & (stretches.c.end_s > bindparam("low_s"))
_is_missing = _is_near & (stretches.c.reason == MISSING)
_KNOWN = select(
    _own_runs.order_by(runs.c.end_s).limit(1).scalar_subquery().label("start_s"),
    _own_runs.with_only_columns(func.max(runs.c.end_s)).scalar_subquery().label("end_s"),
    select(stretches.c.id).where(_is_missing).exists().label("has_missing"),
)
_TAKE_OUT = stretches.delete().where(_is_missing).returning(*stretches.c["start_s", "end_s"])
_OTHER_GAPS = select(*stretches.c["start_s", "end_s"]).where(_is_near, stretches.c.run_id.is_(None))


class GapFinder:
    """One board's new records in one transaction. Make it before they are stored."""

    def __init__(self, db: Connection, board: str, earliest_s: float, now_s: float) -> None:
        self._db, self._board = db, board
        self._low_s = earliest_s - REACH_S
        known = db.execute(_KNOWN, {"board": board, "low_s": self._low_s, "now_s": now_s}).one()
        self._known: list[Span] = [] if known.end_s is None else [(known.start_s, known.end_s)]
        self._may_have_missing = bool(known.has_missing)
        self._batches: list[Span] = []
        self.complete: list[Span] = []  # times from which the store has every record

    def add(self, record: Record, epoch_s: float) -> None:
        if isinstance(record, VerdictRecord):
            self._batches.append((epoch_s + record.start_s, epoch_s + record.at_s))
        if (at_s := epoch_s + record.at_s) < self._low_s:  # as from an earlier boot
            self._low_s, self._may_have_missing = at_s - REACH_S, True

    def update_gaps(self) -> None:
        """Call it once the records are stored."""
        covered = union([*self._known, *self._batches])
        whole = [(covered[0][0], covered[-1][1])] if covered else []
        opened = difference(whole, covered, NEGLIGIBLE_S)
        if opened or self._may_have_missing:
            low_s = min([self._low_s, *(start_s for start_s, _ in opened)])
            _update_missing(self._db, self._board, low_s, opened, [*self._batches, *self.complete])


def add_gap(db: Connection, board: str, start_s: float, end_s: float, reason: str) -> None:
    """Account for a time from which there will be no verdicts, for a known reason."""
    start_s = min(start_s, end_s)
    # Records are often lost one after another, and each need not be a line of a report.
    follows_on = stretches.update().where(
        stretches.c.board == board,
        stretches.c.reason == LOST,
        stretches.c.end_s.between(start_s - NEGLIGIBLE_S, min(end_s, start_s + NEGLIGIBLE_S)),
    )
    if not (reason == LOST and db.execute(follows_on.values(end_s=end_s)).rowcount):
        _insert(db, board, (start_s, end_s), reason)
    _update_missing(db, board, start_s, [], [])


def add_shared_name(db: Connection, board: str, start_s: float, end_s: float) -> None:
    """Note a time in which two boards used one name."""
    if not db.execute(
        stretches.update().where(shared_since(board, start_s)).values(end_s=end_s)
    ).rowcount:
        _insert(db, board, (start_s, end_s), SHARED_NAME)


def shared_since(board: str, since_s: float) -> ColumnElement[bool]:
    own = stretches.c
    return (own.reason == SHARED_NAME) & (own.board == board) & (own.end_s >= since_s)


def give_up_on(db: Connection, board: str, now_s: float) -> None:
    """Keep the time since a board's last verdict in reports, when it is no longer waited for."""
    last_s = db.execute(_KNOWN, {"board": board, "low_s": now_s, "now_s": now_s}).one().end_s
    if last_s is not None:
        _update_missing(db, board, last_s, [(last_s, now_s)], [])


def _update_missing(
    db: Connection, board: str, low_s: float, opened: list[Span], explained: list[Span]
) -> None:
    """Bring the missing stretches that end after `low_s` up to date."""
    old = db.execute(_TAKE_OUT, {"board": board, "low_s": low_s})
    if spans := union([*opened, *((start_s, end_s) for start_s, end_s in old)]):
        others = db.execute(_OTHER_GAPS, {"board": board, "low_s": spans[0][0]})
        for span in difference(spans, [*explained, *((a, b) for a, b in others)], NEGLIGIBLE_S):
            _insert(db, board, span, MISSING)


def _insert(db: Connection, board: str, span: Span, reason: str) -> None:
    """A gap goes under the lot that was running when it began."""
    start_s, end_s = span
    begun = select(runs.c.lot).where(runs.c.board == board, runs.c.start_s <= start_s)
    lot = db.scalar(begun.order_by(runs.c.end_s.desc()).limit(1))
    db.execute(
        stretches.insert().values(
            board=board, lot=lot or "", start_s=start_s, end_s=end_s, reason=reason
        )
    )
