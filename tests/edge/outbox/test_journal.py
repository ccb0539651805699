import json
import shutil
import zlib
from dataclasses import replace

from beltgrade.model.verdict import Box, Verdict
from beltgrade_edge.outbox import journal
from beltgrade_edge.outbox.batches import batch_fields
from beltgrade_edge.outbox.journal import Journal
from beltgrade_protocol.verdict import Settings
from tests.edge.outbox.helpers import BOOT, CLOCK, belt_verdict
from tests.released.helpers import STORED

VERSION_1 = STORED / "board/board.state/link/journal"
OLD_CLOCK = "bdaa7b73767743e9"


def test_it_keeps_what_is_not_spooled_yet_and_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "FILE_S", 0)
    Journal(tmp_path, BOOT).append([belt_verdict(0, 1)], 1000)  # from before a reboot
    own = Journal(tmp_path, CLOCK)
    noted = [own.append([belt_verdict(mm, mm + 1)] * 2, 1000) for mm in range(100)]
    assert list(own.since(0)) == noted[-journal.MAX_FILES :]
    own.delete_through(noted[-3].first)
    assert list(own.since(0)) == noted[-3:] and len(list(tmp_path.iterdir())) == 3
    assert list(own.since(noted[-3].last)) == noted[-2:]


def test_a_torn_line_costs_only_itself_and_a_dead_disk_nothing(tmp_path):
    own = Journal(tmp_path, CLOCK)
    own.append([belt_verdict(0, 1)], 1000)
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    whole = own.append([belt_verdict(1, 2)], 1000)
    assert list(own.since(0)) == [whole]
    assert Journal(path, CLOCK).append(whole.verdicts, 1000).verdicts == whole.verdicts


def test_a_record_made_from_the_journal_is_the_same_and_regions_cost_nothing(tmp_path):
    region = Verdict(label="reject", score=0.6, reject=True, box=Box(0, 0, 9, 9))
    verdicts = [
        replace(belt_verdict(0, 20, lane=1), unfamiliar=True, regions=(region,) * 50),
        replace(belt_verdict(20, 40, label="reject"), action="suppressed", suppressed_by="duty"),
        belt_verdict(40, 60, reason="late"),
        replace(belt_verdict(60, 61), measurements={"length_mm": 6.5, "area_mm2": 11.0}),
    ]
    own = Journal(tmp_path, CLOCK)
    own.append(verdicts, 1000)
    [read] = own.since(0)
    assert batch_fields(read.verdicts, 1000) == batch_fields(verdicts, 1000)
    assert not read.verdicts[0].regions


def test_version_1_is_read_before_version_2_which_is_no_larger(tmp_path):
    lines = [line for path in sorted(VERSION_1.iterdir()) for line in path.read_bytes().split()]
    written = [json.loads(text) for text in lines[1::2]]
    own = Journal(shutil.copytree(VERSION_1, tmp_path / "journal"), OLD_CLOCK)
    own._next = 10**15
    old = list(own.since(0))
    assert [(one.first, len(one.verdicts)) for one in old] == [
        (one["first"], len(one["verdicts"])) for one in written
    ]
    for one in old:
        own.append(one.verdicts, one.speed_mm_s)
    size = {v: sum(p.stat().st_size for p in tmp_path.glob(f"*/v{v}-*")) for v in (1, 2)}
    assert 0 < size[2] <= size[1]
    both = list(own.since(0))
    assert both[: len(old)] == old and len(both) == 2 * len(old)
    own.delete_through(10**15)
    assert not list(tmp_path.glob("*/v1-*")) and list(own.since(0)) == both[len(old) :]


def test_version_1_words_are_translated(tmp_path):
    line = json.loads(min(VERSION_1.iterdir()).read_bytes().split()[1])
    [reject] = line["verdicts"]
    reject["settings"] |= {"lot": "", "recipe": "r" * 300}
    ungraded = {"label": None, "score": None}
    line["verdicts"] += [
        reject | {"action": "suppressed", "suppressed_reason": "disarmed"},
        reject | {"label": "good", "reject": False, "action": "passed"},
        reject | ungraded | {"judgement": "empty", "reject": False, "action": "passed"},
        reject | ungraded | {"judgement": "uninspected", "uninspected_reason": "late"},
    ]
    text = json.dumps(line).encode()
    (tmp_path / f"v1-{CLOCK}-1").write_bytes(b"%08x %s" % (zlib.crc32(text), text))
    [read] = Journal(tmp_path, CLOCK).since(0)
    assert [(v.judgement, v.label, v.reason, v.suppressed_by) for v in read.verdicts] == [
        ("graded", "reject", "class", None),
        ("graded", "reject", "class", "disarmed"),
        ("graded", "good", None, None),
        ("empty", "empty", None, None),
        ("uninspected", "uninspected", "late", None),
    ]
    model = reject["settings"]["model_id"]
    assert read.verdicts[0].settings == Settings(
        recipe="r" * 200, model=model, sensitivity=0.7, reject_classes=("reject",), armed=True
    )
