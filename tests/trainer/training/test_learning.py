import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_protocol import live
from beltgrade_protocol.orders import Command
from beltgrade_trainer.fleet.recipes import create_recipe
from beltgrade_trainer.labels import good_product
from beltgrade_trainer.store import schema
from beltgrade_trainer.training.learning import LAST_FRAME_S, advance_learnings, latest_learning
from tests.trainer.helpers import Belt, Bench, rows, texture

pytestmark = pytest.mark.usefixtures("clock")

SHAPE = (96, 128)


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
        tiles = (texture("good", seed, SHAPE) for seed in seeds)
        bench.hear(*(belt.frame(tile, "sample", bag=order.bag, **fields) for tile in tiles))

    return bench, belt, send


def labels(store):
    return [frame.label for frame in rows(store, schema.frames)]


def test_only_fresh_pictures_of_the_product_that_was_vouched_for_are_labelled(store):
    bench, belt, send = gathering(store)
    send([0, 1, 1])
    send([2], healthy=False)
    bench.hear(belt.frame(texture("good", 3, SHAPE)))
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
