"""Storing a board's records, each kind in its own table."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection, select

from beltgrade_protocol.records import (
    AlarmRecord,
    BootRecord,
    CalibrationRecord,
    FrameRecord,
    LossRecord,
    LotRecord,
    Record,
    RejectRecord,
    RolloutRecord,
    VectorRecord,
    VerdictRecord,
)
from beltgrade_protocol.topics import Topic
from beltgrade_protocol.wire import Payload, Seconds, Token
from beltgrade_trainer.fleet.alarms import Kind, clear_alarm, raise_alarm
from beltgrade_trainer.ingest import ledger
from beltgrade_trainer.ingest.clock_sync import ClockSync, Epoch
from beltgrade_trainer.ingest.gaps import LOST, GapFinder, add_gap
from beltgrade_trainer.ingest.presence import add_lot, store_alarm_history
from beltgrade_trainer.ingest.verdicts import Rollup
from beltgrade_trainer.labels import gallery, good_product, labelling
from beltgrade_trainer.store.database import upsert
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import (
    HOUR_S,
    calibrations,
    deployments,
    losses,
    refused_records,
    vectors,
)

USUAL_BATCH_S = 1.0


class _Times(Payload):
    """All that is needed of a refused verdict batch to show the gap that it leaves."""

    clock: Token
    start_s: Seconds
    at_s: Seconds


class RecordWriter:
    """Writes the records of one transaction. Call `flush` before it commits."""

    def __init__(self, db: Connection, clocks: ClockSync) -> None:
        self._db = db
        self._clocks = clocks
        self._now_s = clocks.trainer.now_s
        self._rollup = Rollup(db)
        self._gap_finders: dict[str, GapFinder] = {}
        self._vectors: list[dict[str, Any]] = []
        self._refused: list[tuple[str, bytes]] = []

    def add(self, board: str, boot: str, arrived: Sequence[tuple[Record, bytes]]) -> int:
        """Store those of one boot's records that are new, and count them."""
        by_seq = {record.seq: (record, payload) for record, payload in arrived}
        seqs = ledger.IncomingSeqs(self._db, board, boot, by_seq)
        batches: dict[Epoch, list[VerdictRecord]] = defaultdict(list)
        others, times_s = [], {}
        for record, payload in map(by_seq.__getitem__, seqs.new):
            epoch = self._epoch(board, record.clock, record.at_s, record.wall_s)
            at_s = epoch.epoch_s + record.at_s
            if board not in self._gap_finders:
                self._gap_finders[board] = GapFinder(self._db, board, at_s, self._now_s)
            self._gap_finders[board].add(record, epoch.epoch_s)
            if isinstance(record, VerdictRecord | BootRecord):
                times_s[record.seq] = at_s
            if isinstance(record, VerdictRecord):
                batches[epoch].append(record)
            else:
                others.append((record, payload, at_s))
        complete = seqs.enter(times_s)
        if seqs.new:
            self._gap_finders[board].complete += complete
        for epoch, members in batches.items():
            self._rollup.add(members, epoch)
        for record, payload, at_s in others:
            self._add_other(record, payload, at_s)
        return len(seqs.new)

    def refuse(self, topic: Topic, boot: str, seq: int, payload: bytes, reason: str) -> None:
        """Keep a bad record aside, so that its board can stop sending it."""
        board = topic.board
        seqs = ledger.IncomingSeqs(self._db, board, boot, [seq])
        seqs.enter({})
        if seqs.new:
            kept = zlib.compress(payload[: VerdictRecord.max_bytes], 1)
            row = {"board": board, "boot": boot, "seq": seq, "stored_s": self._now_s}
            self._db.execute(refused_records.insert().values(payload=kept, **row))
            self._count_refusal(board, reason)
            if topic.kind == VerdictRecord.kind:
                self._refused.append((board, payload))

    def flush(self) -> None:
        self._rollup.flush()
        if self._vectors:
            self._db.execute(vectors.insert(), self._vectors)
        # Only now are the runs stored that say which lot a gap is in.
        for board, payload in self._refused:
            add_gap(self._db, board, *self._span_of_refused(board, payload), LOST)
        for finder in self._gap_finders.values():
            finder.update_gaps()

    def _count_refusal(self, board: str, reason: str) -> None:
        """One row an hour, since a board that sends one bad record often sends nothing else."""
        own, hour_s = {"board": board, "kind": "refused"}, self._now_s // HOUR_S * HOUR_S
        latest = {"reason": reason, "end_s": self._now_s}
        this_hour = losses.update().filter_by(**own).where(losses.c.end_s >= hour_s)
        if not self._db.execute(this_hour.values(records=losses.c.records + 1, **latest)).rowcount:
            self._db.execute(losses.insert().values(records=1, **own, **latest))

    def _span_of_refused(self, board: str, payload: bytes) -> tuple[float, float]:
        with suppress(ValidationError):
            times = _Times.model_validate_json(payload)
            if epoch := self._clocks.find(self._db, board, times.clock, times.at_s):
                start_s, end_s = epoch.epoch_s + times.start_s, epoch.epoch_s + times.at_s
                if start_s <= end_s <= self._now_s + USUAL_BATCH_S:
                    return start_s, end_s
        return self._now_s - USUAL_BATCH_S, self._now_s

    def _epoch(self, board: str, clock: str, at_s: float, wall_s: float) -> Epoch:
        return self._clocks.epoch(self._db, board, clock, at_s, wall_s, self._now_s)

    def _add_other(self, record: Record, payload: bytes, at_s: float) -> None:
        match record:
            case VectorRecord():
                self._vectors.append(
                    {
                        "recipe": record.recipe,
                        "fingerprint": record.spec,
                        "board": record.board,
                        "taken_s": at_s,
                        "geometry": record.geometry and record.geometry.model_dump(mode="json"),
                        "data": labelling.pack_rows(record.description.rows()),
                    }
                )
            case FrameRecord():
                frame_id = labelling.add_board_frame(self._db, record, at_s)
                good_product.take_frame(self._db, record, frame_id)
            case RejectRecord():
                gallery.add_picture(self._db, record, at_s)
            case AlarmRecord():
                store_alarm_history(self._db, record, at_s)
            case BootRecord():
                self._add_boot(record, at_s)
            case LotRecord():
                add_lot(self._db, record.board, record.lot, "record", at_s)
            case LossRecord():
                self._add_loss(record)
            case RolloutRecord():
                self._add_report(record, at_s)
            case CalibrationRecord():
                row = {"at_s": at_s, "payload": payload}
                self._db.execute(
                    upsert(self._db, calibrations)
                    .values(board=record.board, **row)
                    .on_conflict_do_update(
                        index_elements=["board"], set_=row, where=calibrations.c.at_s <= at_s
                    )
                )

    def _add_boot(self, boot: BootRecord, at_s: float) -> None:
        if boot.previous_clock is None or boot.previous_end_s is None:
            return
        before = self._epoch(
            boot.board, boot.previous_clock, boot.previous_end_s, boot.previous_wall_s or 0
        )
        reason = "unclean_stop" if boot.unclean else "not_running"
        add_gap(self._db, boot.board, before.epoch_s + boot.previous_end_s, at_s, reason)

    def _add_loss(self, record: LossRecord) -> None:
        board, loss = record.board, record.loss
        epoch_s = self._epoch(board, loss.clock, loss.end_s, loss.wall_s).epoch_s
        self._db.execute(
            losses.insert().values(
                board=board,
                kind=loss.kind,
                records=loss.records,
                reason=record.reason,
                end_s=epoch_s + loss.end_s,
            )
        )
        if loss.kind == VerdictRecord.kind:
            start_s = (
                self._epoch(board, loss.clock, loss.start_s, loss.wall_s).epoch_s + loss.start_s
            )
            add_gap(self._db, board, start_s, epoch_s + loss.end_s, LOST)
        message = f"{loss.records:,} records of {loss.kind} were lost: {record.reason}"
        raise_alarm(self._db, Kind.RECORDS_LOST, message, board=board)

    def _add_report(self, report: RolloutRecord, at_s: float) -> None:
        this = (deployments.c.board == report.board, deployments.c.counter == report.counter)
        sent = self._db.execute(deployments.select().where(*this)).first()
        if sent and not _is_news(report, at_s, sent):
            return
        answer: dict[str, Any] = {
            "state": report.state,
            "reason": report.reason,
            "answered_s": at_s,
            "answer_boot": report.boot,
            "answer_seq": report.seq,
        }
        if report.comparison:
            answer["comparison"] = report.comparison.model_dump()
        self._db.execute(deployments.update().where(*this).values(answer))
        if report.state in ("refused", "rolled_back"):
            verb = "refused" if report.state == "refused" else "went back on"
            message = f"The board {verb} a deployment: {report.reason}"
            raise_alarm(self._db, Kind.DEPLOYMENT_REFUSED, message, board=report.board)
        elif report.state in ("adopted", "confirmed"):
            clear_alarm(self._db, Kind.DEPLOYMENT_REFUSED, board=report.board)


def _is_news(report: RolloutRecord, at_s: float, deployment: Row) -> bool:
    """Reports may overtake each other. A failed trial stands, whatever comes after it."""
    if deployment.state in ("shadow_failed", "rolled_back"):
        return False
    if deployment.answer_boot == report.boot:
        return bool(report.seq > deployment.answer_seq)
    return bool(deployment.answered_s is None or at_s > deployment.answered_s)


def calibration_files(db: Connection, board: str) -> dict[str, bytes]:
    """The calibration that a board last sent, by file name, for a spare to take over."""
    payload = db.scalar(select(calibrations.c.payload).where(calibrations.c.board == board))
    return CalibrationRecord.decode(payload, board).files if payload else {}
