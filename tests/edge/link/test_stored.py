"""What a board of the first release left on its disk, and said to its trainer, is still read whole.

The files in stored/ were written by that release, and must never be written again.
"""

import json
import shutil

import pytest

from beltgrade_edge.outbox.boot_marker import BootMarker
from beltgrade_edge.outbox.spool import TIERS, Spool
from beltgrade_edge.updates.model_store import ModelStore
from beltgrade_protocol.messages import FROM_BOARDS, decode
from beltgrade_protocol.wire import sha256
from tests.edge.link.helpers import BOOT, CLOCK, RELEASED_MESSAGES, STORED, read_message
from tests.released.helpers import assert_kept


@pytest.fixture
def link(tmp_path):
    return shutil.copytree(STORED / "link-1", tmp_path / "link")


def test_a_spool_and_its_bookmark(link):
    spool = Spool(link / "spool", 10**9)
    found = {entry: segment.read(entry) for t in TIERS for segment, entry in spool.waiting(t)}
    digests = {f"{e.kind} {e.seq}": sha256(payload)[:16] for e, payload in found.items()}
    assert digests == json.loads((STORED / "spool-1.json").read_text()) and not spool.damaged
    bookmark = BootMarker(link / "bookmark", BOOT, CLOCK)
    assert bookmark.unclean and bookmark.previous.seq == max(entry.seq for entry in found)
    for entry, payload in found.items():
        record = decode(f"beltgrade/v1/b1/up/{entry.kind}", payload)
        assert (record.boot, record.seq) == (bookmark.previous.boot, entry.seq)


def test_a_deployed_model(link):
    holdings = ModelStore(link)
    assert not holdings.forgotten and holdings.index.applied == 2
    assert holdings.load(holdings.index.recipes["rice"]).reject_classes == ("reject",)


def test_every_kind_of_message():
    kinds = set()
    for topic, payload in RELEASED_MESSAGES.items():
        message, sent = read_message(topic, payload), json.loads(payload)
        sent = json.loads(sent["signed"]) if "signed" in sent else sent
        if message.kind == "preview":  # its vectors, which nothing read, are no longer sent
            for lane in sent["lanes"]:
                del lane["description"]
        assert_kept(sent, json.loads(message.encode()), topic, tolerance=0)
        kinds.add(message.kind)
    assert kinds == {*FROM_BOARDS, "ack", "chunk", "command", "deployment"}
