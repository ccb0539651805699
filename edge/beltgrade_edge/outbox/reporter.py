"""Numbering, batching and publishing a board's records, status, health and previews."""

import contextlib
import logging
import math
import time
from importlib.metadata import version
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.outbox.batches import batch_fields, span_s, takes_room
from beltgrade_edge.outbox.boot_marker import BootMarker
from beltgrade_edge.outbox.journal import Journal, NumberedVerdicts
from beltgrade_edge.outbox.process_messages import Draft, Startup
from beltgrade_edge.outbox.segments import Entry
from beltgrade_edge.outbox.spool import TIERS, Spool
from beltgrade_edge.outbox.uplink import MAX_UNSENT_BYTES, Uplink
from beltgrade_protocol import records
from beltgrade_protocol.live import Health, Status
from beltgrade_protocol.mqtt.connection import Connection
from beltgrade_protocol.verdict import BeltVerdict, Settings
from beltgrade_protocol.wire import Message, sentence

log = logging.getLogger(__name__)

BATCH_S = 0.75
MAX_BATCH = 1000
ALARM_S = 60.0  # how long an alarm about lost records stays up


class Reporter:
    def __init__(self, startup: Startup, connection: Connection) -> None:
        config, folder = startup.config, startup.state_dir / "link"
        self._records_lost = 0
        self._lost_s = -math.inf  # when the latest was
        self._startup, self._clock = startup, startup.clock
        self._journal = Journal(folder / "journal", self._clock)
        self._marker = BootMarker(folder / "bookmark", startup.boot, self._clock)
        self.spool = Spool(folder / "spool", config.spool_bytes)
        self.uplink = Uplink(config.board, self.spool, connection)
        self._connection = connection
        self._identity: dict[str, Any] = {"board": config.board, "boot": startup.boot}
        self._software = version("beltgrade")
        self._seq = 0
        self._run = -1
        self._run_settings: Settings | None = None
        self._batch: list[BeltVerdict] = []
        self._batch_size = 0  # of its verdicts, those that take room
        self._batch_s = self._speed_mm_s = 0.0
        self._number = 0  # of the latest verdict taken
        self._latency: dict[str, float] = {}
        self._status_fields: dict[str, Any] = {}
        self._alarms: dict[str, records.Alarm] = {}
        self._status: dict[str, Any] | None = None  # its fields, as the broker last had them
        self._announce_boot()

    def _announce_boot(self) -> None:
        """Then recover the verdicts that the previous boot journalled, but never spooled."""
        previous, recovered = self._marker.previous, []
        end_s, wall_s = previous and previous.end_s, previous and previous.wall_s
        if previous and previous.clock == self._clock:
            self._number = reached = previous.verdict
            recovered = list(self._journal.since(reached))
            for numbered in recovered:
                if numbered.first > reached + 1:
                    break  # the gap starts here
                _, end_s = span_s(numbered.verdicts[-1:], numbered.speed_mm_s)
                reached, wall_s = numbered.last, _wall_s(end_s)
        self.record(
            records.BootRecord,
            at_s=round(self._startup.begun_s, 3),
            software=self._software,
            unclean=self._marker.unclean,
            previous_boot=previous and previous.boot,
            previous_seq=previous and previous.seq,
            previous_clock=previous and previous.clock,
            previous_end_s=end_s,
            previous_wall_s=wall_s,
        )
        for numbered in recovered:
            self._add(numbered)

    def take(self, message: object) -> None:
        match message:
            case NumberedVerdicts():
                self._add(message)
            case Draft(kind, fields) if issubclass(kind, records.Record):
                self.record(kind, **fields)
            case Draft(kind, fields) if kind is Status:
                self._status_fields = fields
            case Draft(kind, fields) if kind is Health:
                self._send_health(fields)
            case Draft(kind, fields) if self._connection.backlog_bytes <= MAX_UNSENT_BYTES:
                with contextlib.suppress(BeltgradeError):  # a preview too big to be worth it
                    self._connection.send(kind(**self._identity, **fields))
            case Message():
                self._connection.send(message)

    def record(self, kind: type[records.Record], **fields: Any) -> None:
        now_s = time.monotonic()
        if kind is records.LossRecord:
            self._records_lost += fields["loss"].records
            self._lost_s = now_s
        at_s = fields.setdefault("at_s", round(now_s, 3))
        start_s = fields.get("start_s", at_s)
        seq, clock, wall_s = self._seq, self._clock, _wall_s(at_s)
        try:
            payload = kind(**self._identity, seq=seq, clock=clock, wall_s=wall_s, **fields).encode()
        except ValueError as error:
            self._lose(kind.kind, 1, sentence(error), start_s, at_s)
            return
        entry = Entry(
            kind.kind, self._startup.boot, seq, clock, start_s, at_s, wall_s, len(payload)
        )
        self.uplink.add(entry, payload, now_s)
        self._marker.advance(entry)
        self._seq += 1

    def _lose(self, kind: str, count: int, reason: str, start_s: float, end_s: float) -> None:
        loss = unnumbered_loss(self._startup, kind, count, start_s, end_s)
        self.spool.losses.append((reason, loss))

    def connected(self) -> None:
        """A broker that was killed has forgotten its retained messages."""
        self._status = None
        self.uplink.send_again(time.monotonic())

    def maintain(self) -> None:
        now_s = time.monotonic()
        if self._batch and now_s - self._batch_s >= BATCH_S:
            self.flush()
        while self.spool.damaged:
            self._lose(*self.spool.damaged.popitem(), "the spool is damaged", now_s, now_s)
        losses, self.spool.losses = self.spool.losses, []
        for reason, loss in losses:
            self.record(records.LossRecord, reason=reason, loss=loss)
        self._track_alarms(now_s)
        self._send_status(online=True)
        self.uplink.catch_up(now_s)
        self.spool.maintain(now_s)

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if not batch:
            return
        fields = batch_fields(batch, self._speed_mm_s) | self._latency
        if batch[0].settings != self._run_settings:
            self._run, self._run_settings = self._run + 1, batch[0].settings
        self._marker.claim(self._number)
        self.record(records.VerdictRecord, run=self._run, **fields)
        self._journal.delete_through(self._number)

    def close(self, clean: bool) -> None:
        self._send_status(online=False)
        self.spool.close()
        if clean:
            self._journal.clear()
        self._connection.stop()
        self._marker.close(clean)  # last, since it lets the next boot connect

    def _add(self, numbered: NumberedVerdicts) -> None:
        for number, verdict in enumerate(numbered.verdicts, numbered.first):
            if number <= self._number:
                continue  # it has come from the journal already
            batch, follows_on = self._batch, number == self._number + 1
            is_full = self._batch_size >= MAX_BATCH or numbered.at_s - self._batch_s >= BATCH_S
            if batch and (is_full or not follows_on or _differ(verdict, batch[-1])):
                self.flush()
            if not follows_on:
                self._run_settings = None  # a run never spans a gap
            if not self._batch:
                self._batch_s, self._batch_size = numbered.at_s, 0
            self._batch.append(verdict)
            self._batch_size += takes_room(verdict)
            self._number, self._speed_mm_s = number, numbered.speed_mm_s

    def _track_alarms(self, now_s: float) -> None:
        own = self._link_alarms(now_s)
        alarms = {alarm.code: alarm for alarm in (*own, *self._status_fields.get("alarms", ()))}
        for code in sorted(alarms.keys() ^ self._alarms.keys()):
            alarm = alarms.get(code) or self._alarms[code]
            self.record(records.AlarmRecord, alarm=alarm, active=code in alarms)
            # `run` logs the loop's alarms itself.
            if code in alarms and (alarm in own or code == "certificate"):
                log.warning("%s", alarm.text)
        self._alarms = alarms

    def _link_alarms(self, now_s: float) -> list[records.Alarm]:
        spool, texts = self.spool, {}
        if self._connection.flapping and not self.uplink.too_big_bytes:
            texts["duplicate_id"] = (
                f"Another board seems to use the id {self._startup.config.board}. Give each "
                "board its own id and certificate."
            )
        if spool.disk_problem:
            texts["spool_disk"] = (
                f"The spool cannot be written ({spool.disk_problem}), so an outage would lose "
                "records. Free some space or replace the SD card."
            )
        if spool.newer_files:
            texts["spool_version"] = (
                "The spool holds records from a newer beltgrade. Upgrade to deliver them."
            )
        if now_s - self._lost_s < ALARM_S:
            texts["records_lost"] = (
                "Records were dropped before the trainer had them. Restore the link to the "
                "trainer, check the SD card, or raise fleet.spool_hours."
            )
        if size := self.uplink.too_big_bytes:
            texts["message_size"] = (
                f"The broker does not pass messages of {size:,} bytes, so they wait in the spool. "
                "Raise its max_packet_size."
            )
        return [records.Alarm(code=code, text=text) for code, text in texts.items()]

    def _send_status(self, online: bool) -> None:
        if not self._status_fields or not self._connection.connected:
            return
        own: dict[str, Any] = {"alarms": tuple(self._alarms.values()), "online": online}
        fields = self._status_fields | own
        if fields != self._status and self._connection.send(
            Status(**self._identity, software=self._software, **fields)
        ):
            self._status = fields

    def _send_health(self, fields: dict[str, Any]) -> None:
        self._latency = {key: fields[key] for key in ("latency_p50_ms", "latency_p99_ms")}
        message = Health(
            **self._identity,
            **fields,
            clock=self._clock,
            at_s=round(time.monotonic(), 3),
            spooled_bytes=self.spool.size,
            backlog_s=round(self.backlog_s(), 1),
            records_lost=self._records_lost,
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


def unnumbered_loss(
    startup: Startup, kind: str, count: int, start_s: float, end_s: float
) -> records.Loss:
    """For records that never had numbers, or whose numbers cannot be read."""
    return records.Loss(
        kind=kind,
        boot=startup.boot,
        records=count,
        seqs=[],
        clock=startup.clock,
        start_s=start_s,
        end_s=end_s,
        wall_s=_wall_s(end_s),
    )


def _differ(one: BeltVerdict, other: BeltVerdict) -> bool:
    """In their settings. Neighbours mostly share one object, and pydantic compares slowly."""
    return one.settings is not other.settings and one.settings != other.settings


def _wall_s(at_s: float) -> float:
    return round(time.time() - (time.monotonic() - at_s), 3)
