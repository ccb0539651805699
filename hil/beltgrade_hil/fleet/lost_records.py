"""Counting the records that the boards made and the trainer's store does not hold."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import func, select

from beltgrade_hil.fleet.belts import FleetBelt
from beltgrade_trainer.ingest.ledger import missing_records
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import losses, received, runs
from beltgrade_trainer.store.totals import OUTCOMES


def _records_absent(store: Store, belts: Sequence[FleetBelt]) -> int:
    with store.read() as db:
        missing = sum(missing_records(db).values())
        for belt in belts:
            # A hole shows only once something after it has arrived, so look at the end too.
            mark = belt.boot_marker
            own = (received.c.board == belt.name, received.c.boot == mark.boot)
            last = db.scalar(select(func.max(received.c.last)).where(*own))
            missing += (mark.seq or 0) - (-1 if last is None else last)
    return missing


def records_given_up(store: Store) -> Counter[str]:
    """By kind: what a spool has said that it dropped, and what the trainer refused."""
    with store.read() as db:
        by_kind = select(losses.c.kind, func.sum(losses.c.records)).group_by(losses.c.kind)
        return Counter({kind: int(count) for kind, count in db.execute(by_kind)})


def records_lost(store: Store, belts: Sequence[FleetBelt]) -> int:
    """For boards that have stopped: records that they made and the store does not hold."""
    return max(_records_absent(store, belts), records_given_up(store).total())


def records_missing(store: Store, belts: Sequence[FleetBelt]) -> int:
    """Those of the lost that no loss record or refusal explains."""
    return records_lost(store, belts) - records_given_up(store).total()


def verdicts_counted(store: Store) -> int:
    """Those in the totals that reports are made from."""
    with store.read() as db:
        return sum(map(sum, db.execute(select(*runs.c[tuple(OUTCOMES)]))))
