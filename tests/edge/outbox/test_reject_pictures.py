from dataclasses import replace

import numpy as np
import pytest

from beltgrade.images import decode_image
from beltgrade.model.verdict import Box, Verdict
from beltgrade_edge.config.fleet import FleetConfig
from beltgrade_edge.outbox.reject_pictures import BURST, PICTURE_BYTES, RejectPictures
from beltgrade_edge.outbox.spool import Spool
from beltgrade_protocol import messages
from beltgrade_protocol.records import RejectRecord, TileGeometry
from beltgrade_protocol.verdict import BeltVerdict
from tests.edge.outbox.helpers import BOOT, CLOCK, FLEET, SETTINGS, entry, frame

GOOD = Verdict(label="good", score=0.9, reject=False)
BAD = Verdict(label="reject", score=0.8, reject=True, reason="class")
STONE = replace(GOOD, reject=True, reason="anomaly", anomaly=3.0, box=Box(2, 4, 10, 12))
SUSPECT = replace(GOOD, anomaly=0.8, box=Box(20, 0, 28, 4))
WITH_STONE = replace(STONE, box=None, regions=(STONE, SUSPECT))
DEFAULT_RATE = FleetConfig(**FLEET).rejects_per_hour


def piece(verdict, number, **belt):
    """Frame `number` lies from half a millimetre before that position to as far after it."""
    place = {"frame": number, "start_mm": number - 0.5, "end_mm": number + 0.5, "lane": 0}
    action = "fired" if verdict.reject else "passed"
    return BeltVerdict.of(verdict, **{"settings": SETTINGS, "action": action} | place | belt)


def pieces_of(tile, number):
    return [piece(one, number) for one in (tile.regions or [tile]) if one is not SUSPECT]


def run(tiles, settle=pieces_of, per_hour=DEFAULT_RATE, pixels=None, fps=50, transit=3):
    """The records that a board sends, as the trainer would read them."""
    drafts = []
    pictures = RejectPictures(per_hour, TileGeometry(tile_size_px=(32, 32)), 1.0, drafts.append)
    tiles = [*tiles, *[GOOD] * (transit + 1)]
    for number, tile in enumerate(tiles):
        pictures.see(frame(number, SETTINGS, tile, pixels=pixels, fps=fps))
        if number >= transit:
            pictures.settle(settle(tiles[number - transit], number - transit))
    identity = {"board": "b1", "boot": BOOT, "clock": CLOCK, "seq": 0, "wall_s": 0}
    sent = [RejectRecord(**identity, **draft.fields) for draft in drafts]
    return [messages.decode(one.topic, one.encode()) for one in sent]


def test_a_spot_goes_with_its_lossless_tile_and_what_the_valve_did():
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)

    def disarmed(tile, number):
        shut = {"action": "suppressed", "suppressed_by": "disarmed"}
        return [replace(one, **shut) for one in pieces_of(tile, number)]

    [record] = run([GOOD, WITH_STONE, GOOD], disarmed, pixels=pixels)
    assert record.topic == "beltgrade/v1/b1/up/rejects" and record.at_s == 100.02
    assert np.array_equal(decode_image(record.png, "the tile"), pixels)
    [reject] = record.rejects
    assert (reject.grade, reject.action, reject.suppressed_by) == (STONE, "suppressed", "disarmed")


def test_a_spot_that_overlapping_frames_both_saw_is_sent_once():
    sent = run([WITH_STONE] * 2, lambda tile, n: [piece(STONE if n == 1 else GOOD, n)])
    assert [one.at_s for one in sent] == [100.02]


def test_a_suspect_is_sent_only_if_its_other_half_made_it_a_reject():
    tile = replace(GOOD, regions=(SUSPECT,))
    whole = replace(SUSPECT, reject=True, reason="anomaly", anomaly=1.4)
    [record] = run([tile, tile], lambda _, n: [piece(whole if n == 1 else GOOD, n)])
    assert [one.grade for one in record.rejects] == [whole]


def test_each_rejected_object_of_a_tile_is_listed_with_its_own_action():
    objects = [
        replace(one, box=Box(n * 8, 0, n * 8 + 6, 6)) for n, one in enumerate([BAD, GOOD, BAD])
    ]
    tile = replace(BAD, per_object=True, regions=tuple(objects))
    [record] = run([tile], lambda one, n: pieces_of(one, n)[:2])
    assert [(one.grade.box.left, one.action) for one in record.rejects] == [
        (0, "fired"),
        (16, None),
    ]


def test_a_bad_lot_is_sampled_and_does_not_crowd_out_a_stone():
    tiles = [WITH_STONE if number % 1000 == 3 else BAD for number in range(7200)]
    large = np.zeros((1000, 1000), np.uint8)  # only eight of these are held at once
    sent = run(tiles, pixels=large, fps=2, transit=20)
    reasons = [one.rejects[0].grade.reason for one in sent]
    assert reasons.count("anomaly") == 8
    assert reasons.count("class") == pytest.approx(BURST + DEFAULT_RATE / 2, abs=3)


def test_large_pictures_go_less_often_and_none_if_the_rate_is_zero():
    noise = np.random.default_rng(0).integers(0, 256, (1000, 1000), np.uint8)
    sent = run([WITH_STONE] * 600, pixels=noise, fps=1)
    allowed = (BURST + DEFAULT_RATE / 2 / 6) * PICTURE_BYTES
    assert allowed / 2 < sum(len(one.png) for one in sent[:-1]) < allowed
    assert run([WITH_STONE, BAD], per_hour=0) == []


def test_a_full_spool_drops_these_pictures_before_anything_else(tmp_path):
    spool = Spool(tmp_path, 16_000)
    kinds = ["verdicts", "vectors", "frames", *["rejects"] * 40]
    for seq, kind in enumerate(kinds):
        spool.append(*entry(kind, seq, 1000), seq)
    assert {loss.kind for _, loss in spool.losses} == {"rejects"}
