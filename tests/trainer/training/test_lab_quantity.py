"""A recipe learns its lab's number, follows a new limit, and takes a backbone."""

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.io.networks import parse_backbone
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.fleet.backbones import set_backbone
from beltgrade_trainer.fleet.control import take_sample
from beltgrade_trainer.fleet.lab_results import measured_frames
from beltgrade_trainer.fleet.recipes import LabLimit, create_recipe, get_recipe, list_recipes
from beltgrade_trainer.labels import lab
from beltgrade_trainer.labels.labelling import set_label
from beltgrade_trainer.reports.estimates import Estimate, Estimator, contradict
from beltgrade_trainer.rollout.decisions import make_live
from beltgrade_trainer.rollout.warnings import about_quantity
from beltgrade_trainer.settings import Training
from beltgrade_trainer.store import schema
from beltgrade_trainer.training import jobs, queue, training_set
from tests.models.helpers import small_network, texture
from tests.trainer.helpers import Belt, Bench, rows


def grain(percent, seed):
    """The more is broken, the finer it is."""
    return texture(3 - percent / 30, seed, (96, 192))


def set_limit(bench, limit, measurement="% broken"):
    rule = LabLimit(measurement=measurement, limit=limit, at_or_below="good", above="broken")
    bench.do(lab.set_limit, "rice", rule)


def sample(bench, belt, results):
    """A lot with one bag for each of the lab's results."""
    lines = ["bag,% broken"]
    for percent in results:
        belt.change(lot=f"lot {percent}")
        bench.join(belt)
        bag = bench.do(take_sample, belt.name, 10)
        bench.hear(*(belt.frame(grain(percent, n), "sample", bag=bag) for n in range(4)))
        lines.append(f"{bag},{percent}")
    lab.import_results(bench.store, "\n".join(lines).encode(), "lab.csv", actor="lab")


def mill(store, limit, results):
    bench, belt = Bench(store), Belt()
    bench.do(create_recipe, "rice", classes=["good", "broken"], reject_classes=["broken"])
    set_limit(bench, limit)
    sample(bench, belt, results)
    return bench, belt


def train(bench, asked=True):
    """(The training, its model's row, the model), which is then live."""
    if asked:
        bench.do(queue.request_training, "rice")
    job = queue.Train("rice", rows(bench.store, schema.trainings)[-1].id)
    jobs.Jobs(bench.store, Training())(job)
    training = rows(bench.store, schema.trainings)[-1]
    assert training.state == "done", training.message
    with bench.store.write() as db:
        make_live(db, "rice", training.model_id)
        row = catalogue.get_model(db, training.model_id)
        return training, row, catalogue.load_model(db, row.sha256)


def reasons(model, *percents):
    return [model.grade(grain(percent, 99)).reason for percent in percents]


@pytest.fixture(autouse=True)
def without_spots(monkeypatch):
    """They take most of a training's time, and have their own tests."""
    monkeypatch.setattr(jobs, "learn_spots", lambda model, *_: model)


def test_it_is_learned_and_compared_and_a_new_limit_needs_no_labels(sqlite_store):
    bench, belt = mill(sqlite_store, 10, range(0, 30, 3))
    training, row, model = train(bench)
    assert "It estimates broken_percent" in training.message
    assert model.grade(grain(16, 99)).measurements["broken_percent"] == pytest.approx(16, abs=4)
    assert reasons(model, 2, 16, 28) == [None, "class", "class"]
    assert row.comparison["quantity"]["candidate"] < 2

    sample(bench, belt, [1, 4, 7, 13, 26, 29])
    stray = rows(sqlite_store, schema.frames, schema.frames.c.lot == "lot 1")[0].id
    bench.do(set_label, [stray], "broken")
    set_limit(bench, 22)
    labels = {(one.lot, one.label) for one in rows(sqlite_store, schema.frames)}
    assert {lot for lot, label in labels if label == "broken"} == {
        f"lot {percent}" for percent in (1, 24, 26, 27, 29)
    }
    bench.do(set_label, [stray], "good")
    with sqlite_store.write() as db:
        queue.queue_for_new_labels(db, Training(new_labels=10**6))
    _, row, model = train(bench, asked=False)
    assert reasons(model, 2, 14, 28) == [None, None, "class"]
    held = row.comparison["quantity"]
    assert max(held["candidate"], held["live"]) < 3

    worse = type("Row", (), {"summary": {}, "comparison": {"quantity": held | {"candidate": 9}}})
    assert "by more than the live model" in next(about_quantity(worse))


