"""Noting when and why rejects were not ejected, which a run's totals do not say."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam

from beltgrade_protocol.records import VerdictRecord
from beltgrade_trainer.store.database import larger, smaller
from beltgrade_trainer.store.schema import suppressions
from beltgrade_trainer.store.totals import REJECTS, counted

TOGETHER_S = 60.0  # rejects this close together make one line of a report

_row = suppressions.c
_NEAR = (
    suppressions.select()
    .with_only_columns(_row.id)
    .where(_row.run_id == bindparam("run"), _row.reason == bindparam("why"))
    .where(
        _row.end_s >= bindparam("from_s") - TOGETHER_S,
        _row.start_s <= bindparam("to_s") + TOGETHER_S,
    )
    .limit(1)
    .correlate(None)
)
_EXTEND = (
    suppressions.update()
    .where(_row.id == _NEAR.scalar_subquery())
    .values(
        start_s=smaller(_row.start_s, bindparam("from_s")),
        end_s=larger(_row.end_s, bindparam("to_s")),
        rejects=_row.rejects + bindparam("more"),
        length_mm=_row.length_mm + bindparam("more_mm"),
    )
)


def add(db: Connection, batches: Sequence[VerdictRecord], run_id: int, epoch_s: float) -> None:
    """Take new batches of one run, in any order."""
    for batch in batches:
        for outcome in batch.outcomes:
            if not (outcome.count and REJECTS["suppressed"].includes(outcome)):
                continue
            reason = outcome.suppressed_by or "unknown"
            start_s, end_s = epoch_s + batch.start_s, epoch_s + batch.at_s
            where = {"run": run_id, "why": reason, "from_s": start_s, "to_s": end_s}
            more = {"more": counted(outcome), "more_mm": outcome.length_mm}
            if not db.execute(_EXTEND, where | more).rowcount:
                db.execute(
                    suppressions.insert().values(
                        board=batch.board,
                        run_id=run_id,
                        lot=batch.settings.lot or "",
                        reason=reason,
                        start_s=start_s,
                        end_s=end_s,
                        rejects=counted(outcome),
                        length_mm=outcome.length_mm,
                    )
                )
