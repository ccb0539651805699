"""Everything that a board or the trainer must refuse, sent to real ones while the belt sorts."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import select

from beltgrade_hil.fleet.belts import RECIPE, RELAXED_LIMITS, FleetBelt, camera, running
from beltgrade_hil.fleet.site import SIZE_PX, LocalSite, model_file, open_site
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_hil.rig.results import CaseResult, Check, at_least, equal
from beltgrade_protocol import signing, topics
from beltgrade_protocol.live import ChunkRequest, Health, Reply
from beltgrade_protocol.messages import decode
from beltgrade_protocol.orders import Command, Deployment, Guard, ModelFile, answer
from beltgrade_protocol.records import RolloutRecord, VerdictRecord
from beltgrade_protocol.wire import Message, sha256
from beltgrade_trainer.store.schema import alarms

M = TypeVar("M", bound=Message)

BOARD = "belt-1"
# A wide frame budget, so that a busy host does not get the good model rolled back.
SLOW = camera(SIZE_PX, fps=8)


class FakeTrainer:
    """Stands in for a trainer gone wrong. The real one has no such recipe, and leaves it alone."""

    def __init__(self, site: LocalSite) -> None:
        self._key = site.key
        self.connection, self._received = site.listen("fake-trainer")
        self._counter = 0
        self._served: dict[str, bytes] = {}
        self._seen: set[tuple[str, int]] = set()

    def deployment(self, model: bytes, served: bytes | None = None) -> Deployment:
        self._counter += 1
        self._served[sha256(model)] = model if served is None else served
        file, guard = ModelFile.of(model), Guard(tiles=20)
        return Deployment(
            board=BOARD, counter=self._counter, recipe=RECIPE, model=file, guard=guard
        )

    def signed(self, order: Deployment | Command) -> bytes:
        return signing.sign(order, self._key)

    def deploy(self, payload: bytes) -> RolloutRecord:
        """Returns the board's final record of it."""
        self.connection.publish(str(topics.Topic(BOARD, "down", Deployment.kind)), payload)
        while True:
            record = self._next(RolloutRecord)
            is_new = (record.boot, record.seq) not in self._seen
            self._seen.add((record.boot, record.seq))
            if is_new and record.state != "adopted":
                return record

    def command(self, age_s: float, signed: bool = True) -> Reply:
        self._received.clear()
        health = self._next(Health)
        seen_s = health.at_s - age_s
        order = Command(
            board=BOARD, id=f"{seen_s}", boot=health.boot, seen_s=seen_s, life_s=5, action="disarm"
        )
        self.connection.send(order, self.signed(order) if signed else None)
        return self._next(Reply)

    def _next(self, kind: type[M]) -> M:
        """Meanwhile, answer requests for models."""
        while True:
            topic, payload, *_ = wait_for(
                lambda: (self._received and self._received.pop(0)) or None
            )
            if not topic.startswith(f"{topics.ROOT}/{BOARD}/up/"):
                continue
            message = decode(topic, payload)
            if isinstance(message, kind):
                return message
            if isinstance(message, ChunkRequest):
                for chunk in answer(message, self._served[message.model]):
                    self.connection.send(chunk)


def refusals(folder: Path) -> CaseResult:
    with open_site(folder) as site:
        belt = site.add_belt(BOARD, RELAXED_LIMITS, SLOW)
        duplicate = site.add_belt("duplicate", RELAXED_LIMITS, SLOW, {"fleet": {"board": BOARD}})
        with running([belt]):
            site.trainer.wait_connected()
            trainer = FakeTrainer(site)
            checks = [*_bad_models(trainer, belt), *_bad_commands(trainer)]
            checks += _bad_messages(site, trainer)
            with running([duplicate]):
                checks.append(_flagged(site, "two boards with one id", "duplicate_id", ""))
            checks += _still_sorting(belt)
        return CaseResult(checks, log=site.log)


def _bad_models(trainer: FakeTrainer, belt: FleetBelt) -> Iterator[Check]:
    good, other = model_file(1), model_file(2)
    first = trainer.signed(trainer.deployment(good))
    yield equal("a good model", trainer.deploy(first).state, "confirmed")

    def signed(model: bytes, served: bytes | None = None) -> bytes:
        return trainer.signed(trainer.deployment(model, served))

    cases: list[tuple[str, Callable[[], bytes], str]] = [
        ("unsigned deployment", lambda: trainer.deployment(other).encode(), "unsigned"),
        ("altered deployment", lambda: signed(other).replace(b"rice", b"rica"), "signature"),
        ("oversized deployment", lambda: bytes(1_000_000), "oversized"),
        ("altered model", lambda: signed(other, other[:-1] + b"?"), "altered"),
        ("truncated model", lambda: signed(other, other[:-100]), "truncated"),
        ("signed file that is no model", lambda: signed(other[:-100]), "model"),
        ("model for another camera", lambda: signed(model_file(0, (256, 64))), "trained on"),
        ("replayed deployment", lambda: first, "replayed"),
        ("model that rejects the good", lambda: signed(model_file(inverted=True)), "rejected"),
    ]
    for name, make, word in cases:
        record = trainer.deploy(make())
        stopped = record.state in ("refused", "rolled_back") and word in record.reason
        yield Check(name, f"{record.state}: {record.reason}", "stopped, with the reason", stopped)
    with suppress(TimeoutError):
        wait_for(lambda: belt.model_id == sha256(good))
    yield equal("model in force afterwards", belt.model_id, sha256(good))


def _bad_commands(trainer: FakeTrainer) -> Iterator[Check]:
    for name, reply in (
        ("stale command", trainer.command(age_s=6)),
        ("unsigned command", trainer.command(age_s=0, signed=False)),
    ):
        yield Check(
            name, reply.reason, "refused, with the reason", bool(reply.reason) and not reply.done
        )


def _bad_messages(site: LocalSite, trainer: FakeTrainer) -> Iterator[Check]:
    cases = {"malformed": b'{"v": 1, "board": ', "oversized": bytes(VerdictRecord.max_bytes + 1)}
    for name, payload in cases.items():
        trainer.connection.publish(str(topics.Topic(name, "up", VerdictRecord.kind)), payload)
        yield _flagged(site, f"{name} message", "", f"{name} verdicts")


def _flagged(site: LocalSite, name: str, kind: str, words: str) -> Check:
    matching = select(alarms.c.message).where(
        alarms.c.kind.contains(kind), alarms.c.message.contains(words)
    )
    try:
        return Check(name, wait_for(lambda: site.rows(matching))[0].message, "an alarm", True)
    except TimeoutError:
        return Check(name, "no alarm", "an alarm", False)


def _still_sorting(belt: FleetBelt) -> Iterator[Check]:
    time.sleep(1)
    health = belt.records("health")
    states = {one["state"] for one in health[[one["ready"] for one in health].index(True) :]}
    sorting = states == {"sorting"}
    yield Check("states throughout", ", ".join(sorted(states)), "sorting", sorting, timed=True)
    counters = health[-1]["counters"]
    yield at_least("frames graded", 100 * counters["graded"] / counters["frames"], 99, "%", True)
