import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.model.file import model_bytes
from beltgrade.model.grading import Model
from beltgrade.model.onnx_classifier import OnnxClassifier
from beltgrade.model.onnx_export import splines_graph
from beltgrade.model.sensitivity import likely_range
from beltgrade.training import train_frames
from beltgrade_hil.simulator.belt import OBVIOUS, BeltSpec
from beltgrade_hil.simulator.belt import Belt as SimulatedBelt
from beltgrade_protocol import live
from beltgrade_protocol.orders import Command
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.fleet.recipes import create_recipe, get_recipe
from beltgrade_trainer.fleet.trade_off import trade_off
from beltgrade_trainer.labels import good_product
from beltgrade_trainer.labels.gallery import mark_good
from beltgrade_trainer.labels.labelling import set_label
from beltgrade_trainer.labels.uploads import add_model
from beltgrade_trainer.rollout.automatic import doubt
from beltgrade_trainer.rollout.decisions import approve, make_live
from beltgrade_trainer.settings import Training
from beltgrade_trainer.store import schema
from beltgrade_trainer.training.comparison import compare_file
from beltgrade_trainer.training.jobs import Jobs
from beltgrade_trainer.training.learning import LAST_FRAME_S, advance_learnings, latest_learning
from beltgrade_trainer.training.queue import Train, request_training
from tests.trainer.helpers import Belt, Bench, rows

pytestmark = pytest.mark.usefixtures("clock")

GRAIN = SimulatedBelt(BeltSpec(width_px=384, height_px=96, products={"good": OBVIOUS["good"]}))


def grain(number):
    return GRAIN.frame(number * GRAIN.spec.frame_mm).copy()


def status(bench):
    advance_learnings(bench.store)
    with bench.store.read() as db:
        return latest_learning(db, "lentils")


def gathering(store, frames=20):
    """A belt that has been switched, and has taken the order for frames."""
    bench = Bench(store)
    belt = bench.join(Belt())
    bench.do(good_product.start, "belt-1", "lentils", frames=frames, seconds=30)
    bench.step()
    assert status(bench).state == "switching"
    bench.step(*belt.answer("adopted"))
    assert status(bench).state == "gathering"
    [order] = [one for one in bench.step() if isinstance(one, Command)]
    assert (order.action, order.frames, order.window_s) == ("sample", frames, 30)
    bench.hear(live.Reply(board=belt.name, command=order.id, done=True))

    def send(seeds, **fields):
        tiles = (grain(seed) for seed in seeds)
        bench.hear(*(belt.frame(tile, "sample", bag=order.bag, **fields) for tile in tiles))

    return bench, belt, send


def labels(store):
    return [frame.label for frame in rows(store, schema.frames)]


def test_only_fresh_pictures_of_the_product_that_was_vouched_for_are_labelled(store):
    bench, belt, send = gathering(store)
    send([0, 1, 1])
    send([2], healthy=False)
    bench.hear(belt.frame(grain(3)))
    bench.hear(belt.health().model_copy(update={"speed_mm_s": 0}))
    send([4])
    bench.hear(belt.health())
    belt.change(recipe="rice")
    send([5])
    assert labels(store) == ["good", "good", *[None] * 5] and status(bench).gathered == 2


def test_too_few_frames_are_not_trained_on(sqlite_store, clock):
    bench, _, send = gathering(sqlite_store)
    send(range(19))
    assert status(bench).state == "gathering"
    clock(31 + LAST_FRAME_S)
    failed = status(bench)
    assert failed.state == "failed" and "sent 19 frames of product" in failed.message
    assert not rows(sqlite_store, schema.trainings)


def test_cancelling_takes_the_labels_away_and_ignores_later_frames(sqlite_store):
    bench, _, send = gathering(sqlite_store)
    send(range(3))
    with pytest.raises(BeltgradeError, match="gathering frames of 'lentils' already"):
        bench.do(good_product.start, "belt-1", "beans")
    bench.do(good_product.cancel, 1)
    send([3])
    assert labels(sqlite_store) == [None] * 4 and status(bench).state == "cancelled"


