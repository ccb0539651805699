"""Absurd messages all the way into the store, and damaged settings and backups."""

import itertools
import json
import math
import shutil
import time
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import Double, func, select

from beltgrade.errors import BeltgradeError
from beltgrade.images import encode_png
from beltgrade_protocol import live, records, topics
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.commands.output import moment
from beltgrade_trainer.fleet import belts, control
from beltgrade_trainer.ingest.intake import Arrival
from beltgrade_trainer.reports.compiling import shift_report
from beltgrade_trainer.runtime.metrics import Metrics
from beltgrade_trainer.settings import Retention, TrainerSettings, read_settings
from beltgrade_trainer.store import backup, schema
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.retention import prune
from beltgrade_trainer.training import training_set
from tests.fuzzing import fuzz, mutate_bytes, mutate_value
from tests.trainer.helpers import (
    Belt,
    Bench,
    acknowledged,
    add_checksum,
    count,
    estimated,
    grain,
    model_file,
    open_alarms,
    rows,
    texture,
)
from tests.trainer.rollout.test_rollout import offer, running
from tests.trainer.test_stored import unpacked

# These get past the protocol's own limits, which most of the harness's numbers do not.
JUST_ALLOWED = [0, 9e8, 9e10, 2**53 - 1, 2**53 - 2, 1e308, -1e308, 5e-324]


def every_kind(belt):
    loss = {"kind": "verdicts", "boot": belt.boot, "clock": belt.clock, "records": 3, "seqs": []}
    loss |= {"start_s": 5, "end_s": 8, "wall_s": 0}
    before = {"previous_clock": "ab" * 4, "previous_end_s": 50, "previous_wall_s": 9e8}
    return [
        belt.status(alarms=["focus"]),
        belt.health(),
        belt.verdicts(suppressed=1),
        belt.verdicts(dark=True),
        belt.verdicts(600, dark=True),
        belt.measured(belt.now_s, grain(6), grain(6.2), estimated(4)),
        belt.frame(texture("good", 0)),
        belt.vector(np.arange(8, dtype=np.float32).reshape(2, 4), "0" * 16),
        belt.answer("shadowing", rejects=(1, 2))[0],
        belt.record(records.BootRecord, software="1", **before),
        belt.record(records.LossRecord, reason="full", loss=loss),
        belt.record(records.AlarmRecord, alarm={"code": "air", "text": "Low."}, active=True),
        belt.record(records.CalibrationRecord, files={"a.json": b"{}"}),
        live.Preview(board=belt.name, boot=belt.boot, at_s=1, lanes=[], jpeg=b"jpeg"),
        live.Reply(board=belt.name, command="unknown", done=False, reason="no"),
        live.ChunkRequest(board=belt.name, model=sha256(model_file()), indices=[0]),
    ]


def extreme(value, rng):
    if isinstance(value, dict | list) and value:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        mutant = value.copy()
        mutant[key] = extreme(value[key], rng)
        return mutant
    return rng.choice(JUST_ALLOWED) if type(value) in (int, float) else value


def mutate_message(sample, rng):
    kind, fields = sample
    if rng.random() < 0.3:
        return kind, mutate_value(fields, rng)
    while (mutant := extreme(fields, rng)) == fields and rng.random() < 0.95:
        pass
    return kind, mutant


