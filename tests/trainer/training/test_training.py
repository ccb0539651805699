from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from beltgrade.errors import BeltgradeError
from beltgrade.images import decode_image
from beltgrade_protocol.records import TileGeometry
from beltgrade_protocol.verdict import sendable
from beltgrade_trainer.fleet import catalogue, control
from beltgrade_trainer.fleet.recipes import change_recipe, create_recipe
from beltgrade_trainer.labels import uploads
from beltgrade_trainer.labels.labelling import frame_png, label_bag, labelling_queue, set_label
from beltgrade_trainer.rollout.decisions import approve, make_live
from beltgrade_trainer.settings import Training
from beltgrade_trainer.store import schema
from beltgrade_trainer.training import jobs, queue
from beltgrade_trainer.training.comparison import score
from beltgrade_trainer.training.holdout import Example, choose_holdout
from beltgrade_trainer.training.queue import Compare, Rank, Train
from tests.trainer.helpers import Belt, Bench, count, model_file, open_alarms, rows, texture

pytestmark = pytest.mark.usefixtures("clock")


def start(store):
    bench = Bench(store)
    bench.do(create_recipe, "rice", classes=["good", "broken"], reject_classes=["broken"])
    return bench, bench.join(Belt())


def label_lots(bench, belt, lots, each=3, **fields):
    for lot in lots:
        belt.change(lot=lot)
        for label in ("good", "broken"):
            first = count(bench.store, schema.frames) + 1
            ids = range(first, first + each)
            bench.hear(*(belt.frame(texture(label, seed), **fields) for seed in ids))
            bench.do(set_label, ids, label)


def train(bench):
    training_id = bench.do(queue.request_training, "rice")
    jobs.Jobs(bench.store, Training())(Train("rice", training_id))
    training = rows(bench.store, schema.trainings)[-1]
    assert training.state == "done", training.message
    with bench.store.write() as db:
        row = catalogue.get_model(db, training.model_id)
        make_live(db, "rice", row.id)
        return training, row, catalogue.load_model(db, row.sha256)


def test_a_candidate_is_compared_on_lots_that_neither_model_has_seen(store):
    bench, belt = start(store)
    label_lots(bench, belt, ["A", "B"], each=2)
    _, first, live = train(bench)
    assert first.comparison is None and len(first.trained_on) == 8
    assert (live.geometry.tile_size_px, live.geometry.mm_per_px) == ((48, 64), 0.2)

    label_lots(bench, belt, "CDEF")
    sampled = [
        live.extractor.describe(texture(("good", "broken")[n % 2], n)) for n in range(500, 530)
    ]
    bench.hear(*(belt.vector(one, live.spec.fingerprint) for one in sampled))
    bench.hear(
        belt.vector(sampled[0], "0" * 16), belt.vector(sampled[0][:, :3], live.spec.fingerprint)
    )
    _, second, candidate = train(bench)
    frames = rows(store, schema.frames)
    held = [frame for frame in frames if frame.id not in second.trained_on]
    seen = {frame.lot for frame in frames if frame.id in {*first.trained_on, *second.trained_on}}
    assert held and not seen & {frame.lot for frame in held} and "F" in seen
    comparison = second.comparison
    assert (comparison["by_lot"], comparison["frames"]) == (True, len(held))
    assert (comparison["live_model_id"], second.summary["unlabelled"]) == (first.id, 30)
    with store.read() as db:
        pictures = [decode_image(frame_png(db, frame.id), "") for frame in held]
    for name, model in (("live", live), ("candidate", candidate)):
        answers = [model.grade(picture).label for picture in pictures]
        expected = confusion_matrix([frame.label for frame in held], answers)
        assert comparison[name]["confusion"] == expected.tolist()
    assert comparison["candidate"]["balanced_error"] == 0


def test_an_uploaded_model_is_scored_on_labels_that_the_live_one_has_not_seen(store):
    bench, belt = start(store)
    label_lots(bench, belt, "A", each=2)
    _, _, live = train(bench)
    upload = uploads.add_model(store, "rice", model_file(), actor="qa")

    def comparison():
        jobs.Jobs(store, Training())(Compare(upload))
        return rows(store, schema.models)[-1].comparison

    assert comparison() is None
    label_lots(bench, belt, "A", each=2)
    assert (comparison()["frames"], comparison()["by_lot"]) == (4, False)
    label_lots(bench, belt, "B")
    held = rows(store, schema.frames)[-6:]
    assert comparison()["by_lot"]
    for name, model in (("live", live), ("candidate", catalogue.parse(model_file()))):
        answers = [model.grade(texture(frame.label, frame.id)).label for frame in held]
        expected = confusion_matrix([frame.label for frame in held], answers)
        assert comparison()[name]["confusion"] == expected.tolist()


def test_frames_that_a_model_picked_are_not_scored_while_there_are_random_ones(sqlite_store):
    bench, belt = start(sqlite_store)
    label_lots(bench, belt, "ABCD", reason="uncertain")
    comparison = train(bench)[1].comparison
    assert comparison["frames"] == 6 and "picked for being hard" in comparison["note"]
    label_lots(bench, belt, "ABCD", each=1)
    comparison = train(bench)[1].comparison
    assert comparison["frames"] == 2 and "picked" not in comparison["note"]


