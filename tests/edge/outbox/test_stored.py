"""What a board of the first release left on its disk is still read whole.

The files in stored/ were written by that release, and must never be written again.
"""

import json
import shutil

import pytest

from beltgrade_edge.outbox.boot_marker import BootMarker
from beltgrade_edge.outbox.spool import TIERS, Spool
from beltgrade_edge.updates.model_store import ModelStore
from beltgrade_protocol.messages import decode
from beltgrade_protocol.wire import sha256
from tests.edge.outbox.helpers import BOOT, CLOCK, STORED


@pytest.fixture
def link(tmp_path):
    return shutil.copytree(STORED / "link-1", tmp_path / "link")


def test_a_spool_and_its_boot_marker(link):
    spool = Spool(link / "spool", 10**9)
    found = {entry: segment.read(entry) for t in TIERS for segment, entry in spool.waiting(t)}
    digests = {f"{e.kind} {e.seq}": sha256(payload)[:16] for e, payload in found.items()}
    assert digests == json.loads((STORED / "spool-1.json").read_text()) and not spool.damaged
    marker = BootMarker(link / "bookmark", BOOT, CLOCK)
    assert marker.unclean and marker.previous.seq == max(entry.seq for entry in found)
    for entry, payload in found.items():
        record = decode(f"beltgrade/v1/b1/up/{entry.kind}", payload)
        assert (record.boot, record.seq) == (marker.previous.boot, entry.seq)


def test_a_deployed_model(link):
    store = ModelStore(link)
    assert not store.index_lost and store.index.applied == 2
    assert store.load(store.index.recipes["rice"]).reject_classes == ("reject",)
