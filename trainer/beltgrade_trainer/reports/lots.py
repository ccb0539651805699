"""When each lot was on each belt, and the list of the latest lots."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Select, func, select

from beltgrade_protocol.intervals import union
from beltgrade_trainer.ingest.gaps import NEGLIGIBLE_S, Span
from beltgrade_trainer.reports.contents import LotSummary
from beltgrade_trainer.reports.uninspected import IS_MEASURED, PIECES
from beltgrade_trainer.reports.verdict_gaps import VerdictGaps, time_by_board
from beltgrade_trainer.store.clock import trainer_time_s
from beltgrade_trainer.store.schema import lots, runs, stretches
from beltgrade_trainer.store.search import has_text
from beltgrade_trainer.store.totals import GRADED

_EXACT = ("command", "record")  # the sources that give the moment of a change
_own, _other = lots.c, lots.alias().c
_earlier = (
    select(_other.end_s)
    .where(_other.board == _own.board, _other.start_s < _own.start_s)
    .where(_own.source.not_in(_EXACT))
    .order_by(_other.start_s.desc())
    .limit(1)
)
_later = select(func.min(_other.start_s)).where(
    _other.board == _own.board, _other.start_s > _own.start_s
)
# A run may be dated a moment before the change that started it.
_command = select(func.min(_other.start_s)).where(
    _other.board == _own.board,
    _other.start_s.between(_own.start_s, _own.start_s + NEGLIGIBLE_S),
    _other.source.in_(_EXACT),
)
_WITH_NEIGHBOURS = select(
    *_own["lot", "board", "start_s", "end_s"],
    _later.scalar_subquery(),
    _command.where(_other.lot == _own.lot).scalar_subquery(),
    _earlier.scalar_subquery(),
    _earlier.where(_other.source == "verdicts").scalar_subquery(),  # a run outlasts a status in it
)


def lot_spans(db: Connection, names: Collection[str]) -> dict[str, dict[str, list[Span]]]:
    """By lot and board, when the lot may have been on the belt.

    If the moment of a change is not known, the time between two lots belongs to both.
    """
    found: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    now_s, rows = trainer_time_s(db), db.execute(_WITH_NEIGHBOURS.where(_own.lot.in_(names)))
    for lot, board, start_s, end_s, next_s, *earlier_s in rows:
        from_s = max(filter(None, earlier_s), default=start_s)
        found[lot][board].append((min(from_s, start_s), max(next_s or now_s, end_s)))
    return {lot: {board: union(own[board]) for board in own} for lot, own in found.items()}


def list_lots(db: Connection, search: str = "", limit: int = 50) -> list[LotSummary]:
    """The most recent lots whose names contain `search`, even those with no verdicts."""
    matching = select(_own.lot, _own.end_s).where(_own.lot != "", has_text(_own.lot, search))
    latest: dict[str, float] = {}
    # It reads only as far back as it must, however long the history.
    with db.execute(matching.order_by(_own.end_s.desc()).execution_options(yield_per=500)) as rows:
        for name, end_s in rows:
            latest.setdefault(name, end_s)
            if len(latest) == limit:
                break

    def by_lot(query: Select[*tuple[Any, ...]]) -> dict[str, dict[str, Any]]:
        lot = query.selected_columns.lot
        return {r.lot: r._asdict() for r in db.execute(query.where(lot.in_(latest)).group_by(lot))}

    times = func.min(runs.c.start_s).label("start_s"), func.max(runs.c.end_s).label("end_s")
    names = (*GRADED, "suppressed_mm", "unfamiliar", "unfamiliar_passed")
    totals = by_lot(select(runs.c.lot, *times, *(func.sum(runs.c[n]).label(n) for n in names)))
    sums = func.sum(PIECES).label("count"), func.sum(stretches.c.passed_mm).label("mm")
    uninspected = by_lot(select(stretches.c.lot, *sums).where(IS_MEASURED))
    spans = lot_spans(db, latest)
    all_gaps = VerdictGaps(db, spans.values())
    listed = []
    for name in sorted(latest, key=lambda name: (-latest[name], name)):
        own, gaps = uninspected.get(name, {}), all_gaps.within(spans[name])
        nothing = {"lot": name, "start_s": latest[name], "end_s": latest[name]}
        listed.append(
            LotSummary(
                **totals.get(name, nothing),
                belts=len(spans[name]),
                stretches=own.get("count", 0) + len(gaps),
                uninspected_passed_mm=own.get("mm", 0),
                no_verdicts_s=sum(time_by_board(gaps).values()),
            )
        )
    return listed
