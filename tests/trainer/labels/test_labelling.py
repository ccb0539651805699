import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.images import decode_image, encode_png
from beltgrade_trainer.fleet import control
from beltgrade_trainer.fleet.recipes import change_recipe, create_recipe
from beltgrade_trainer.labels import uploads
from beltgrade_trainer.labels.batches import undo_label
from beltgrade_trainer.labels.labelling import (
    frame_png,
    label_bag,
    labelling_queue,
    set_label,
)
from beltgrade_trainer.labels.renaming import rename_class
from beltgrade_trainer.labels.upload_log import undo_upload
from beltgrade_trainer.store import schema
from tests.trainer.helpers import Belt, Bench, count, model_file, rows, texture

pytestmark = pytest.mark.usefixtures("clock")


def with_frames(store, reasons):
    bench = Bench(store)
    belt = bench.join(Belt())
    bench.do(create_recipe, "rice", classes=["good", "broken"], reject_classes=["broken"])
    bench.hear(*(belt.frame(texture("good", n), reason) for n, reason in enumerate(reasons)))
    return bench, belt


def labels(store):
    return [frame.label for frame in rows(store, schema.frames)]


def test_every_change_is_kept_and_each_person_undoes_their_own(store):
    bench, _ = with_frames(store, ["random"] * 3)
    assert bench.do(set_label, [1, 2], "Good", actor="day") == 2
    assert bench.do(set_label, [1, 2], "good", actor="day") == 0
    bench.do(set_label, [1], "broken", actor="day")
    bench.do(set_label, [2, 3], "broken", actor="night")
    assert bench.do(undo_label, "rice", actor="day") == 1
    assert labels(store) == ["good", "broken", "broken"]
    assert bench.do(undo_label, "rice", actor="day") == 1  # frame 2 has been corrected since
    assert bench.do(undo_label, "rice", actor="day") is None
    history = rows(store, schema.labels, schema.labels.c.frame_id == 1)
    assert [change.label for change in history] == ["good", "broken", "good", None]


def test_labels_and_uploads_are_undone_after_their_classes_were_renamed(store):
    bench, _ = with_frames(store, ["random"])
    png = encode_png(texture("good", 9))
    for upload, label in (("first", "good"), ("second", "broken")):
        uploads.upload_image(store, "rice", "a.png", png, actor="qa", label=label, upload_id=upload)
    for label in ("broken", "good"):
        bench.do(set_label, [1], label)
    for old, new in (("good", "spare"), ("broken", "good"), ("spare", "broken")):  # a swap
        bench.do(rename_class, "rice", old, new)
    assert labels(store) == ["broken", "good"]
    bench.do(undo_upload, "second")
    bench.do(set_label, [1], None)
    for label in ("broken", "good", None):
        assert bench.do(undo_label, "rice") == 1
        assert labels(store) == [label, "broken"]


@pytest.mark.parametrize("name", ["a\u200cb", "x'; DROP TABLE recipes; --", "%s/+#"])
def test_any_text_can_name_a_recipe(store, name):
    bench = Bench(store)
    bench.do(create_recipe, name)
    bench.do(change_recipe, name, classes=[name])
    assert rows(store, schema.recipes)[0].classes == [name]


def test_a_wrong_class_or_frame_labels_nothing(store):
    bench, _ = with_frames(store, ["random"])
    with pytest.raises(BeltgradeError, match="not a class of 'rice' \\(good, broken\\)"):
        bench.do(set_label, [1], "god")
    with pytest.raises(BeltgradeError, match="no frame 2"):
        bench.do(set_label, [1, 2], "good")
    assert labels(store) == [None]


def test_a_lab_result_labels_a_bags_frames_even_those_that_come_later(store):
    bench, belt = with_frames(store, [])
    bag = bench.do(control.take_sample, "belt-1", 20)
    [command] = bench.step()
    assert (command.bag, command.window_s) == (bag, 20)
    sampled = [belt.frame(texture("good", n), "sample", bag=bag, healthy=n != 1) for n in range(4)]
    bench.hear(*sampled[:3])
    with store.read() as db:
        assert labelling_queue(db, "rice") == []
    assert bench.do(label_bag, bag, "broken") == 2
    bench.hear(sampled[3])
    assert labels(store) == ["broken", None, "broken", "broken"]
    bench.do(set_label, [1], "good")
    assert bench.do(label_bag, bag, "broken") == 0
    assert labels(store)[0] == "good"


