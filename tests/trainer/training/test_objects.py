"""Training a recipe whose frames hold many objects."""

from beltgrade.handfuls import finder_for
from beltgrade.model.file import model_bytes
from beltgrade_trainer.fleet.recipes import create_recipe
from beltgrade_trainer.labels.labelling import set_label
from beltgrade_trainer.labels.uploads import add_model
from beltgrade_trainer.rollout.decisions import make_live
from beltgrade_trainer.store import schema
from beltgrade_trainer.training.queue import request_training
from tests.models.test_handfuls import handful
from tests.trainer.helpers import Belt, Bench, rows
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
    model_id = add_model(sqlite_store, "lentils", model_bytes(limited), actor="tester")
    with sqlite_store.write() as db:
        make_live(db, "lentils", model_id)
    assert list(map(str, trained(5, None).rules.limits)) == ["area_px>900"]
    assert "no longer ejects, length_mm<3" in rows(sqlite_store, schema.trainings)[-1].message
