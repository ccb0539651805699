"""A board's messages, and a trainer that is stepped by hand instead of by a broker and threads."""

import hashlib
import itertools
import secrets
import time
from functools import cache

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import func, select

from beltgrade.images import encode_png
from beltgrade.model.verdict import Box, Verdict
from beltgrade_edge.outbox.batches import batch_fields
from beltgrade_protocol import live, records, signing
from beltgrade_protocol.orders import Ack, Deployment
from beltgrade_protocol.verdict import BeltVerdict
from beltgrade_trainer.ingest.intake import Arrival, Intake
from beltgrade_trainer.rollout.dispatcher import Dispatcher
from beltgrade_trainer.store import backup, schema

TILE = (48, 64)


def texture(label, seed, shape=TILE):
    """Grain whose size tells the classes apart."""
    grain = {"good": 4, "broken": 1, "chalky": 2}[label]
    coarse = np.random.default_rng([seed, grain]).normal(
        128, 30, np.divide(shape, grain).astype(int)
    )
    noise = np.random.default_rng(seed).normal(0, 4, shape)
    return (np.kron(coarse, np.ones((grain, grain))) + noise).clip(0, 255).astype(np.uint8)


def spot(left=8, top=8):
    box = Box(left, top, left + 8, top + 8)
    return Verdict(label="good", score=0.9, reject=True, reason="anomaly", anomaly=2.5, box=box)


BROKEN = Verdict(label="broken", score=0.8, reject=True, reason="class")


def grain(length_mm, width_mm=2.0, **fields):
    sizes = {"length_mm": length_mm, "width_mm": width_mm, "area_mm2": 0.8 * length_mm * width_mm}
    return {"measurements": sizes | {"area_px": 25 * sizes["area_mm2"]}, **fields}


def estimated(percent, margin=1.0, **fields):
    ends = {"broken_percent_low": percent - margin, "broken_percent_high": percent + margin}
    return {"measurements": {"broken_percent": percent, **ends}, **fields}


@cache
def model_file(seed=0):
    from beltgrade.model.file import model_bytes
    from beltgrade.training import train_frames

    labels = ["good", "broken"] * 3
    frames = [texture(label, 10_000 + 100 * seed + n) for n, label in enumerate(labels)]
    return model_bytes(train_frames(frames, labels, reject_classes=["broken"]))


def add_checksum(path):
    data = path.read_bytes()
    path.write_bytes(data + backup.CHECKSUM_MARK + hashlib.sha256(data).digest())


