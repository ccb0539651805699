import errno
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beltgrade_edge.outbox import segments
from beltgrade_edge.outbox import spool as spool_module
from beltgrade_edge.outbox.boot_marker import BootMarker
from beltgrade_edge.outbox.spool import TIERS, Spool
from tests.edge.outbox.helpers import BOOT, CLOCK, entry

KINDS = ("alarms", "verdicts", "vectors", "frames")


def contents(spool):
    return {e.seq: s.read(e) for tier in TIERS for s, e in spool.waiting(tier)}


def lost_seqs(spool):
    return [n for _, loss in spool.losses for a, b in loss.seqs for n in range(a, b + 1)]


def fill(spool, kinds, size=100, first=0):
    made = {}
    for seq, kind in enumerate(kinds, first):
        record, made[seq] = entry(kind, seq, size)
        spool.append(record, made[seq], seq)
    return made


@given(
    st.lists(
        st.one_of(
            st.tuples(st.sampled_from(KINDS), st.integers(20, 600)),
            st.tuples(st.just("ack"), st.integers(0, 40)),
            st.tuples(st.sampled_from(["kill", "maintain"]), st.just(0)),
        ),
        min_size=30,
        max_size=120,
    )
)
def test_every_record_is_acknowledged_or_waiting_or_counted_as_lost(steps):
    with tempfile.TemporaryDirectory() as folder:
        spool, made, acked, lost = Spool(Path(folder), 6000), {}, set(), []
        for seq, (step, number) in enumerate(steps):
            if step == "ack":
                contents(spool)
                acked |= {e.seq for e in spool.acknowledge(BOOT, [(number, number + 9)])}
            elif step == "kill":
                lost += lost_seqs(spool)
                spool = Spool(Path(folder), 6000)
            elif step == "maintain":
                spool.maintain(seq + 30)
            else:
                made |= fill(spool, [step], number, seq)
            on_disk = sum(path.stat().st_size for path in Path(folder).iterdir())
            assert on_disk == spool.size <= 6000
        waiting, lost = contents(spool), lost + lost_seqs(spool)
        assert waiting.items() <= made.items()
        assert acked | set(waiting) | set(lost) == set(made)
        assert len(lost) == len(set(lost))
        assert not set(lost) & set(waiting)


def test_a_full_spool_gives_up_images_then_vectors_then_the_oldest_verdicts(tmp_path):
    spool = Spool(tmp_path, 32_000)
    fill(spool, ["alarms", *["verdicts", "vectors", "frames"] * 15], 600)
    assert not spool.losses
    made = fill(spool, ["verdicts"] * 60, 600, first=100)
    kinds = [loss.kind for _, loss in spool.losses]
    assert kinds == sorted(kinds, key=["frames", "vectors", "verdicts"].index)
    assert set(kinds) == {"frames", "vectors", "verdicts"}
    first_verdicts = next(loss for _, loss in spool.losses if loss.kind == "verdicts")
    assert (first_verdicts.start_s, first_verdicts.clock) == (1, CLOCK)
    assert {0, max(made)} <= set(contents(spool))


def test_an_acknowledgement_for_another_boot_or_an_absurd_range_is_harmless(tmp_path):
    spool = Spool(tmp_path, 10**6)
    made = fill(spool, KINDS)
    assert not spool.acknowledge("ee" * 8, [(0, 2**52)])
    assert contents(spool) == made
    assert len(spool.acknowledge(BOOT, [(1, 2**52)])) == 3


def test_a_torn_end_is_dropped_and_damage_costs_only_its_record(tmp_path):
    made = fill(Spool(tmp_path, 10**6), ["verdicts"] * 5)
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(b"verdicts 1", b"verdicts X")[:-7])
    spool = Spool(tmp_path, 10**6)
    assert contents(spool) == {seq: made[seq] for seq in (0, 2, 3)}
    assert spool.damaged == {"verdicts": 1}


def test_files_of_a_newer_release_are_left_alone(tmp_path):
    newer = tmp_path / "v2-000000000001.verdicts"
    newer.write_bytes(b"unknown")
    spool = Spool(tmp_path, 10**6)
    spool.close()
    assert spool.newer_files and newer.exists() and not contents(spool)


