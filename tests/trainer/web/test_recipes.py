"""What a recipe asks, what its models and belts do, and changes that come too late."""

from functools import cache

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.images import encode_png
from beltgrade.model.file import model_bytes, parse_model
from beltgrade.training import train_frames
from beltgrade_protocol.records import TileGeometry
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.fleet.catalogue import model_numbers
from beltgrade_trainer.fleet.recipes import change_recipe, create_recipe
from beltgrade_trainer.labels.batches import undo_label
from beltgrade_trainer.settings import Training
from beltgrade_trainer.store import schema
from beltgrade_trainer.training import jobs
from beltgrade_trainer.training.comparison import compare_file
from beltgrade_trainer.training.queue import Train
from tests.trainer.helpers import Belt, Bench, model_file, rows, texture
from tests.trainer.training.test_training import label_lots
from tests.trainer.web.helpers import answer, refusal

pytestmark = pytest.mark.usefixtures("clock")

RICE = {"recipe": "rice"}


@cache
def other_product():
    frames = [texture(label, seed) for seed, label in enumerate(["good", "chalky"] * 3)]
    labels = ["nut", "bolt"] * 3
    return model_bytes(train_frames(frames, labels, reject_classes=["bolt"], spots=False))


def upload(web, data):
    return answer(web.admin.post("models", params=RICE, content=data))["id"]


def edit(web, **changes):
    return answer(web.admin.put("recipes", params=RICE, json=changes))


def newest(web):
    return web.get("models", **RICE)["models"][0]


def file_of(web, model):
    return web.admin.get(f"models/{model['id']}/file").content


def roll_out(web, model_id, belts):
    """Each belt does as it is told, and reports the reject classes of its model."""
    answer(web.admin.post(f"models/{model_id}/approve", json={"accept_rate_change": True}))
    web.bench.step()
    for state in ("shadow_passed", "confirmed", "confirmed"):
        follow(web, belts, state)


def follow(web, belts, state="confirmed"):
    files = {row.sha256: row.data for row in rows(web.store, schema.model_files)}
    for belt in (belt for belt in belts if belt.deployment):
        if model := belt.deployment.model:
            belt.change(reject_classes=parse_model(files[model.sha256]).reject_classes)
        web.bench.step(*belt.answer(state))


def running(web, *names):
    web.recipe()
    belts = [web.bench.join(Belt(name)) for name in names]
    roll_out(web, upload(web, model_file()), belts)
    return belts


def train(web):
    training_id = answer(web.admin.post("trainings", params=RICE))["id"]
    jobs.Jobs(web.store, Training())(Train("rice", training_id))
    return newest(web)


def texts(one):
    return [difference["text"] for difference in one["differences"]]


def test_what_belts_eject_is_told_apart_from_what_the_recipe_asks(either_web):
    web = either_web
    belts = running(web, "a")
    edit(web, reject_classes=[])
    answer(web.admin.post(f"models/{newest(web)['id']}/reject"))
    [group] = web.get("models", **RICE)["in_force"]
    assert (group["belts"], group["model_id"], group["reject_classes"]) == (["a"], 1, ["broken"])
    assert texts(group) == ["ejects broken, which the recipe passes"]

    edit(web, reject_classes=[])  # asking again offers it again
    roll_out(web, newest(web)["id"], belts)
    overview = web.get("models", **RICE)
    assert [(one["reject_classes"], texts(one)) for one in overview["in_force"]] == [([], [])]
    assert texts(overview["models"][-1]) == texts(group)  # for whoever approves model 1 again
    upload(web, model_file(1))
    assert texts(newest(web)) == texts(group)


def test_limits_in_force_are_those_that_each_board_reports(web):
    _, strict = running(web, "a", "b")
    strict.change(limits=("length_mm<4",))
    web.bench.hear(strict.status())
    assert [(g["belts"], g["limits"], texts(g)) for g in web.get("models", **RICE)["in_force"]] == [
        (["a"], [], []),
        (["b"], ["length_mm<4"], ["ejects length_mm<4, which the recipe passes"]),
    ]


def test_one_rollback_in_two_tabs_withdraws_one_model_and_an_offline_belt_is_named(web):
    belts = running(web, "a", "b")
    for seed in (1, 2):
        roll_out(web, upload(web, model_file(seed)), belts)
    web.bench.step(belts[1].status(online=False))
    meant = RICE | {"was": 3}
    answer(web.admin.post("roll-back", params=meant))
    assert "model 3 is rolled back" in refusal(web.admin.post("roll-back", params=meant), 409)
    web.bench.step()
    follow(web, belts[:1])
    in_force = web.get("models", **RICE)["in_force"]
    assert [(one["model_id"], one["offline"]) for one in in_force] == [(2, []), (3, ["b"])]


def test_a_model_of_another_product_is_warned_of_and_its_rejection_changes_nothing(web):
    web.recipe()
    label_lots(web.bench, web.bench.join(Belt()), "A")
    before = rows(web.store, schema.recipes)
    compare_file(web.store, model_id := upload(web, other_product()))
    warnings = " ".join(newest(web).get("warnings", ()))
    answer(web.admin.post(f"models/{model_id}/reject"))
    assert rows(web.store, schema.recipes) == before
    assert "bolt, nut are not the recipe's" in warnings and "labels is 100%" in warnings
    late = web.admin.post(f"models/{model_id}/approve", json={"was": "candidate"})
    assert "is now rejected" in refusal(late, 409)
    answer(web.admin.post(f"models/{model_id}/approve", json={}))
    [recipe] = web.get("recipes")
    assert recipe["classes"] == ["good", "broken", "bolt", "nut"]
    assert recipe["reject_classes"] == ["broken", "bolt"]


