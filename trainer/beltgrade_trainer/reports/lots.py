"""The latest lots, each with enough to tell whether its report needs reading."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, Select, func, select

from beltgrade_trainer.reports.contents import Lot
from beltgrade_trainer.reports.uninspected import PASSED_MM, PIECES
from beltgrade_trainer.reports.verdict_gaps import (
    IS_GAP,
    LOT_STARTS,
    VerdictGaps,
    tenures,
    time_by_board,
)
from beltgrade_trainer.store.schema import audit, runs, stretches

COUNTS = ("passed", "ejected", "suppressed")


def list_lots(db: Connection, search: str = "", limit: int = 50) -> list[Lot]:
    """The most recent lots whose names contain `search`, even those with no verdicts."""
    sorted_ = select(runs.c.lot, runs.c.end_s).where(
        runs.c.lot != "", runs.c.lot.icontains(search, autoescape=True)
    )
    latest = _first_seen(db, sorted_.order_by(runs.c.end_s.desc()), limit)
    since_s = min(latest.values()) if len(latest) == limit else 0
    started = LOT_STARTS.with_only_columns(*audit.c["detail", "at_s"]).where(
        audit.c.at_s > since_s, audit.c.detail.icontains(search, autoescape=True)
    )
    latest = _first_seen(db, started.order_by(audit.c.at_s.desc()), limit) | latest
    names = sorted(latest, key=lambda name: (-latest[name], name))[:limit]

    times = func.min(runs.c.start_s).label("start_s"), func.max(runs.c.end_s).label("end_s")
    sums = (func.sum(runs.c[name]).label(name) for name in COUNTS)
    totals = _by_lot(db, select(runs.c.lot, *times, *sums), names)
    passed_mm = func.sum(PASSED_MM)
    measured = select(stretches.c.lot, func.sum(PIECES).label("count"), passed_mm.label("mm"))
    unseen = _by_lot(db, measured.where(~IS_GAP), names)
    on_belts = tenures(db, names)
    blanks = VerdictGaps(db, on_belts.values())
    lots = []
    for name in names:
        own, blank = unseen.get(name, {}), blanks.within(on_belts[name])
        nothing = {"lot": name, "start_s": latest[name], "end_s": latest[name]}
        lots.append(
            Lot(
                **totals.get(name, nothing),
                belts=len(on_belts[name]),
                stretches=own.get("count", 0) + len(blank),
                uninspected_passed_mm=own.get("mm") or 0,
                no_verdicts_s=sum(time_by_board(blank).values()),
            )
        )
    return lots


def _first_seen(db: Connection, query: Select[*tuple[Any, ...]], limit: int) -> dict[str, float]:
    """Reads only as far back as it must, however long the history."""
    found: dict[str, float] = {}
    with db.execute(query.execution_options(yield_per=500)) as rows:
        for lot, at_s in rows:
            found.setdefault(lot, at_s)
            if len(found) == limit:
                break
    return found


def _by_lot(
    db: Connection, query: Select[*tuple[Any, ...]], names: Iterable[str]
) -> dict[str, dict[str, Any]]:
    lot = query.selected_columns.lot
    return {row.lot: row._asdict() for row in db.execute(query.where(lot.in_(names)).group_by(lot))}