def test_it_syncs_only_what_goes_unacknowledged(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(segments, "sync_path", synced.append)
    spool = Spool(tmp_path, 10**9)
    for seq in range(600):
        fill(spool, ["verdicts"], first=seq)
        spool.maintain(seq + 0.1)
        spool.acknowledge(BOOT, [(seq, seq)])
        spool.maintain(seq + 0.2)
        assert spool.size < 25 * (100 + segments.HEADER_BYTES)
    assert not synced
    for seq in range(600, 660):
        fill(spool, ["verdicts"], first=seq)
        spool.maintain(seq + 0.1)
    assert 15 <= len(synced) <= 22


def test_a_long_outage_does_not_grow_the_index(tmp_path, monkeypatch):
    monkeypatch.setattr(spool_module, "SEGMENT_BYTES", 2000)
    monkeypatch.setattr(segments, "sync_path", lambda _: None)
    spool = Spool(tmp_path, 10**9)
    made = fill(spool, ["verdicts"] * 2000)
    assert sum(len(segment.pending) for segment in spool._indexed) < 60
    assert contents(spool) == made


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A disk of `disk.room` bytes."""
    real_append, real_write = segments.Segment.append, Path.write_bytes

    def need(data):
        if sum(path.stat().st_size for path in tmp_path.iterdir()) + len(data) > append.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return data

    def append(segment, record, payload):
        real_append(segment, record, need(payload) if segment.on_disk else payload)

    monkeypatch.setattr(segments.Segment, "append", append)
    monkeypatch.setattr(Path, "write_bytes", lambda path, data: real_write(path, need(data)))
    return append


def test_on_a_full_disk_images_make_room_for_verdicts(tmp_path, disk):
    disk.room = 5000
    spool = Spool(tmp_path, 10**9)
    fill(spool, ["frames"], 4500)
    made = fill(spool, ["verdicts"] * 10, first=1)
    assert contents(Spool(tmp_path, 10**9)) == made
    assert lost_seqs(spool) == [0]


def test_with_no_disk_it_holds_what_memory_allows_and_recovers(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(spool_module, "MEMORY_BYTES", 5000)
    disk.room = 0
    spool = Spool(tmp_path, 16_000)
    made = fill(spool, ["verdicts"] * 100)
    assert "No space" in spool.disk_problem
    assert spool.size <= 5000
    assert sorted([*lost_seqs(spool), *contents(spool)]) == sorted(made)
    disk.room = 10**9
    spool.acknowledge(BOOT, [(0, 99)])
    spool.maintain(200)
    made = fill(spool, ["verdicts"], first=200)
    assert spool.disk_problem is None
    assert contents(Spool(tmp_path, 16_000)) == made


@pytest.mark.parametrize("stops", [False, True])
def test_what_was_held_in_memory_reaches_the_disk_once_it_has_room(tmp_path, disk, stops):
    disk.room = 0
    spool = Spool(tmp_path, 10**9)
    made = fill(spool, ["verdicts"] * 5)
    assert not list(tmp_path.iterdir())
    disk.room = 10**9
    spool.close() if stops else spool.maintain(10)
    assert contents(Spool(tmp_path, 10**9)) == contents(spool) == made


def test_a_kill_loses_nothing_once_a_record_has_come_after_the_disk_is_back(tmp_path, disk):
    disk.room = 0
    spool = Spool(tmp_path, 10**9)
    made = fill(spool, KINDS)
    disk.room = 10**9
    made |= fill(spool, ["verdicts"], first=4)
    assert contents(Spool(tmp_path, 10**9)) == made and spool.disk_problem is None


@pytest.mark.parametrize("clean", [True, False])
def test_the_next_boot_learns_where_the_last_ended(tmp_path, clean):
    first = BootMarker(tmp_path / "mark", BOOT, CLOCK)
    assert (first.previous, first.unclean) == (None, False)
    first.advance(entry("verdicts", 7)[0])
    first.advance(entry("alarms", 8)[0])
    first.close(clean)
    second = BootMarker(tmp_path / "mark", "ff" * 8, CLOCK)
    assert (second.previous.boot, second.previous.seq, second.previous.end_s) == (BOOT, 8, 7)
    assert second.unclean != clean