def test_every_fourth_frame_in_the_queue_is_a_random_one(store):
    bench, _ = with_frames(store, ["random"] * 5 + ["uncertain"] * 12)
    bench.do(set_label, [17], "good")
    with store.write() as db:
        db.execute(schema.frames.update().where(schema.frames.c.id == 6).values(queue_rank=0))
        queue = labelling_queue(db, "rice", 8)
        assert len({frame.id for frame in labelling_queue(db, "rice", 100)}) == 16
    assert [frame.reason == "random" for frame in queue] == [False, False, False, True] * 2
    assert [frame.id for frame in queue[:2]] == [6, 16]


def test_an_upload_is_lossless_and_happens_once(store):
    with_frames(store, [])
    pixels = texture("chalky", 0)
    ids = [
        uploads.upload_image(store, "rice", name, encode_png(pixels), actor="qa", label="chalky")
        for name in ("a.png", "copy of a.png")
    ]
    assert ids == [1, 1] and count(store, schema.labels) == 1
    assert rows(store, schema.recipes)[0].classes == ["good", "broken", "chalky"]
    with store.read() as db:
        assert (decode_image(frame_png(db, 1), "") == pixels).all()


def test_a_folder_brings_its_lots_and_one_damaged_file_stops_all_of_it(sqlite_store, tmp_path):
    for label in ("good", "broken"):
        (tmp_path / "set" / label).mkdir(parents=True)
        for n in range(2):
            (tmp_path / "set" / label / f"{n}.png").write_bytes(encode_png(texture(label, n)))
    (tmp_path / "set/index.csv").write_text("file,group\ngood/0.png,L1\nbroken/1.png,L2\n")
    (tmp_path / "set/good/9.png").write_bytes(b"cut short")
    with pytest.raises(BeltgradeError, match=r"9\.png is damaged"):
        uploads.upload_folder(sqlite_store, "rice", tmp_path / "set", actor="qa")
    assert count(sqlite_store, schema.recipes) == count(sqlite_store, schema.frames) == 0
    (tmp_path / "set/good/9.png").unlink()
    for _ in range(2):
        uploads.upload_folder(sqlite_store, "rice", tmp_path / "set", actor="qa")
    stored = [(frame.label, frame.lot) for frame in rows(sqlite_store, schema.frames)]
    assert stored == [("broken", ""), ("broken", "L2"), ("good", "L1"), ("good", "")]


def test_a_model_file_brings_its_classes_and_a_damaged_one_nothing(sqlite_store):
    with pytest.raises(BeltgradeError):
        uploads.add_model(sqlite_store, "rice", model_file()[:-50], actor="qa")
    assert count(sqlite_store, schema.recipes) == 0
    ids = [uploads.add_model(sqlite_store, "rice", model_file(), actor="qa") for _ in range(2)]
    [recipe] = rows(sqlite_store, schema.recipes)
    assert (ids, recipe.classes, recipe.reject_classes) == ([1, 1], ["broken", "good"], ["broken"])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"classes": ["broken", "other"]}, "labelled 'good'"),
        ({"classes": ["good", "a\0b"]}, "control character"),
        ({"classes": ["good", " "]}, "needs a name"),
        ({"classes": list(map(str, range(10**5)))}, "at most 32"),
        ({"reject_classes": ["stone"]}, "not among"),
        ({"reject_classes": ["good", "broken"]}, "every class"),
        ({"trial_frames": 0}, "from 10"),
        ({"preset": "bluk"}, "no preset"),
    ],
)
def test_a_recipe_refuses_settings_that_make_no_sense(sqlite_store, change, complaint):
    bench, _ = with_frames(sqlite_store, ["random"])
    bench.do(set_label, [1], "good")
    with pytest.raises(BeltgradeError, match=complaint):
        bench.do(change_recipe, "rice", **change)