class Belt:
    """Says what a board would. Its monotonic clock read `uptime_s` when it was made."""

    def __init__(
        self, name="belt-1", *, recipe="rice", model=None, uptime_s=1000.0, wall_error_s=0
    ):
        self.name, self.wall_error_s = name, wall_error_s
        self.boot, self.clock = secrets.token_hex(4), secrets.token_hex(4)
        self.epoch_s = time.time() - uptime_s
        self.settings = records.Settings(recipe=recipe, model=model, armed=True)
        self.counter, self.run, self.deployment = 0, 0, None
        self._seqs = itertools.count()

    @property
    def now_s(self):
        return time.time() - self.epoch_s

    def change(self, **settings):
        self.settings, self.run = self.settings.model_copy(update=settings), self.run + 1

    def health(self):
        return live.Health(
            board=self.name, boot=self.boot, clock=self.clock, at_s=self.now_s, state="sorting"
        )

    def status(self, online=True, alarms=(), **fields):
        return live.Status(
            board=self.name,
            boot=self.boot,
            online=online,
            settings=self.settings,
            counter=self.counter,
            alarms=[records.Alarm(code=code, text=f"{code}!") for code in alarms],
            **fields,
        )

    def preview(self, grade=None):
        lanes = [live.PreviewLane(lane=0, box=(0, 0, 1, 1), grade=grade)]
        return live.Preview(
            board=self.name, boot=self.boot, at_s=self.now_s, jpeg=b"\xff\xd8\xff", lanes=lanes
        )

    def hello(self):
        return [self.status(), self.health()]

    def record(self, message, at_s=None, **fields):
        at_s = self.now_s if at_s is None else at_s
        return message(
            board=self.name,
            boot=self.boot,
            clock=self.clock,
            seq=next(self._seqs),
            at_s=at_s,
            wall_s=self.epoch_s + at_s + self.wall_error_s,
            **fields,
        )

    def verdicts(self, at_s=None, *, passed=7, ejected=2, suppressed=0, empty=1, dark=False):
        """One second of belt at 100 mm/s. Each verdict is 10 mm long."""
        at_s = self.now_s if at_s is None else at_s
        kinds = [
            ("graded", "passed", passed),
            ("graded", "fired", ejected),
            ("graded", "suppressed", suppressed),
            ("empty", "passed", empty),
        ]
        stretch = records.Stretch(
            reason="lighting",
            start_s=at_s - 1,
            end_s=at_s,
            start_mm=100 * (at_s - 1),
            end_mm=100 * at_s,
        )
        if dark:
            kinds = [("uninspected", "fired", 10)]
        zeros = [0] * sum(count for *_, count in kinds)
        columns = dict.fromkeys(("lane", "start_mm", "length_mm", "outcome", "score_pct"), zeros)
        return self.record(
            records.VerdictRecord,
            at_s,
            start_s=at_s - 1,
            run=self.run,
            settings=self.settings,
            outcomes=[
                records.Outcome(
                    judgement=judgement,
                    reason="lighting" if dark else None,
                    action=action,
                    count=n,
                    length_mm=10 * n,
                )
                for judgement, action, n in kinds
            ],
            uninspected=[stretch] * dark,
            latency_p99_ms=at_s % 7,
            verdicts=records.Columns(**columns),
        )

    def measured(self, at_s, *verdicts):
        """The second before `at_s` as a board batches it. Each verdict is a dict of its fields."""
        each_mm, good = 100 / len(verdicts), {"label": "good", "score": 0.9, "reject": False}
        pieces = [
            BeltVerdict(
                **good | {"settings": self.settings, "lane": 0} | fields,
                start_mm=100 * (at_s - 1) + number * each_mm,
                end_mm=100 * (at_s - 1) + (number + 1) * each_mm,
                time_ns=round(1e9 * (at_s - 1 + (number + 0.5) / len(verdicts))),
            )
            for number, fields in enumerate(verdicts)
        ]
        return self.record(records.VerdictRecord, run=self.run, **batch_fields(pieces, 100))

    def frame(self, pixels, reason="random", *, correction="none", mm_per_px=0.2, **fields):
        geometry = records.TileGeometry(
            tile_size_px=pixels.shape[:2], mm_per_px=mm_per_px, correction=correction
        )
        return self.record(
            records.FrameRecord,
            reason=reason,
            settings=self.settings,
            geometry=geometry,
            png=encode_png(pixels),
            **fields,
        )

    def rejects(self, pixels, *grades, action="fired", **fields):
        return self.record(
            records.RejectRecord,
            settings=self.settings,
            geometry=records.TileGeometry(
                tile_size_px=pixels.shape[:2], mm_per_px=0.2, correction="none"
            ),
            png=encode_png(pixels),
            rejects=[records.Reject(grade=grade, action=action) for grade in grades],
            **fields,
        )

    def rejected(self, **by_reason):
        """A second's verdicts, with so many rejects of each reason."""
        batch = self.verdicts(passed=0, ejected=sum(by_reason.values()), empty=0)
        ejected = {"judgement": "graded", "action": "fired"}
        outcomes = [
            records.Outcome(**ejected, reason=reason, count=count, length_mm=10 * count)
            for reason, count in by_reason.items()
        ]
        return batch.model_copy(update={"outcomes": outcomes})

    def vector(self, rows, fingerprint, **fields):
        return self.record(
            records.VectorRecord,
            recipe=self.settings.recipe,
            spec=fingerprint,
            description=records.Description.pack(rows),
            **fields,
        )

    def answer(self, state, reason="", rejects=None, tiles=None):
        """Report on the latest deployment, and act as that report says."""
        order = self.deployment
        self.counter = order.counter
        if state not in ("refused", "rolled_back") and order.model:
            self.change(model=order.model.sha256)
        if state != "refused" and order.switch:
            self.change(recipe=order.recipe)
        comparison = rejects and records.Comparison(
            tiles=tiles or order.guard.tiles, live_rejects=rejects[0], candidate_rejects=rejects[1]
        )
        report = self.record(
            records.RolloutRecord,
            counter=order.counter,
            state=state,
            reason=reason,
            comparison=comparison,
        )
        return [report, *self.hello()]


class Bench:
    """Real ingest and a real dispatcher. It replaces the broker, and checks signatures."""

    problem = None
    ingest_behind_s = 0

    def __init__(self, store):
        self.store, self.intake = store, Intake(store)
        self._key = Ed25519PrivateKey.generate()
        self.dispatcher = Dispatcher(store, self, self._key, lambda: self.ingest_behind_s)
        self.belts, self.sent = {}, []

    def send(self, message, payload):
        order = signing.verify(type(message), payload, message.board, self._key.public_key())
        self.sent.append(order)
        if isinstance(order, Deployment) and order.board in self.belts:
            self.belts[order.board].deployment = order
        return True

    def hear(self, *messages):
        return self.intake([Arrival(one.topic, one.encode(), time.time()) for one in messages])

    def join(self, *belts):
        for belt in belts:
            self.belts[belt.name] = belt
            self.hear(*belt.hello())
        return belts if len(belts) > 1 else belts[0]

    def step(self, *messages):
        """Hear these, let the dispatcher come to rest, and return what it sent."""
        self.hear(*messages)
        self.sent = []
        for _ in range(3):
            self.dispatcher.step()
        return self.sent

    def do(self, operation, *arguments, actor="tester", **options):
        with self.store.write() as db:
            return operation(db, *arguments, actor=actor, **options)


def rows(store, table, *where):
    with store.read() as db:
        return db.execute(table.select().where(*where).order_by(*table.primary_key)).all()


def count(store, table, *where):
    with store.read() as db:
        return db.scalar(select(func.count()).select_from(table).where(*where))


def open_alarms(store):
    return {
        one.kind: one for one in rows(store, schema.alarms, schema.alarms.c.cleared_s.is_(None))
    }


def acknowledged(receipt):
    acks = [Ack.model_validate_json(one.payload) for one in receipt.outgoing if "/ack" in one.topic]
    return {
        (ack.board, ack.boot, seq)
        for ack in acks
        for first, last in ack.seqs
        for seq in range(first, last + 1)
    }