def test_with_no_bag_over_the_limit_the_estimate_ejects_and_follows_it(store):
    bench, _ = mill(store, 26, range(0, 24, 4))
    training, _, model = train(bench)
    assert "the recipe now ejects broken_percent>26" in training.message
    assert reasons(model, 10, 20) == [None, None]

    set_limit(bench, 15)
    with store.read() as db:
        offered = catalogue.pending_model(db, get_recipe(db, "rice"))
        assert reasons(catalogue.load_model(db, offered.sha256), 10, 20) == [None, "limit"]


def test_results_of_another_measurement_are_kept_but_not_learned(store):
    bench, _ = mill(store, 26, range(0, 24, 4))

    def results():
        with store.read() as db:
            return {bag.measurement for bag in lab.list_bags(db)}

    set_limit(bench, 14, "% moisture")
    assert results() == {None}
    with pytest.raises(BeltgradeError, match="two classes"):
        bench.do(queue.request_training, "rice")
    set_limit(bench, 26, "Broken (%)")
    assert results() == set(range(0, 24, 4))


def test_a_bound_gives_a_class_where_it_can_and_is_never_taken_for_the_number(store, monkeypatch):
    bench, _ = mill(store, 5, [3, 8, 20])
    low, _, high = (one.bag for one in rows(store, schema.frames)[::4])
    file = f"bag,% broken\n{low},<3\n{high},>20".encode()
    for status in ("changed", "unchanged"):
        assert {one.status for one in lab.import_results(store, file, "x", actor="qa")} == {status}
    set_limit(bench, 14, "% moisture")
    set_limit(bench, 5)
    for limit, classes in [
        (2, [None, "broken", "broken"]),
        (25, ["good", "good", None]),
        (20, ["good", "good", "broken"]),
    ]:
        set_limit(bench, limit)
        assert [one.label for one in rows(store, schema.frames)[::4]] == classes
    with store.read() as db:
        assert set(measured_frames(db, "rice").values()) == {8}
        for percent, agrees in [(1, [True, False]), (10, [False, False]), (40, [False, True])]:
            belt = Estimate(estimate=percent, low=percent - 1, high=percent + 1)
            monkeypatch.setattr(Estimator, "estimate", lambda *_, belt=belt: belt)
            checks = [one for one in Estimator(db).bag_checks() if one.bound]
            assert [one.agrees for one in checks] == agrees
            assert [not contradict([one]) for one in checks] == agrees


def test_a_backbone_goes_into_the_next_model_and_the_pool_refills(sqlite_store):
    bench, belt = mill(sqlite_store, 10, [0, 2, 25, 28])
    _, _, plain = train(bench)
    assert plain.quantity.bags == 4
    block = parse_backbone(small_network().SerializeToString(), "net.onnx")
    bench.do(set_backbone, "rice", block, "net.onnx")
    _, row, model = train(bench)
    assert model.spec == plain.spec.with_backbone(block)
    assert row.summary["backbone"] == block.name
    assert reasons(model, 1, 27) == [None, "class"]

    for one in (plain, model):
        bench.hear(belt.vector(one.extractor.describe(grain(5, 0)), one.spec.fingerprint))
    pool = training_set.draw_pool(sqlite_store, "rice", model.spec, model.geometry, 10, seed=0)
    assert [one.shape[1] for one in pool] == [model.spec.length]

    bench.do(set_backbone, "rice", None)
    with sqlite_store.read() as db:
        assert list_recipes(db)[0].backbone is None
    assert train(bench)[2].spec == plain.spec
