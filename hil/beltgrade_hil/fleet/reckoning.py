"""Checking the trainer's store against what the boards had to say."""

from collections.abc import Sequence

from sqlalchemy import func, select

from beltgrade_hil.fleet.belts import FleetBelt
from beltgrade_trainer.ingest.ledger import missing_records
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import OUTCOMES, losses, received, runs


def records_lost(store: Store, belts: Sequence[FleetBelt]) -> int:
    """For boards that have stopped: records that they made and the store does not hold."""
    with store.read() as db:
        missing = sum(missing_records(db).values())
        for belt in belts:
            # A hole shows only once something after it has arrived, so look at the end too.
            mark = belt.bookmark
            own = (received.c.board == belt.name, received.c.boot == mark.boot)
            last = db.scalar(select(func.max(received.c.last)).where(*own))
            missing += (mark.seq or 0) - (-1 if last is None else last)
        reported = db.scalar(select(func.sum(losses.c.records))) or 0
    return max(missing, int(reported))


def verdicts_counted(store: Store) -> int:
    """Those in the totals that reports are made from."""
    with store.read() as db:
        return sum(map(sum, db.execute(select(*runs.c[OUTCOMES]))))