def test_frames_from_before_a_recalibration_are_left_out(sqlite_store):
    bench, belt = start(sqlite_store)
    label_lots(bench, belt, "A", each=2)
    label_lots(bench, belt, "B", each=4, correction="flat-field")
    training, row, model = train(bench)
    assert (model.geometry.correction, min(row.trained_on)) == ("flat-field", 5)
    assert "4 were left out" in training.message


@pytest.mark.parametrize("other", [{"mm_per_px": 0.4}, {"correction": "flat-field"}])
def test_the_pool_holds_only_what_was_taken_like_the_labelled_frames(store, other):
    bench, belt = start(store)
    label_lots(bench, belt, "A")
    model = train(bench)[2]
    vector = model.extractor.describe(texture("good", 50)), model.spec.fingerprint
    usual = {"mm_per_px": 0.2, "correction": "none"}
    for name, view in (("alike", usual), ("unlike", usual | other)):
        sender = bench.join(Belt(name))
        stated = sender.vector(*vector, geometry=TileGeometry(tile_size_px=(48, 64), **view))
        bench.hear(stated, sender.vector(*vector), sender.frame(texture("good", 51), **view))
    assert train(bench)[1].summary["unlabelled"] == 3


def test_a_new_preset_is_trained_from_the_kept_images(sqlite_store):
    bench, belt = start(sqlite_store)
    uploads.add_model(sqlite_store, "rice", model_file(), actor="qa")
    label_lots(bench, belt, "A")
    _, row, model = train(bench)
    assert model.spec == catalogue.parse(model_file()).spec
    assert train(bench)[0].message == f"Nothing has changed since model {row.id}."
    bench.do(change_recipe, "rice", preset="paper")
    assert train(bench)[2].spec.length > model.spec.length


@pytest.mark.parametrize("labels", [0, 1])
def test_a_reject_class_with_too_few_labels_is_not_replaced_by_a_guess(sqlite_store, labels):
    bench, belt = start(sqlite_store)
    bench.do(change_recipe, "rice", classes=["good", "broken", "bad"])
    for label, seeds in (("good", (1, 2, 3)), ("bad", (4, 5, 6)), ("broken", (7,)[:labels])):
        bench.hear(*(belt.frame(texture(label.replace("bad", "chalky"), n)) for n in seeds))
        bench.do(set_label, seeds, label)
    jobs.Jobs(sqlite_store, Training())(Train("rice", bench.do(queue.request_training, "rice")))
    assert not rows(sqlite_store, schema.models)
    assert "ejects 'broken', which needs 2" in open_alarms(sqlite_store)["training_failed"].message


def test_a_lab_result_on_unfamiliar_product_is_learned_and_a_guess_is_not(sqlite_store):
    def drifted(seed):
        return texture("good", seed, (12, 16)).repeat(4, 0).repeat(4, 1)  # coarser than either

    def sent(seed, reason, **fields):
        grade = sendable(old.grade(drifted(seed)))
        assert grade.unfamiliar
        return belt.frame(drifted(seed), reason, grade=grade, healthy=False, **fields)

    bench, belt = start(sqlite_store)
    label_lots(bench, belt, "AB", each=6)
    _, _, old = train(bench)
    belt.change(lot="C")
    bench.hear(*belt.hello())
    bag = bench.do(control.take_sample, "belt-1", 20)
    bench.hear(*(sent(n, "sample", bag=bag) for n in range(9)), sent(20, "unfamiliar"))
    assert bench.do(label_bag, bag, "good") == 9
    bench.hear(sent(9, "sample", bag=bag))
    with sqlite_store.read() as db:
        assert [frame.reason for frame in labelling_queue(db, "rice")] == ["unfamiliar"]
    _, row, new = train(bench)
    assert row.summary["unlabelled"] == 0
    verdicts = [new.grade(drifted(seed)) for seed in range(100, 120)]
    assert {(one.label, one.unfamiliar, one.reject) for one in verdicts} == {("good", False, False)}


def test_a_failed_training_says_why(sqlite_store):
    bench, belt = start(sqlite_store)
    with pytest.raises(BeltgradeError, match="2 labels each of two classes, and 'rice' has none"):
        bench.do(queue.request_training, "rice")
    label_lots(bench, belt, "A", each=2)
    training_id = bench.do(queue.request_training, "rice")
    bench.do(set_label, [1], None)
    jobs.Jobs(sqlite_store, Training())(Train("rice", training_id))
    assert rows(sqlite_store, schema.trainings)[0].state == "failed"
    assert "label some recent frames" in open_alarms(sqlite_store)["training_failed"].message