def test_a_graded_recipe_a_stopped_belt_and_a_refused_switch_are_not_learned(sqlite_store):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    bench.do(create_recipe, "rice", classes=["good", "broken"], reject_classes=["broken"])
    with pytest.raises(BeltgradeError, match="not a recipe of good product alone"):
        bench.do(good_product.start, "belt-1", "rice")
    bench.hear(belt.health().model_copy(update={"speed_mm_s": 0}))
    with pytest.raises(BeltgradeError, match="stands still"):
        bench.do(good_product.start, "belt-1", "lentils")
    bench.hear(belt.health())
    bench.do(good_product.start, "belt-1", "lentils")
    bench.step()
    bench.step(*belt.answer("refused", "the disk is full"))
    assert status(bench).message == "belt-1 did not obey: the disk is full"


def train(bench):
    training = rows(bench.store, schema.trainings)[-1]
    Jobs(bench.store, Training())(Train("lentils", training.id))
    with bench.store.read() as db:
        row = catalogue.named_model(db, "lentils")
        return row, catalogue.load_model(db, row.sha256)


def with_husk(seed):
    """Good product with a dark patch that the first frames never showed."""
    tile, left = grain(seed), 16 + seed % 6 * 55
    tile[40:54, left : left + 14] = 10
    return tile


def test_good_product_is_learned_and_then_a_reject_that_was_good(sqlite_store):
    bench, belt, send = gathering(sqlite_store, frames=30)
    send(range(30))
    assert status(bench).state == "training"
    first, model = train(bench)
    done = status(bench)
    assert (done.state, done.model_id, model.classes) == ("done", first.id, ("good",))
    assert len(first.trained_on) == 30 and 0 < done.good_lost < 0.05
    assert sum(model.grade(grain(n)).reject for n in range(100, 140)) <= 2
    with sqlite_store.write() as db:
        assert "would miss" in doubt(db, get_recipe(db, "lentils"), first)
        make_live(db, "lentils", first.id)
    belt.change(model=first.sha256)
    bench.hear(*belt.hello())
    with sqlite_store.read() as db:
        assert trade_off(db, "belt-1").settings[50].model_dump(exclude_none=True) == {
            "sensitivity": 0.5,
            "good_lost": done.good_lost,
            "good_lost_range": likely_range(done.good_lost, model.spots.good_images),
        }

    for number in range(1, 7):
        verdict = model.grade(with_husk(200 + number))
        assert verdict.reason == "anomaly"
        bench.hear(belt.rejects(with_husk(200 + number), verdict.regions[0]))
        bench.do(mark_good, number)
    # Some of these are held out, and only their pixels show what the live model makes of them.
    bench.hear(*(belt.frame(with_husk(300 + n)) for n in range(12)))
    bench.do(set_label, range(37, 49), "good")
    bench.do(request_training, "lentils")
    second, corrected = train(bench)
    assert set(range(31, 37)) <= set(second.trained_on)
    held = [with_husk(300 + n) for n in range(12) if 37 + n not in second.trained_on]
    lost = sum(corrected.grade(tile).reject for tile in held) / len(held)
    live_scores, own = second.comparison["live"], second.comparison["candidate"]
    assert live_scores["balanced_error"] == 1 and own["balanced_error"] == pytest.approx(lost)
    assert own["interval"][1] < live_scores["interval"][0]


def onnx_bytes(model):
    return model_bytes(Model(model.header, OnnxClassifier(splines_graph(model.classifier))))


@pytest.mark.parametrize("form", [model_bytes, onnx_bytes])
def test_a_model_of_good_product_is_uploaded_in_either_form_and_rolled_out(sqlite_store, form):
    trained = train_frames([grain(n) for n in range(20)], ["good"] * 20)
    bench = Bench(sqlite_store)
    belt = bench.join(Belt(recipe="lentils"))
    model_id = add_model(sqlite_store, "lentils", form(trained), actor="tester")
    bench.hear(belt.frame(grain(50)), belt.frame(with_husk(51)))
    bench.do(set_label, [1, 2], "good")
    compare_file(sqlite_store, model_id)
    assert rows(sqlite_store, schema.models)[0].comparison["candidate"]["balanced_error"] == 0.5
    bench.do(approve, model_id)
    bench.step()
    bench.step(*belt.answer("adopted"))
    bench.step(*belt.answer("confirmed"))
    assert rows(sqlite_store, schema.models)[0].state == "live"
