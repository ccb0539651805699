"""Putting belt that no frame showed under the lot and arming that the board had confirmed.

A board of release 0.2.0 changes the settings on its verdicts only with the next frame. While its
camera is silent, its status is the only word of a change.
"""

from collections.abc import Iterator
from itertools import pairwise

from sqlalchemy import Connection, select

from beltgrade_protocol.records import Stretch, VerdictRecord
from beltgrade_trainer.ingest.gaps import NEGLIGIBLE_S
from beltgrade_trainer.store.schema import lots, runs


def with_confirmed_settings(
    db: Connection, batch: VerdictRecord, epoch_s: float
) -> Iterator[VerdictRecord]:
    """The batch, cut at each change that it missed. Each such change starts a run of its own."""
    changes = []
    if batch.uninspected and all(one.judgement == "uninspected" for one in batch.outcomes):
        own_run = select(runs.c.start_s).filter_by(
            board=batch.board, boot=batch.boot, number=batch.run
        )
        run_start_s = db.scalar(own_run) or epoch_s + batch.start_s
        since = select(*lots.c["id", "start_s", "lot", "armed"]).where(
            lots.c.board == batch.board,
            lots.c.start_s.between(run_start_s, epoch_s + batch.at_s - NEGLIGIBLE_S),
            lots.c.boot == batch.boot,
        )
        changes = list(db.execute(since.order_by(lots.c.start_s)))
    versions, edges_s = [batch], [batch.start_s]
    for change in changes:
        settings = batch.settings.model_copy(
            update={"lot": change.lot or None, "armed": change.armed}
        )
        if settings != versions[-1].settings:
            # A board numbers its own runs from 0 upwards.
            run = batch.run if settings == batch.settings else -change.id
            versions.append(batch.model_copy(update={"settings": settings, "run": run}))
            edges_s.append(max(batch.start_s, change.start_s - epoch_s))
    if edges_s[-1] == batch.start_s:
        yield versions[-1]
        return
    for version, (from_s, to_s) in zip(versions, pairwise([*edges_s, batch.at_s]), strict=True):
        if from_s < to_s:
            yield _part(version, from_s, to_s)


def _part(batch: VerdictRecord, from_s: float, to_s: float) -> VerdictRecord:
    """As if the belt kept one speed. The parts' counts add up to the whole's."""
    low, high = ((s - batch.start_s) / (batch.at_s - batch.start_s) for s in (from_s, to_s))
    outcomes = [
        one.model_copy(
            update={
                "count": round(one.count * high) - round(one.count * low),
                "length_mm": one.length_mm * (high - low),
            }
        )
        for one in batch.outcomes
    ]
    each, count = batch.verdicts, len(batch.verdicts.lane)
    own = slice(round(count * low), round(count * high))
    places = {"start_mm": each.start_mm[own], "length_mm": each.length_mm[own]}
    return batch.model_copy(
        update={
            "start_s": from_s,
            "at_s": to_s,
            "outcomes": outcomes,
            "uninspected": [_part_of_stretch(one, low, high) for one in batch.uninspected],
            "verdicts": each.model_copy(update=places),
        }
    )


def _part_of_stretch(whole: Stretch, low: float, high: float) -> Stretch:
    duration_s, length_mm = whole.end_s - whole.start_s, whole.end_mm - whole.start_mm
    return Stretch(
        reason=whole.reason,
        start_s=whole.start_s + low * duration_s,
        end_s=whole.start_s + high * duration_s,
        start_mm=whole.start_mm + low * length_mm,
        end_mm=whole.start_mm + high * length_mm,
    )
