"""Training a recipe whose frames hold many objects."""

import io

import numpy as np
from PIL import Image

from beltgrade.handfuls import finder_for
from beltgrade.model.file import model_bytes
from beltgrade.model.verdict import Box
from beltgrade_trainer.commands.model_view import show_model
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.fleet.recipes import change_recipe, create_recipe, list_recipes
from beltgrade_trainer.labels.batches import Seen, label_seen, undo_label
from beltgrade_trainer.labels.history import recipe_history
from beltgrade_trainer.labels.labelling import set_label
from beltgrade_trainer.labels.objects import label_boxes, object_png, object_queue
from beltgrade_trainer.labels.uploads import add_model
from beltgrade_trainer.rollout.decisions import approve, make_live
from beltgrade_trainer.store import schema
from beltgrade_trainer.training.comparison import compare_file
from beltgrade_trainer.training.queue import request_training
from beltgrade_trainer.training.ranking import rank
from tests.models.test_handfuls import CELL, grain, handful, in_reading_order, lay
from tests.trainer.helpers import Belt, Bench, count, rows
from tests.trainer.training.test_learning import train


def test_every_object_is_learned_and_limits_are_kept_or_their_loss_is_told(sqlite_store):
    bench, labels = Bench(sqlite_store), ["bad", "bad", "good", "good"]
    bench.do(
        create_recipe, "lentils", classes=["good", "bad"], reject_classes=["bad"], preset="parts"
    )
    belt = bench.join(Belt(recipe="lentils"))
    photos = [handful([name] * 10, seed) for seed, name in enumerate(labels)]

    def trained(first_id, mm_per_px):
        bench.hear(*(belt.frame(photo + first_id, mm_per_px=mm_per_px) for photo in photos))
        for number, name in enumerate(labels):
            bench.do(set_label, [first_id + number], name)
        bench.do(request_training, "lentils")
        return train(bench)[1]

    model = trained(1, 0.2)
    assert model.spec.part == finder_for([photo + 1 for photo in photos], labels)
    assert model.scores.confusion == [[20, 0], [0, 20]]

    limited = model.with_settings(limits=["length_mm<3", "area_px>900"])
    add_model(sqlite_store, "lentils", model_bytes(limited), actor="tester")

    def offered():
        return rows(sqlite_store, schema.models)[-1]

    bench.do(change_recipe, "lentils", limits=[])
    assert offered().summary["limits"] == []
    add_model(sqlite_store, "lentils", model_bytes(limited), actor="tester")
    for rejects in ([], ["bad"]):  # other edits leave a waiting upload its limits
        bench.do(change_recipe, "lentils", reject_classes=rejects)
        assert offered().summary["reject_classes"] == rejects
        assert offered().summary["limits"] == ["length_mm<3", "area_px>900"]
    bench.do(approve, model_id := offered().id)
    with sqlite_store.write() as db:
        make_live(db, "lentils", model_id)
    assert list(map(str, trained(5, None).rules.limits)) == ["area_px>900"]
    assert "cannot measure length_mm<3" in rows(sqlite_store, schema.trainings)[-1].message


def test_a_new_tone_curve_gets_a_new_finder_and_unused_descriptions_go(store):
    bench, labels = lentils(store, []), ["bad", "good"] * 2
    belt, fingerprints = bench.belts["belt-1"], []
    for correction, gain in (("none", 1), ("linear", 0.8), ("linear dark", 0.6)):
        first_id = count(store, schema.frames) + 1
        for number, name in enumerate(labels):
            photo = (handful([name] * 10, number) * gain).astype(np.uint8)
            bench.hear(belt.frame(photo, correction=correction))
            bench.do(set_label, [first_id + number], name)
        bench.do(request_training, "lentils")
        fingerprints.append(train(bench)[1].spec.fingerprint)
    assert len(set(fingerprints)) == 3
    # The second model was still the candidate when the third was begun.
    assert {one.fingerprint for one in rows(store, schema.descriptions)} == set(fingerprints[1:])


MIX = ["good", "bad", "good", "good", "bad"] * 2


def lentils(store, photos):
    bench = Bench(store)
    bench.do(
        create_recipe, "lentils", classes=["good", "bad"], reject_classes=["bad"], preset="parts"
    )
    belt = bench.join(Belt(recipe="lentils"))
    for number, photo in enumerate(photos):
        belt.change(lot=f"lot {number // 2}")
        bench.hear(belt.frame(photo))
    return bench


def cell_of(box):
    return (box.top + box.bottom - 32) // (2 * CELL) * 5 + (box.left + box.right - 32) // (2 * CELL)