def test_one_boards_nonsense_harms_no_other(store, clock, caplog):
    bench, (wild, sane, _) = running(store)
    offer(bench, 1)
    bench.step()
    samples = [(one.kind, json.loads(one.encode())) for one in every_kind(wild)]
    seqs, sent = itertools.count(1000), []

    def hear(sample):
        kind, fields = sample
        if isinstance(fields, dict) and fields.get("seq") in range(1000):
            fields = fields | {"seq": next(seqs)}  # or it would be dropped as a repeat
        clock(1)
        sent.append(sane.verdicts())
        topic = str(topics.Topic(wild.name, "up", kind))
        batch = [(topic, json.dumps(fields).encode())]
        batch += [(one.topic, one.encode()) for one in (wild.health(), sane.health(), sent[-1])]
        receipt = bench.intake([Arrival(*one, time.time()) for one in batch])
        assert (sane.name, sane.boot, sent[-1].seq) in acknowledged(receipt)
        bench.dispatcher.step()
        assert not [line.getMessage() for line in caplog.records if line.levelname == "ERROR"]

    fuzz(hear, samples, mutate_message, cases=150, allowed=())
    own = schema.runs.c.board == sane.name
    assert sum(run.passed for run in rows(store, schema.runs, own)) == 7 * len(sent)
    bench.do(control.arm, sane.name, False)
    assert "disarm" in [getattr(order, "action", None) for order in bench.step()]
    # Whatever was let in must still add up, have a date, and be fit to train on.
    assert list(Metrics(store, bool, int).registry.collect())
    with store.read() as db:
        assert belts.list_belts(db)
        assert shift_report(db, time.time() - 86_400, time.time(), None, None).findings
        measured = shift_report(db, time.time() - 86_400, time.time() + 60, wild.name).products
        assert measured and json.dumps([one.model_dump() for one in measured], allow_nan=False)
        training_set.alike(db.execute(schema.frames.select()).all())
        for table in schema.metadata.sorted_tables:
            for column in (column for column in table.c if isinstance(column.type, Double)):
                for value in db.execute(select(func.min(column), func.max(column))).one():
                    assert math.isfinite(1e9 * (value or 0)), column
                    assert not column.name.endswith("_s") or moment(value or 0)
    list(prune(store, Retention(stretches=1), time.time()))


def frame_with(belt, **changes):
    return belt.frame(texture("good", 0)).model_copy(update=changes)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (lambda belt: belt.verdicts(9e8), "days ahead"),
        (lambda belt: belt.verdicts().model_copy(update={"start_s": 9e8}), "duration"),
        (lambda belt: belt.vector(np.full((1, 4), 1e30, np.float32), "0" * 16), "feature"),
        (lambda belt: belt.status(alarms=map(str, range(101))), "alarms"),
        (lambda belt: frame_with(belt, png=encode_png(np.zeros((4100, 4100), "u1"))), "pixels"),
    ],
)
def test_what_cannot_be_true_is_refused_with_its_reason(sqlite_store, message, reason):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    assert bench.hear(message(belt)).counts == {"refused": 1}
    assert reason in open_alarms(sqlite_store)["bad_message"].message
    assert all(gap.end_s <= time.time() for gap in rows(sqlite_store, schema.stretches))


SETTINGS = b"""version = 1
timezone = "Europe/Madrid"
embedded_broker_port = 1883
signing_key_file = "~/keys/signing.key"
[mqtt]
broker = "mqtt://127.0.0.1:1883"
[web]
host = "127.0.0.1"
port = 8443
[training]
new_labels = 5
quiet_s = 30
drift_hours = 6
[retention]
verdict_hours = 24
minute_days = 35
history_days = 1095
stretches = 100
unlabelled_frames = 100
vectors = 100
"""


def test_settings(sqlite_store, tmp_path):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    bench.hear(belt.frame(texture("good", 0)), belt.vector(np.ones((1, 4), "f4"), "0" * 16))

    def use(text):
        (tmp_path / "trainer.toml").write_bytes(text)
        settings = read_settings(tmp_path)
        settings.web.url()
        settings.private_key_file.exists()
        list(prune(sqlite_store, settings.retention, time.time()))

    assert fuzz(use, [SETTINGS], cases=200, allowed=(BeltgradeError, OSError))


def mutate_page(data, rng):
    """Most of a small database is empty space, and any change of length is plain at once."""
    while not data[at := rng.randrange(len(data))]:
        pass
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


@pytest.mark.parametrize("damaged_before_its_checksum", [False, True])
def test_backups(tmp_path, damaged_before_its_checksum):
    file = unpacked("0002.backup", tmp_path / "backup")
    new = TrainerSettings(folder=tmp_path / "new")
    if not damaged_before_its_checksum:
        add_checksum(file)
    whole = file.read_bytes()

    def restore(data):
        shutil.rmtree(new.folder, ignore_errors=True)
        file.write_bytes(data)
        if damaged_before_its_checksum:
            add_checksum(file)
        backup.restore(file, new, actor="tester")
        with closing(Store(new.database_url)) as store:
            assert count(store, schema.models)
        assert damaged_before_its_checksum or data == whole

    def mutate(data, rng):
        return rng.choice([mutate_page, mutate_page, mutate_bytes])(data or b"?", rng)

    fuzz(restore, [whole], mutate, cases=15)
