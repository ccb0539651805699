import time

import numpy as np
import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.images import decode_image
from beltgrade.model.verdict import Box
from beltgrade_trainer.fleet.recipes import create_recipe
from beltgrade_trainer.labels.gallery import crop_png, mark_good, unmark_good
from beltgrade_trainer.labels.labelling import frame_png, labelling_queue
from beltgrade_trainer.reports.pictures import gallery
from beltgrade_trainer.settings import Retention
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.retention import prune
from beltgrade_trainer.training.training_set import (
    Described,
    examples_in,
    labelled_frames,
    rows_taught,
)
from tests.trainer.helpers import BROKEN, Belt, Bench, count, open_alarms, rows, spot, texture

TILE = texture("good", 0, (128, 512))


def start(store, classes=("good", "broken"), preset="bulk"):
    bench = Bench(store)
    bench.do(create_recipe, "rice", classes=classes, reject_classes=["broken"], preset=preset)
    return bench, bench.join(Belt())


def look(store, **filters):
    with store.read() as db:
        return gallery(db, **filters)


def labels(store):
    return [frame.label for frame in rows(store, schema.frames)]


def test_the_gallery_is_filtered_and_says_what_it_is_a_sample_of(store):
    bench, belt = start(store)
    other = bench.join(Belt("belt-2"))
    belt.change(lot="A")
    twice = belt.rejects(TILE, spot(), spot(left=400))
    bench.hear(twice, twice, belt.rejects(TILE, BROKEN), belt.rejected(anomaly=2, remainder=1))
    bench.hear(
        belt.rejected(**{"class": 40}), other.rejects(TILE, spot()), other.rejected(anomaly=5)
    )

    def counts(**filters):
        found = look(store, **filters)
        sampled = {one.reason: (one.pictures, one.rejects) for one in found.reasons}
        return [one.id for one in found.rejects], sampled

    assert counts() == ([4, 3, 2, 1], {"class": (1, 40), "anomaly": (3, 7)})
    assert counts(lot="A", reason="anomaly") == ([2, 1], {"class": (1, 40), "anomaly": (2, 2)})
    assert counts(board="belt-2") == ([4], {"anomaly": (1, 5)})
    assert counts(before=3, limit=1)[0] == [2]
    assert counts(lot="B") == counts(start_s=0, end_s=3600) == ([], {})
    with store.read() as db:
        assert labelling_queue(db, "rice") == []


@pytest.mark.parametrize("left, top", [(0, 0), (250, 60), (504, 120)])
def test_a_crop_is_the_tiles_own_pixels_around_the_spot(sqlite_store, left, top):
    bench, belt = start(sqlite_store)
    bench.hear(belt.rejects(TILE, spot(left, top)))
    crop = look(sqlite_store).rejects[0].crop
    assert crop.left <= left <= crop.right - 8 and crop.top <= top <= crop.bottom - 8
    with sqlite_store.read() as db:
        shown = decode_image(crop_png(db, 1), "the crop")
    assert np.array_equal(shown, TILE[crop.top : crop.bottom, crop.left : crop.right])
    assert shown.shape == (72, 96)


def test_a_box_outside_its_tile_is_refused(sqlite_store):
    bench, belt = start(sqlite_store)
    bench.hear(belt.rejects(TILE, spot(left=505)))
    assert "impossible box" in open_alarms(sqlite_store)["bad_message"].message
    assert not count(sqlite_store, schema.rejects)


def test_a_tile_is_learned_only_while_all_of_its_rejects_are_said_to_be_good(store):
    bench, belt = start(store)
    bench.hear(belt.rejects(TILE, spot(), spot(left=400)))
    first = bench.do(mark_good, 1)
    assert (first.good_by, first.learned_as, labels(store)) == ("tester", None, [])
    assert bench.do(mark_good, 2).learned_as == "good" and labels(store) == ["good"]
    with store.read() as db:
        assert np.array_equal(decode_image(frame_png(db, 1), "the frame"), TILE)
    assert bench.do(unmark_good, 1).good_by is None and labels(store) == [None]
    bench.do(mark_good, 1)
    bench.do(mark_good, 1)
    assert [one.label for one in rows(store, schema.labels)] == ["good", None, "good"]


def test_the_class_is_never_guessed_among_several_that_pass(sqlite_store):
    bench, belt = start(sqlite_store, ("good", "chalky", "broken"))
    bench.hear(belt.rejects(TILE, BROKEN))
    for label in (None, "broken"):
        with pytest.raises(BeltgradeError, match=r"classes that pass in 'rice' \(good, chalky\)"):
            bench.do(mark_good, 1, label)
    assert bench.do(mark_good, 1, "CHALKY").learned_as == "chalky"


def test_an_object_that_was_good_teaches_only_itself(store):
    bench, belt = start(store, ("good", "chalky", "broken"), preset="parts")
    boxes = [Box(10, 10, 50, 50), Box(14, 14, 54, 54), Box(200, 10, 240, 50)]  # the last passed
    bench.hear(belt.rejects(TILE, *(BROKEN.changed(box=box) for box in boxes[:2])))

    def taught():
        with store.read() as db:
            examples = examples_in(db, "rice", labelled_frames(db, "rice"))
        seen = {1: [Described(number, box) for number, box in enumerate(boxes)]}
        return {one.label: own for one, own in rows_taught(examples, seen).items()}

    assert bench.do(mark_good, 2, "chalky").learned_as == "chalky"
    assert [one.learned_as for one in look(store).rejects] == ["chalky", None]
    assert taught() == {"chalky": [1]}
    bench.do(mark_good, 1, "good")
    assert taught() == {"good": [0], "chalky": [1]}
    assert bench.do(unmark_good, 2).learned_as is None
    assert taught() == {"good": [0]}


def test_retention_keeps_the_newest_of_each_reason_and_whatever_is_learned(store):
    bench, belt = start(store)
    bench.hear(belt.rejects(TILE, spot()), *(belt.rejects(TILE, BROKEN) for _ in range(5)))
    bench.do(mark_good, 2)
    list(prune(store, Retention(reject_pictures=2, unlabelled_frames=1), time.time()))
    assert [one.id for one in look(store).rejects] == [6, 5, 1]
    assert count(store, schema.reject_pictures) == count(store, schema.rejects) == 3
    assert labels(store) == ["good"]
