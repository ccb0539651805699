"""The runs that lie across an edge of a report's window, whose own totals are too large for it."""

from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, func, select

from beltgrade_protocol.intervals import merge
from beltgrade_trainer.reports.scope import Scope
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import HOUR_S, runs, tallies
from beltgrade_trainer.store.totals import TOTALS

# By the run's id: a row of its board and its totals inside the window, or no row.
CutRuns: TypeAlias = dict[int, list[Row]]


def cut_runs(db: Connection, scope: Scope) -> CutRuns:
    """What lies inside is summed from each run's tallies. A lot has no such runs."""
    cut = select(*runs.c["id", "board", "start_s", "end_s"])
    found = db.execute(cut.where(*scope.covers(runs.c), ~scope.holds(runs.c))).all()
    parts: CutRuns = {run.id: [] for run in found}
    # Most runs are short, so the tallies between the two edges need not be read.
    for from_s, to_s, near in merge(found, lambda run: (run.start_s, run.end_s), HOUR_S):
        first_s, last_s = (from_s // HOUR_S) * HOUR_S, (to_s // HOUR_S + 1) * HOUR_S
        part = Scope(None, None, max(first_s, scope.start_s), min(last_s, scope.end_s))
        query = (
            select(tallies.c.run_id, tallies.c.board, *summed_totals(tallies.c))
            .where(*part.tallied(tallies.c, list({run.board for run in near})))
            .where(tallies.c.run_id.in_([run.id for run in near]))
            .group_by(tallies.c.board, tallies.c.run_id)
        )
        for row in db.execute(query):
            parts[row.run_id].append(row)
    return parts


def summed_totals(columns: Any) -> list[ColumnElement[Any]]:
    return [func.sum(columns[name]).label(name) for name in TOTALS]
