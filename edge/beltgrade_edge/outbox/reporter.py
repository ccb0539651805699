"""Everything that a board says: its records, its status, its health and its previews."""

import contextlib
import logging
import math
import time
from importlib.metadata import version
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.outbox.batches import batch_fields, span_s
from beltgrade_edge.outbox.boot_marker import BootMarker
from beltgrade_edge.outbox.journal import Handover, Journal
from beltgrade_edge.outbox.process_messages import Draft, Overflow, Startup, UpdateStatus
from beltgrade_edge.outbox.segments import Entry
from beltgrade_edge.outbox.spool import TIERS, Spool
from beltgrade_edge.outbox.uplink import MAX_UNSENT_BYTES, Uplink
from beltgrade_edge.vision import observer as loop
from beltgrade_protocol import records
from beltgrade_protocol.live import Health, Preview, Status
from beltgrade_protocol.mqtt.connection import Connection
from beltgrade_protocol.verdict import BeltVerdict, Settings
from beltgrade_protocol.wire import Message, name, sentence

log = logging.getLogger(__name__)

BATCH_S = 0.75
MAX_BATCH = 1000


class Reporter:
    def __init__(self, briefing: Startup, connection: Connection) -> None:
        config, folder = briefing.config, briefing.state_dir / "link"
        self.boot = briefing.boot
        self.records_lost = 0
        self.lost_s: float | None = None  # when the latest was
        self._clock = briefing.clock
        self._journal = Journal(folder / "journal", self._clock)
        self._bookmark = BootMarker(folder / "bookmark", self.boot, self._clock)
        self.spool = Spool(folder / "spool", config.spool_bytes)
        self.uplink = Uplink(config.board, self.spool, connection)
        self._briefing = briefing
        self._connection = connection
        self._identity: dict[str, Any] = {"board": config.board, "boot": self.boot}
        self._software = version("beltgrade")
        self._seq = 0
        self._run = -1
        self._run_settings: Settings | None = None
        self._batch: list[BeltVerdict] = []
        self._batch_s = self._speed_mm_s = 0.0
        self._number = 0  # of the latest verdict taken
        self._health: loop.Health | None = None
        self._standing: UpdateStatus | None = None
        self._alarms: dict[str, records.Alarm] = {}
        self._status: Status | None = None  # as the broker last had it
        self._announce_boot()

    def _announce_boot(self) -> None:
        """Then take up the verdicts that the previous boot was handed, but never spooled."""
        previous, salvage = self._bookmark.previous, []
        end_s, wall_s = previous and previous.end_s, previous and previous.wall_s
        if previous and previous.clock == self._clock:
            self._number = reached = previous.verdict
            salvage = list(self._journal.since(reached))
            for handover in salvage:
                if handover.first > reached + 1:
                    break  # the gap starts here
                _, end_s = span_s(handover.verdicts[-1], handover.speed_mm_s)
                reached, wall_s = handover.last, _wall_s(end_s)
        self.record(
            records.BootRecord,
            at_s=round(self._briefing.begun_s, 3),
            software=self._software,
            unclean=self._bookmark.unclean,
            previous_boot=previous and previous.boot,
            previous_seq=previous and previous.seq,
            previous_clock=previous and previous.clock,
            previous_end_s=end_s,
            previous_wall_s=wall_s,
        )
        for handover in salvage:
            self._add(handover)

    def take(self, parcel: object) -> None:
        match parcel:
            case Handover():
                self._add(parcel)
            case loop.Health():
                self._health = parcel
                self._send_health(parcel)
            case UpdateStatus():
                self._standing = parcel
            case Draft(kind, fields) if issubclass(kind, records.Record):
                self.record(kind, **fields)
            case Draft(_, fields):
                self._send_preview(fields)
            case Overflow(kind_name, count, start_s, end_s):
                if kind_name == records.VerdictRecord.kind:
                    count = math.ceil((end_s - start_s) / BATCH_S) or 1
                self._lose(kind_name, count, "the disk kept the spool waiting", start_s, end_s)
            case Message():
                self._connection.send(parcel)

    def record(self, kind: type[records.Record], **fields: Any) -> None:
        now_s = time.monotonic()
        if kind is records.LossRecord:
            self.records_lost += fields["loss"].records
            self.lost_s = now_s
        at_s = fields.setdefault("at_s", round(now_s, 3))
        start_s = fields.get("start_s", at_s)
        seq, clock, wall_s = self._seq, self._clock, _wall_s(at_s)
        try:
            payload = kind(**self._identity, seq=seq, clock=clock, wall_s=wall_s, **fields).encode()
        except ValueError as error:
            self._lose(kind.kind, 1, sentence(error), start_s, at_s)
            return
        entry = Entry(kind.kind, self.boot, seq, clock, start_s, at_s, wall_s, len(payload))
        self.uplink.add(entry, payload, now_s)
        self._bookmark.advance(entry)
        self._seq += 1

    def _lose(self, kind: str, count: int, reason: str, start_s: float, end_s: float) -> None:
        """Count records whose numbers are not known."""
        loss = records.Loss(
            kind=kind,
            boot=self.boot,
            records=count,
            seqs=[],
            clock=self._clock,
            start_s=start_s,
            end_s=end_s,
            wall_s=_wall_s(end_s),
        )
        self.spool.losses.append((reason, loss))

    def connected(self) -> None:
        """A broker that was killed has forgotten its retained messages."""
        self._status = None
        self.uplink.send_again(time.monotonic())

    def tend(self, link_alarms: list[records.Alarm]) -> None:
        now_s = time.monotonic()
        if self._batch and now_s - self._batch_s >= BATCH_S:
            self.flush()
        while self.spool.damaged:
            self._lose(*self.spool.damaged.popitem(), "the spool is damaged", now_s, now_s)
        losses, self.spool.losses = self.spool.losses, []
        for reason, loss in losses:
            self.record(records.LossRecord, reason=reason, loss=loss)
        self._track_alarms(link_alarms)
        self._send_status(online=True)
        self.uplink.catch_up(now_s)
        self.spool.tend(now_s)

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if not batch:
            return
        health = self._health
        fields = batch_fields(batch, self._speed_mm_s)
        if health:
            fields["latency_p50_ms"] = round(health.latency_ms, 2)
            fields["latency_p99_ms"] = round(health.latency_p99_ms, 2)
        if batch[0].settings != self._run_settings:
            self._run, self._run_settings = self._run + 1, batch[0].settings
        self._bookmark.claim(self._number)
        self.record(records.VerdictRecord, run=self._run, **fields)
        self._journal.forget(self._number)

    def close(self, clean: bool) -> None:
        self._send_status(online=False)
        self.spool.close()
        if clean:
            self._journal.clear()
        self._connection.stop()
        self._bookmark.close(clean)  # last, since it lets the next boot connect

    def _add(self, handover: Handover) -> None:
        for number, verdict in enumerate(handover.verdicts, handover.first):
            if number <= self._number:
                continue  # it has come from the journal already
            batch, follows_on = self._batch, number == self._number + 1
            is_full = len(batch) >= MAX_BATCH or handover.at_s - self._batch_s >= BATCH_S
            if batch and (is_full or not follows_on or verdict.settings != batch[0].settings):
                self.flush()
            if not follows_on:
                self._run_settings = None  # a run never spans a gap
            if not self._batch:
                self._batch_s = handover.at_s
            self._batch.append(verdict)
            self._number, self._speed_mm_s = number, handover.speed_mm_s

    def _track_alarms(self, link_alarms: list[records.Alarm]) -> None:
        alarms = {alarm.code: alarm for alarm in link_alarms}
        if self._standing and self._standing.alarm:
            alarms[self._standing.alarm.code] = self._standing.alarm
        for raised in self._health.alarms if self._health else ():
            alarms[raised.code] = self._alarms.get(raised.code) or records.Alarm(
                code=raised.code, severity=raised.severity, text=sentence(raised.message)
            )
        for code in sorted(alarms.keys() ^ self._alarms.keys()):
            alarm = alarms.get(code) or self._alarms[code]
            self.record(records.AlarmRecord, alarm=alarm, active=code in alarms)
            if alarm in link_alarms:
                log.warning("%s", alarm.text)
        self._alarms = alarms

    def _send_status(self, online: bool) -> None:
        if self._health is None or self._standing is None or not self._connection.connected:
            return
        status = Status(
            **self._identity,
            online=online,
            software=self._software,
            settings=self._health.settings,
            geometry=self._briefing.geometry,
            recipes=tuple(map(name, self._standing.recipes)),
            counter=self._standing.counter,
            shadow=self._standing.shadow,
            alarms=tuple(self._alarms.values()),
        )
        if status != self._status and self._connection.send(status):
            self._status = status

    def _send_health(self, health: loop.Health) -> None:
        gauges = {
            "brightness": health.brightness,
            "contrast": health.contrast,
            "sharpness": health.sharpness,
            "grade_ms": health.grade_ms,
            "deadline_ms": health.deadline_ms,
            "frames": health.counters.frames,
            "frames_missed": health.counters.skipped + health.counters.dropped,
            "frames_late": health.counters.late,
            "late_pulses": health.counters.late_pulses,
        }
        message = Health(
            **self._identity,
            clock=self._clock,
            at_s=round(time.monotonic(), 3),
            state=health.state,
            frames_per_s=round(health.fps, 1),
            speed_mm_s=round(health.speed_mm_s, 1),
            latency_p50_ms=round(health.latency_ms, 2),
            latency_p99_ms=round(health.latency_p99_ms, 2),
            budget_ms=round(health.budget_ms, 2),
            gauges={key: round(value, 3) for key, value in gauges.items() if math.isfinite(value)},
            spooled_bytes=self.spool.size,
            backlog_s=round(self.backlog_s(), 1),
            records_lost=self.records_lost,
        )
        self._connection.send(message)

    def backlog_s(self) -> float:
        """For a record from before a reboot, all that is known is that it is older than that."""
        oldest = [next(self.spool.waiting(tier), (None, None))[1] for tier in TIERS]
        ages_s = [
            time.monotonic() - (entry.end_s if entry.clock == self._clock else 0.0)
            for entry in oldest
            if entry
        ]
        return max([0.0, *ages_s])

    def _send_preview(self, fields: dict[str, Any]) -> None:
        if self._connection.backlog_bytes <= MAX_UNSENT_BYTES:
            with contextlib.suppress(BeltgradeError):  # too big to be worth it
                self._connection.send(Preview(**self._identity, **fields))


def _wall_s(at_s: float) -> float:
    return round(time.time() - (time.monotonic() - at_s), 3)
