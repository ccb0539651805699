"""One batch of MQTT messages in, one transaction, and the acknowledgements out."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError
from sqlalchemy import URL, Connection
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from beltgrade.errors import BeltgradeError
from beltgrade_protocol import messages, topics
from beltgrade_protocol.live import ChunkRequest, Health, Preview, Reply, Status
from beltgrade_protocol.orders import Ack, Chunk, answer, seq_ranges
from beltgrade_protocol.records import Record, RolloutRecord, VerdictRecord
from beltgrade_protocol.wire import MAX_MESSAGE_BYTES, VERSION, Message, sentence
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.fleet.alarms import Kind, raise_alarm
from beltgrade_trainer.ingest import plausibility, presence
from beltgrade_trainer.ingest.clock_sync import OLDEST_SPOOL_S, ClockSync
from beltgrade_trainer.ingest.records import RecordWriter
from beltgrade_trainer.store.clock import keep_clock, read_clock
from beltgrade_trainer.store.database import Store, cause
from beltgrade_trainer.store.schema import DAY_S

log = logging.getLogger(__name__)

# Just after connecting, records may come before the health message that ties their clock to ours.
WAIT_FOR_CLOCK_S = 3.0


class Arrival(NamedTuple):
    topic: str
    payload: bytes
    arrived_s: float  # by the machine's clock, until `Intake` puts it on the trainer's


class Outgoing(NamedTuple):
    topic: str
    payload: bytes
    qos: int


@dataclass
class Receipt:
    """What became of a batch."""

    outgoing: list[Outgoing] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # "stored", "repeated" and so on
    lags_s: list[float] = field(default_factory=list)  # from each verdict batch's end to its commit
    urgent: bool = False  # a rollout may be able to move on
    waiting: bool = False  # records are held back, so call again soon
    problem: str | None = None  # why the store cannot be written


class _Refusal(NamedTuple):
    board: str | None
    reason: str
    record: messages.RecordId | None


class _Decoded(NamedTuple):
    arrival: Arrival
    content: Message | _Refusal


class _Versioned(messages.RecordId):
    v: int = VERSION


class Intake:
    """Call it with each batch. Every board must go to one and the same `Intake`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: list[_Decoded] = []
        self._heard_s: dict[str, float] = {}
        self._model = "", b""  # the hash and file of the last one asked for
        self._forget()

    @classmethod
    def at(cls, url: str | URL) -> "Intake":
        return cls(Store(url, if_empty="refuse"))

    def __call__(self, batch: Sequence[Arrival]) -> Receipt:
        items, self._held = self._held, []
        receipt, count = Receipt(), len(items) + len(batch)
        try:
            with self._store.read() as db:
                ahead_s = read_clock(db).ahead_s
            items += [_decode(one._replace(arrived_s=one.arrived_s + ahead_s)) for one in batch]
            self._commit_or_split(items, receipt)
        except DBAPIError as error:
            # Nothing was acknowledged, so the boards will send it all again.
            log.error("cannot write to %s: %s", self._store.name, cause(error))
            receipt.counts["failed"] += count
            receipt.problem = cause(error)
            self._forget()
        receipt.waiting = bool(self._held)
        return receipt

    def _forget(self) -> None:
        """Drop whatever was learned in a transaction that did not commit."""
        self._clocks, self._presence = ClockSync(), presence.Presence()

    def _commit_or_split(self, items: list[_Decoded], receipt: Receipt) -> None:
        try:
            self._commit(items, receipt)
        except Exception as error:  # one message that cannot be stored must not block the fleet
            if isinstance(error, DBAPIError) and not isinstance(error, DataError | IntegrityError):
                raise  # the database is at fault, not a message
            self._forget()
            if len(items) > 1:
                self._commit_or_split(items[: len(items) // 2], receipt)
                self._commit_or_split(items[len(items) // 2 :], receipt)
                return
            arrival = items[0].arrival
            log.exception("could not store a message from %s", arrival.topic)
            reason = f"a message on {arrival.topic} could not be stored ({type(error).__name__})"
            self._commit([_Decoded(arrival, _refusal(arrival, reason))], receipt)

    def _commit(self, items: list[_Decoded], receipt: Receipt) -> None:
        by_boot: dict[tuple[str, str], list[tuple[Record, bytes]]] = defaultdict(list)
        acks: dict[tuple[str, str], list[int]] = defaultdict(list)
        counts: Counter[str] = Counter()
        held, ends_s = [], []
        with self._store.write(alone=False) as db:
            clock = self._clocks.trainer = keep_clock(db)
            replies = self._store_live(db, items)
            writer = RecordWriter(db, self._clocks)
            for item in items:
                arrival, content = self._refuse_if_from_the_future(db, item)
                if isinstance(content, _Refusal):
                    counts["refused"] += 1
                    raise_alarm(db, Kind.BAD_MESSAGE, content.reason, board=content.board)
                    if content.board and content.record:
                        boot, seq = content.record.boot, content.record.seq
                        topic = topics.parse(arrival.topic)
                        writer.refuse(topic, boot, seq, arrival.payload, content.reason)
                        acks[content.board, boot].append(seq)
                elif isinstance(content, Record):
                    epoch = self._clocks.find(db, content.board, content.clock, content.at_s)
                    if epoch is None and self._clock_may_come(content.board, arrival):
                        held.append(item)
                        continue
                    by_boot[content.board, content.boot].append((content, arrival.payload))
                    acks[content.board, content.boot].append(content.seq)
                    if epoch and isinstance(content, VerdictRecord):
                        ends_s.append(epoch.epoch_s + content.at_s)
            for (board, boot), arrived in by_boot.items():
                stored = writer.add(board, boot, arrived)
                counts.update(stored=stored, repeated=len(arrived) - stored)
            writer.flush()
        replies += [
            Ack(board=board, boot=boot, seqs=seq_ranges(seqs))
            for (board, boot), seqs in acks.items()
        ]
        now_s = time.time() + clock.ahead_s
        self._held += held
        receipt.outgoing += [Outgoing(one.topic, one.encode(), one.qos) for one in replies]
        receipt.counts += counts
        receipt.lags_s += [now_s - end_s for end_s in ends_s]
        receipt.urgent |= any(isinstance(item.content, RolloutRecord | Status) for item in items)

    def _store_live(self, db: Connection, items: list[_Decoded]) -> list[Message]:
        heard: list[tuple[Health, float]] = []
        shown: list[tuple[Preview, float]] = []
        fetches: dict[str, ChunkRequest] = {}
        for (_, _, arrived_s), message in items:
            if isinstance(message, _Refusal):
                continue
            self._presence.enrol(db, message.board)
            match message:
                case Health():
                    heard.append((message, arrived_s))
                    self._heard_s[message.board] = arrived_s
                    self._clocks.observe(db, message.board, message.clock, message.at_s, arrived_s)
                case Status():
                    # In order, or a board's last heartbeat would undo its will.
                    self._presence.hear(db, heard)
                    heard.clear()
                    presence.store_status(db, message, arrived_s)
                case Preview():
                    shown.append((message, arrived_s))
                case Reply():
                    presence.store_reply(db, message)
                case ChunkRequest():
                    fetches[message.board] = message  # a board asks again for what it lacks
        self._presence.hear(db, heard)
        presence.store_previews(db, shown)
        return [chunk for request in fetches.values() for chunk in self._chunks(db, request)]

    def _chunks(self, db: Connection, request: ChunkRequest) -> list[Chunk]:
        if not catalogue.is_deployed(db, request.board, request.model):
            return []
        # A large model takes many requests, and a rollout has the whole fleet ask for one.
        if self._model[0] != request.model:
            self._model = request.model, catalogue.model_file(db, request.model)
        return answer(request, self._model[1])

    def _refuse_if_from_the_future(self, db: Connection, item: _Decoded) -> _Decoded:
        """It would stand as the board's latest, and hide every gap until its time came."""
        arrival, record = item
        if isinstance(record, Record) and (
            epoch := self._clocks.find(db, record.board, record.clock, record.at_s)
        ):
            ahead_s = epoch.epoch_s + record.at_s - arrival.arrived_s
            if ahead_s > (DAY_S if epoch.measured else OLDEST_SPOOL_S):  # an estimate gives way
                reason = f"a record dated {ahead_s / DAY_S:,.0f} days ahead"
                return _Decoded(arrival, _refusal(arrival, reason))
        return item

    def _clock_may_come(self, board: str, arrival: Arrival) -> bool:
        no_health_since = self._heard_s.get(board, 0) < arrival.arrived_s
        return (
            no_health_since and self._clocks.trainer.since_s(arrival.arrived_s) < WAIT_FOR_CLOCK_S
        )


def _decode(arrival: Arrival) -> _Decoded:
    try:
        message = messages.decode(arrival.topic, arrival.payload)
        plausibility.check(message)
    except BeltgradeError as error:
        return _Decoded(arrival, _refusal(arrival, str(error)))
    return _Decoded(arrival, message)


def _refusal(arrival: Arrival, reason: str) -> _Refusal:
    board, record = None, None
    with suppress(BeltgradeError, ValidationError):
        board = topics.parse(arrival.topic).board
        if len(arrival.payload) <= 2 * MAX_MESSAGE_BYTES:
            named = _Versioned.model_validate_json(arrival.payload)
            # A newer board keeps its records until the trainer is upgraded and can read them.
            record = named if named.v <= VERSION else None
    return _Refusal(board, sentence(f"Refused: {reason}"), record)