def test_objects_are_labelled_singly_learned_held_out_by_lot_and_the_rest_are_the_pool(store):
    photos = [handful(MIX, seed) for seed in range(8)]
    bench = lentils(store, photos)

    def queue():
        rank(store, "lentils")
        with store.read() as db:
            return object_queue(db, "lentils", 500)

    offered = queue()
    assert len({(one.frame_id, cell_of(one.box)) for one in offered}) == len(offered) == 80
    with store.read() as db:
        one, shown = offered[0], Image.open(io.BytesIO(object_png(db, offered[0].id)))
    crop = photos[one.frame_id - 1][one.crop.top : one.crop.bottom, one.crop.left : one.crop.right]
    assert np.array_equal(shown, crop)

    def label(name, chosen, **options):
        seen = [Seen(frame_id=one.frame_id, object_id=one.id) for one in chosen]
        return bench.do(label_seen, "lentils", seen, name, **options).changed

    assert label("bad", offered, batch="a slip") == 80 and queue() == []
    bench.do(undo_label, "lentils")
    assert {one.id for one in queue()} == {one.id for one in offered}
    some = [one for one in offered if cell_of(one.box) < 7]
    for name in ("good", "bad"):
        label(name, [one for one in some if MIX[cell_of(one.box)] == name])
    with store.read() as db:
        assert list_recipes(db)[0].labelled == {"good": 32, "bad": 24}
        assert recipe_history(db, "lentils", False, None, 1)[0].current == "bad"

    bench.do(request_training, "lentils")
    row, model = train(bench)
    lots = {(number - 1) // 2 for number in row.trained_on}
    assert len(row.trained_on) == 2 * len(lots) < 8  # whole lots
    held = 8 - len(row.trained_on)
    assert row.comparison["by_lot"] and row.summary["unlabelled"] == 8 * 3
    assert row.comparison["candidate"]["confusion"] == [[3 * held, 0], [0, 4 * held]]
    assert [one.label for one in in_reading_order(model.grade(handful(MIX, 99)))] == MIX
    assert model.spots.good_images == 4 * len(row.trained_on)  # no bad or unlabelled neighbour

    # A limit that ejects every object must not make the same model look worse while it is live.
    limited = model_bytes(model.with_settings(limits=["area_px>1"]))
    live_id = add_model(store, "lentils", limited, actor="qa")
    with store.write() as db:
        make_live(db, "lentils", live_id)
    compare_file(store, add_model(store, "lentils", model_bytes(model), actor="qa"))
    again = rows(store, schema.models)[-1].comparison
    assert again["live"] == again["candidate"] and again["live"]["balanced_error"] == 0


def test_an_uploaded_box_overrules_its_frames_label_and_a_person_overrules_the_box(sqlite_store):
    bench = lentils(sqlite_store, [handful(["bad"] + ["good"] * 9, seed) for seed in range(3)])
    bench.do(set_label, [1, 2, 3], "good")
    first_cell = [(Box(35, 35, 61, 61), "bad")]
    for frame_id in (1, 2, 3):
        bench.do(label_boxes, frame_id, first_cell)
    bench.do(request_training, "lentils")
    _, model = train(bench)
    # With two bad labels in a fold, cross-validation may miss. The whole model must not.
    assert list(map(sum, model.scores.confusion)) == [3, 27]
    assert [one.label for one in in_reading_order(model.grade(handful(MIX, 50)))] == MIX
    bench.do(set_label, [1], "good", of=schema.objects)
    bench.do(label_boxes, 1, first_cell)
    assert [one.label for one in rows(sqlite_store, schema.objects)] == ["good", "bad", "bad"]


def test_limits_need_no_labels_and_a_change_of_them_needs_no_training(sqlite_store, capsys):
    lengths_px = np.random.default_rng(0).uniform(20, 44, (4, 10))
    bench = lentils(sqlite_store, [lay(map(grain, row), n) for n, row in enumerate(lengths_px)])
    bench.do(change_recipe, "lentils", limits=["length_mm < 5.5"])
    bench.do(request_training, "lentils")
    row, model = train(bench)
    test = lay([grain(length_mm / 0.2) for length_mm in (4.5, 5, 6, 7, 8)], seed=9)

    def reasons(model):
        return [one.reason for one in in_reading_order(model.grade(test))]

    assert reasons(model) == ["limit", "limit", None, None, None]
    with sqlite_store.write() as db:
        show_model(db, row, as_json=False)
        assert "no class, length_mm<5.5\nIt only finds and measures" in capsys.readouterr().out
        make_live(db, "lentils", row.id)
        change_recipe(db, "lentils", actor="qa", limits=["length_mm>6.5"])
        offered = catalogue.named_model(db, "lentils")
        assert (offered.state, offered.origin) == ("candidate", "settings")
        assert reasons(catalogue.load_model(db, offered.sha256)) == [None] * 3 + ["limit"] * 2