def test_an_edit_keeps_the_model_that_was_just_trained_or_is_being_trained(web, monkeypatch):
    [belt] = running(web, "a")
    label_lots(web.bench, belt, "A")
    trained = train(web)
    edit(web, reject_classes=["good"])
    expected = parse_model(file_of(web, trained)).with_settings(reject_classes=["good"])
    assert newest(web)["sha256"] == sha256(model_bytes(expected))

    def compare_slowly(*arguments):
        edit(web, reject_classes=["broken"])

    monkeypatch.setattr(jobs, "compare", compare_slowly)
    model = train(web)
    assert web.get("models", **RICE)["training"]["state"] == "done"
    assert (model["state"], model["summary"]["reject_classes"]) == ("candidate", ["broken"])


def test_an_edit_that_is_taken_back_leaves_no_candidate(web):
    [belt] = running(web, "a")
    for rejects in ([], ["broken"]):
        edit(web, reject_classes=rejects)
        web.bench.step()
    assert [model.state for model in rows(web.store, schema.models)] == ["live", "superseded"]
    assert belt.deployment.shadow is None


def test_classes_keep_their_order_and_an_edit_does_not_undo_one_that_it_never_saw(web):
    web.recipe()
    edit(web, classes=["good", "chalky", "broken"])
    assert web.get("recipes")[0]["classes"] == ["good", "broken", "chalky"]
    late = {"classes": ["good", "broken", "stone"], "was": {"classes": ["good", "broken"]}}
    assert "chalky" in refusal(web.admin.put("recipes", params=RICE, json=late), 409)


def test_pictures_of_another_size_than_the_belts_are_warned_of_before_approval(web):
    web.recipe()
    camera = TileGeometry(tile_size_px=(96, 384))
    web.bench.hear(Belt().status(geometry=camera))
    small, right = (
        answer(web.admin.post("frames", params=RICE, content=encode_png(texture("good", 0, size))))
        for size in ((48, 64), (96, 384))
    )
    assert "64x48 pixels, and a lane of belt-1 is 384x96" in small["warning"]
    assert right["warning"] is None
    upload(web, model_file())
    assert "64x48 pixels, and a lane of belt-1 is 384x96" in newest(web)["warnings"][0]


def test_a_model_of_another_tone_curve_is_warned_of_before_approval(web):
    web.recipe()
    label_lots(web.bench, belt := web.bench.join(Belt()), "A")
    web.bench.hear(belt.status(geometry=TileGeometry(tile_size_px=(48, 64), correction="linear")))
    assert "correction 'none', and those of belt-1 have 'linear'" in train(web)["warnings"][0]


def test_frames_with_no_lot_are_not_said_to_be_of_unseen_lots(web):
    web.recipe()
    label_lots(web.bench, web.bench.join(Belt()), [None], each=8)
    comparison = train(web)["comparison"]
    assert not comparison["by_lot"] and "flatters" in comparison["note"]


def test_a_class_and_a_recipe_are_renamed_with_their_labels_and_models(either_web):
    web = either_web
    [belt] = running(web, "a")
    label_lots(web.bench, belt, "ABC")

    def rename(**body):
        return web.admin.post("recipes/rename", params=RICE, json=body)

    assert "already" in refusal(rename(name="Good", of_class="broken"), 400)
    answer(rename(name="split", of_class="broken"))
    assert web.get("recipes")[0]["labelled"] == {"good": 9, "split": 9}
    renamed = parse_model(file_of(web, newest(web)))
    verdicts = [renamed.grade(texture(label, 77)) for label in ("good", "broken")]
    assert [(one.label, one.reject) for one in verdicts] == [("good", False), ("split", True)]
    assert texts(web.get("models", **RICE)["in_force"][0]) == ["still says broken for split"]
    assert train(web)["comparison"]["live"]["balanced_error"] == 0  # though it says broken

    assert "first put a on another" in refusal(rename(name="basmati"), 400)
    belt.change(recipe="other")
    web.bench.hear(*belt.hello())
    answer(rename(name="basmati"))
    [recipe] = web.get("recipes")
    assert (recipe["name"], recipe["live_model_id"]) == ("basmati", 1)
    assert recipe["labelled"] == {"good": 9, "split": 9}
    assert len(web.get("labels", recipe="basmati")) == 27
    with web.store.read() as db:  # the reports of its old lots still name the model
        assert model_numbers(db)["rice", sha256(model_file())] == 1
    web.recipe()  # another product takes the name, and has no label to undo
    assert web.bench.do(undo_label, "rice") is None and web.bench.do(undo_label, "basmati")


@pytest.mark.parametrize(
    ("preset", "limits", "complaint"),
    [
        ("bulk", ["length_mm<4"], "measures nothing"),
        ("parts", ["lenght_mm<4"], "choose from length_mm"),
        ("parts", ["length_mm=4"], "is not a limit"),
        ("parts", ["length_mm<6", "length_mm>4"], "eject everything"),
    ],
)
def test_a_limit_that_would_never_eject_or_always_is_refused(
    sqlite_store, preset, limits, complaint
):
    bench = Bench(sqlite_store)
    bench.do(create_recipe, "rice", preset=preset)
    with pytest.raises(BeltgradeError, match=complaint):
        bench.do(change_recipe, "rice", limits=limits)