def test_the_queue_starts_with_what_the_model_is_unsure_of(sqlite_store):
    bench, belt = start(sqlite_store)
    uploads.add_model(sqlite_store, "rice", model_file(), actor="qa")
    pictures = [texture(label, n) for n in range(20) for label in ("good", "broken")]
    pictures += [
        np.hstack([texture("good", n)[:, :n], texture("broken", n)[:, n:]]) for n in range(2, 64, 2)
    ]
    bench.hear(*(belt.frame(picture, "uncertain") for picture in pictures[::-1]))
    jobs.Jobs(sqlite_store, Training())(Rank("rice"))
    with sqlite_store.read() as db:
        order = labelling_queue(db, "rice", 100)
    model = catalogue.parse(model_file())
    scores = [model.grade(pictures[-frame.id]).score for frame in order]
    ranks = {frame.id: frame.queue_rank for frame in rows(sqlite_store, schema.frames)}
    assert all(ranks[frame.id] is not None for frame in order)
    assert np.mean(scores[:5]) < np.mean(scores[5:])


def test_new_labels_queue_one_training_once_labelling_pauses(store, clock):
    bench, belt = start(store)

    def queued(after_s):
        clock(after_s)
        with store.write() as db:
            queue.queue_for_new_labels(db, Training())
        return [training.cause for training in rows(store, schema.trainings)]

    label_lots(bench, belt, "A", each=2)
    assert queued(after_s=60) == []
    label_lots(bench, belt, "A", each=1)
    assert queued(after_s=0) == []
    assert queued(after_s=60) == queued(after_s=120) == ["labels"]


@pytest.mark.parametrize(
    ("shift", "alarms", "finding"),
    [
        (0, [], None),
        (1, [], "moved by 1."),
        (0, ["unfamiliar"], "unfamiliar"),
        (0, ["unfamiliar_run"], "unfamiliar"),
    ],
)
def test_drift_queues_a_training(sqlite_store, shift, alarms, finding):
    bench = Bench(sqlite_store)
    bench.do(approve, uploads.add_model(sqlite_store, "rice", model_file(), actor="qa"))
    bench.step()
    belt = bench.join(Belt())
    label_lots(bench, belt, "A", each=2)
    fingerprint = rows(sqlite_store, schema.models)[0].summary["fingerprint"]
    vectors = np.random.default_rng(0).normal(0, 1, (400, 1, 30))
    vectors[200:] += 1.1 * shift
    bench.hear(belt.status(alarms=alarms), *(belt.vector(one, fingerprint) for one in vectors))
    with sqlite_store.write() as db:
        found = queue.find_drift(db, Training())
        assert finding in found["rice"] if finding else not found
        for recipe, how in found.items():
            queue.queue_for_drift(db, recipe, how)
        assert queue.find_drift(db, Training()) == {}
    assert [one.cause for one in rows(sqlite_store, schema.trainings)] == ["drift"] * bool(finding)


@given(
    st.lists(st.tuples(st.sampled_from("gbc"), st.integers(0, 7)), min_size=20, max_size=80),
    st.sets(st.integers(0, 30)),
)
def test_a_holdout_is_unseen_and_leaves_enough_to_train_on(labelled, seen):
    examples = [Example(n, label, f"lot {lot}") for n, (label, lot) in enumerate(labelled)]
    holdout = choose_holdout(examples, seen)
    held = holdout.examples
    trained_on = [one for one in examples if one not in held]
    assert not {one.frame_id for one in held} & seen
    kept = Counter(one.label for one in trained_on)
    for label, spared in Counter(one.label for one in held).items():
        assert kept[label] >= max(4, spared)
    if holdout.by_lot:
        assert not {one.group for one in held} & {one.group for one in trained_on}


def test_one_lot_is_split_by_bag_and_says_so():
    examples = [Example(n, "gb"[n // 3 % 2], "lot 1", f"bag {n // 3}") for n in range(48)]
    holdout = choose_holdout(examples, ())
    assert not holdout.by_lot
    assert list(Counter(one.bag for one in holdout.examples).values()) == [3] * 4


def test_the_interval_covers_the_true_error():
    chance, covered = np.random.default_rng(0), 0
    truth = np.array(["bad"] * 15 + ["good"] * 45)
    for _ in range(200):
        wrong = chance.random(60) < np.where(truth == "bad", 0.2, 0.1)
        answers = np.where(wrong == (truth == "bad"), "good", "bad")
        scored = score(["bad", "good"], truth.tolist(), answers.tolist(), range(60))
        low, high = scored["interval"]
        covered += low <= 0.15 <= high
    assert scored["balanced_error"] == pytest.approx(1 - balanced_accuracy_score(truth, answers))
    assert 180 <= covered <= 198


def test_the_interval_covers_the_true_error_when_lots_differ():
    chance, covered = np.random.default_rng(0), 0
    truth, lots = np.repeat(["bad", "good"], 200), np.arange(400) // 40
    for _ in range(200):
        wrong = chance.random(400) < chance.beta(1, 4, 10)[lots]  # 20% on average
        answers = np.where(wrong == (truth == "bad"), "good", "bad")
        low, high = score(["bad", "good"], truth.tolist(), answers.tolist(), lots)["interval"]
        covered += low <= 0.2 <= high
    assert covered >= 180  # 106 if frames are taken as independent
