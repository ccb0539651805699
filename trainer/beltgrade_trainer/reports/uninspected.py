"""The stretches that boards reported as uninspected: listed, and summed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, case, func, select

from beltgrade_trainer.reports.contents import Reason
from beltgrade_trainer.reports.scope import Scope
from beltgrade_trainer.reports.verdict_gaps import Gap
from beltgrade_trainer.reports.wording import ENCODER
from beltgrade_trainer.store.schema import stretches

PIECES = func.coalesce(stretches.c.pieces, 1)
IS_MEASURED = stretches.c.length_mm.is_not(None)  # the others are times without verdicts
_AMOUNTS = ("stretches", "duration_s", "length_mm", "passed_mm")


def _share_inside(scope: Scope) -> ColumnElement[float]:
    """Of a stretch across a shift's edge, as if the belt kept one speed."""
    start, end = scope.clipped(stretches.c)
    whole_s = stretches.c.end_s - stretches.c.start_s
    # The first case only saves time, over a month of a fleet.
    return case(
        (scope.holds(stretches.c), 1.0), (end - start < whole_s, (end - start) / whole_s), else_=1.0
    )


def each_stretch(scope: Scope) -> Select[*tuple[Any, ...]]:
    share = _share_inside(scope)
    lengths = (
        (column * share).label(column.name) for column in stretches.c["length_mm", "passed_mm"]
    )
    return (
        select(*stretches.c["board", "lot", "reason"], *scope.clipped(stretches.c), *lengths)
        .add_columns(PIECES.label("pieces"))
        .where(*scope.covers(stretches.c), IS_MEASURED)
        .order_by(stretches.c.end_s, stretches.c.id)
    )


def sum_stretches(
    db: Connection, scope: Scope, names: Collection[str], gaps: Iterable[Gap]
) -> tuple[list[Reason], dict[str, float]]:
    """The stretches summed by reason, and by board the length that passed."""
    share, own = _share_inside(scope), stretches.c
    amounts = func.coalesce(own.duration_s, own.end_s - own.start_s), own.length_mm, own.passed_mm
    query = (
        select(own.board, own.reason, func.sum(PIECES))
        .add_columns(*(func.sum(amount * share) for amount in amounts))
        .where(*scope.covers(own), IS_MEASURED)
        .group_by(own.reason, own.board)
    )
    if scope.lot is None:  # naming these lets one index answer, for this window alone
        query = query.where(own.reason.in_(list(_reasons_known(db))), own.board.in_(names))
    unmeasured = ((one.board, one.reason, 1, one.end_s - one.start_s, 0, 0) for one in gaps)
    by_reason: dict[str, list[Sequence[Any]]] = defaultdict(list)
    by_board: dict[str, float] = defaultdict(float)
    for board, code, *amounts_of_row in chain(db.execute(query), unmeasured):
        by_reason[code].append(amounts_of_row)
        by_board[board] += amounts_of_row[-1]
    reasons = (
        Reason(
            reason=code,
            # Without its encoder, a board assumes the belt's top speed.
            passed_is_bound=code == ENCODER,
            **dict(zip(_AMOUNTS, map(sum, zip(*rows, strict=True)), strict=True)),
        )
        for code, rows in by_reason.items()
    )
    return sorted(reasons, key=lambda reason: -reason.duration_s), by_board


def _reasons_known(db: Connection) -> Iterator[str]:
    """Stepping along the index, where DISTINCT would read all of it."""
    least = select(func.min(stretches.c.reason))
    reason = db.scalar(least)
    while reason is not None:
        yield reason
        reason = db.scalar(least.where(stretches.c.reason > reason))
