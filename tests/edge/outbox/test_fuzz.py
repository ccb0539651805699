"""Damaged files are refused or survived. tests/fuzzing.py says how to run more."""

import json
import math
import shutil
import struct
import tempfile
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from beltgrade_edge.config.fleet import FleetConfig
from beltgrade_edge.outbox import segments
from beltgrade_edge.outbox.journal import Journal
from beltgrade_edge.outbox.process_messages import Startup
from beltgrade_edge.outbox.reporter import Reporter
from beltgrade_edge.outbox.spool import Spool
from beltgrade_protocol.messages import decode
from beltgrade_protocol.orders import Ack
from tests.edge.outbox.helpers import (
    BOOT,
    FLEET,
    STORED,
    belt_verdict,
)
from tests.fuzzing import fuzz, mutate_bytes
from tests.protocol.helpers import mutate_json

MARK = json.loads((STORED / "link-1/bookmark").read_text())


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)


def test_acknowledgements_release_only_what_they_name(tmp_path):
    def acknowledge(payload):
        ack = Ack.decode(payload, "b1")
        spool = Spool(shutil.copytree(STORED / "link-1/spool", tmp_path, dirs_exist_ok=True), 10**9)
        named = {
            entry
            for _, entry in spool.waiting("verdicts")
            if entry.boot == ack.boot and any(a <= entry.seq <= b for a, b in ack.seqs)
        }
        assert set(spool.acknowledge(ack.boot, ack.seqs)) == named

    ack = Ack(board="b1", boot=MARK["boot"], seqs=[(0, 3), (MARK["seq"] - 9, MARK["seq"])])
    fuzz(acknowledge, [ack.encode()], mutate_json, cases=100)


def start_on(name, content, spool_hours=72):
    """Start a board's link on the released files, with one replaced. Returns what it sends."""
    sent = []
    broker = SimpleNamespace(
        connected=True,
        backlog_bytes=0,
        flapping=False,
        fits=lambda *_: True,
        publish=lambda *message: not sent.append(message),
        stop=lambda: None,
    )
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(STORED / "link-1", Path(folder, "link")) / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        config = FleetConfig(**FLEET, spool_hours=spool_hours)
        startup = Startup(config, Path(folder), MARK["clock"], BOOT, time.monotonic())
        reporter = Reporter(startup, broker)
        reporter.uplink._window = 1000
        reporter.flush()
        for _ in range(2):
            reporter.maintain()
        assert math.isfinite(reporter.backlog_s())
        reporter.close(clean=True)
    assert any(topic.endswith("/boot") for topic, _ in sent)
    return sent


def test_a_damaged_segment_gives_up_only_whole_records():
    name = min(p.relative_to(STORED / "link-1") for p in STORED.glob("link-1/spool/*.verdicts"))
    original = (STORED / "link-1" / name).read_bytes()

    def deliver(content):
        for topic, payload in start_on(name, content):
            decode(topic, payload)

    fuzz(deliver, [original], cases=60, allowed=())
    # Past the checksum, as if the damage had been done in memory; the spool is full, too.
    size = struct.unpack_from("<I", original, 6)[0]

    def deliver_with_checksum(record):
        content = original[:2] + struct.pack("<I", zlib.crc32(record)) + record
        for spool_hours in (72, 0.0001):
            start_on(name, content, spool_hours)

    def mutate_head(record, rng):
        return mutate_bytes(record[:64], rng) + record[64:]

    first = original[6 : segments.HEADER_BYTES + size]
    fuzz(deliver_with_checksum, [first], mutate_head, cases=40, allowed=())


def test_a_record_that_claims_more_than_its_file_holds_is_never_sent():
    segment = min(STORED.glob("link-1/spool/*.verdicts")).read_bytes()
    record = struct.pack("<I", 2**31) + segment[10 : segments.HEADER_BYTES] + b"torn"
    content = segment[:2] + struct.pack("<I", zlib.crc32(record)) + record
    assert b"torn" not in [payload for _, payload in start_on("spool/v1-0.verdicts", content)]


def test_a_segment_full_of_false_starts_is_read_quickly():
    false_start = b"\xbe\x17" + bytes(4) + struct.pack("<I", 500_000)
    name = "spool/v1-000000000000.verdicts"
    fuzz(lambda data: start_on(name, data), [b""], lambda *_: false_start * 100_000, cases=1)


def test_a_damaged_boot_marker_or_journal_never_costs_the_boot(tmp_path):
    Journal(tmp_path, MARK["clock"]).append([belt_verdict(0, 20), belt_verdict(20, 40)], 1000)
    [journal] = tmp_path.iterdir()
    for name, sample in (
        ("bookmark", json.dumps(MARK).encode()),
        (f"journal/{journal.name}", journal.read_bytes()),
    ):

        def start(content, name=name):
            for topic, payload in start_on(name, content):
                decode(topic, payload)

        fuzz(start, [sample], mutate_json, cases=60, allowed=())
