"""Uploading data sets, and what training then holds out."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

from beltgrade.errors import BeltgradeError
from beltgrade.model.file import model_bytes
from beltgrade_trainer.fleet.recipes import list_recipes
from beltgrade_trainer.labels.upload_plan import Target, plan_browser_upload
from beltgrade_trainer.labels.uploads import add_model, upload_folder
from beltgrade_trainer.store import schema
from beltgrade_trainer.training.copies import with_copies_grouped
from beltgrade_trainer.training.holdout import Example, choose_holdout, example_of, unseen_holdout
from beltgrade_trainer.training.queue import request_training
from tests.models.test_handfuls import yolo_export
from tests.trainer.helpers import Bench, rows, texture
from tests.trainer.training.test_learning import train

RICE = Target(["ok", "broken"], ["broken"], finds_objects=False)


def save(folder, pictures):
    for name, pixels in pictures.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name, quality=90)
    return folder


def plan(names, others=None, title="set", recipe=RICE):
    texts = dict.fromkeys(names.split(), "") | (others or {})
    files = {name: base64.b64encode(text.encode()).decode() for name, text in texts.items()}
    return plan_browser_upload(json.dumps({"title": title, "files": files}).encode(), recipe)


def test_an_export_starts_a_recipe_whose_model_is_scored_on_its_test_split(sqlite_store, tmp_path):
    (folder := tmp_path / "set").mkdir()
    yolo_export(folder, ["bad"])
    assert upload_folder(sqlite_store, "lentils", folder, actor="qa").layout == "a YOLO export"
    [recipe] = rows(sqlite_store, schema.recipes)
    assert (recipe.preset, recipe.reject_classes) == ("parts", ["bad"])
    (bench := Bench(sqlite_store)).do(request_training, "lentils")
    # Three training frames are too few, so a second export adds three more.
    for seed in range(3):
        lighter = np.array(Image.open(folder / f"train/images/{seed}.png")) + 9
        Image.fromarray(lighter).save(folder / f"train/images/{seed}.png")
    upload_folder(sqlite_store, "lentils", folder, actor="qa")
    row, model = train(bench)
    [tested] = [f.id for f in rows(sqlite_store, schema.frames) if f.details["split"] == "test"]
    assert set(row.trained_on) == set(range(1, 8)) - {tested}
    assert model.scores.confusion == [[24, 0], [0, 36]]
    assert row.comparison["candidate"]["confusion"] == [[4, 0], [0, 1]]

    # A recipe that was begun with this model finds objects too, though it has the usual preset.
    add_model(sqlite_store, "begun", model_bytes(model), actor="qa")
    assert all(
        one.boxes for one in upload_folder(sqlite_store, "begun", folder, actor="qa").pictures
    )
    with sqlite_store.read() as db:
        [begun] = list_recipes(db, "begun")
    assert (begun.preset, begun.finds_objects, begun.labelled["bad"]) == ("bulk", True, 16)


def test_copies_stay_on_one_side_across_uploads(sqlite_store, tmp_path):
    own = {f"{c}/{n}.png": texture(c, n, (96, 96)) for c in ("broken", "good") for n in range(12)}
    flipped = {name.replace("png", "jpg"): np.fliplr(pixels) for name, pixels in own.items()}
    for name, pictures in (("a", own), ("b", flipped)):
        upload_folder(sqlite_store, "rice", save(tmp_path / name, pictures), actor="qa")
    frames = rows(sqlite_store, schema.frames)
    for _ in range(2):  # the second time, from stored thumbnails
        examples = with_copies_grouped(sqlite_store, list(map(example_of, frames)), frames)
        groups = [one.group for one in examples]
        assert groups[:24] == groups[24:] and len(set(groups)) == 24
    held = {one.frame_id for one in choose_holdout(examples, ()).examples}
    assert held and held == {(one + 23) % 48 + 1 for one in held}
    assert not unseen_holdout(examples, range(1, 25), 100).examples


def test_a_folder_that_comes_again_brings_its_scale_and_lots(sqlite_store, tmp_path):
    folder = save(
        tmp_path / "set",
        {f"{c}/{n}.png": texture(c, n) for c in ("broken", "good") for n in range(2)},
    )
    upload_folder(sqlite_store, "rice", folder, actor="qa")
    (folder / "geometry.json").write_text('{"mm_per_px": 0.25}')
    lines = (f"{c}/{n}.png,L{n}" for c in ("broken", "good") for n in range(2))
    (folder / "index.csv").write_text("\n".join(["file,group", *lines]))
    upload_folder(sqlite_store, "rice", folder, actor="qa")
    frames = rows(sqlite_store, schema.frames)
    assert [frame.lot for frame in frames] == ["L0", "L1"] * 2
    assert {frame.details["geometry"]["mm_per_px"] for frame in frames} == {0.25}


def test_a_split_is_held_out_beside_a_share_of_later_lots():
    splits = ["train"] * 8 + ["valid"] * 2 + ["test"] * 2
    examples = [Example(n, "gb"[n % 2], f"frame {n}", split=s) for n, s in enumerate(splits)]
    examples.append(Example(12, "g", "frame 0", split="test"))  # a copy of a training picture
    assert [one.frame_id for one in choose_holdout(examples, ()).examples] == [8, 9, 10, 11]
    examples += [Example(n, "gb"[n % 2], f"lot {n // 4}") for n in range(20, 36)]
    held = [one.frame_id for one in choose_holdout(examples, ()).examples]
    assert held[:4] == [8, 9, 10, 11] and len(held) == 8 and min(held[4:]) >= 20


def test_mvtec_and_a_lone_class(sqlite_store, tmp_path):
    names = ["train/good/0.png", "test/good/0.png", "test/cut/0.png", "ground_truth/cut/0_mask.png"]
    folder = save(tmp_path / "nut", {name: texture("good", n) for n, name in enumerate(names)})
    [note] = upload_folder(sqlite_store, "nuts", folder, actor="qa").notes
    assert "train split has no 'cut'" in note
    assert [one.label for one in rows(sqlite_store, schema.frames)] == ["cut", "good", "good"]
    assert rows(sqlite_store, schema.recipes)[0].reject_classes == ["cut"]
    [alone] = upload_folder(sqlite_store, "peas", folder / "train", actor="qa").pictures
    assert alone.label == "good"
    with pytest.raises(BeltgradeError, match="add --unlabelled"):
        upload_folder(sqlite_store, "peas", folder / "train/good", actor="qa")


def test_in_a_browser_only_the_recipes_classes_come_from_plain_folders():
    def labels(*arguments, **options):
        return [picture.label for picture in plan(*arguments, **options).pictures]

    assert labels("1.png monday/OK/2.png tuesday/3.HEIC") == [None, "ok", None]
    assert labels("1.png") == [None] and labels("a/1.png b/1.png", title="Broken") == ["broken"] * 2
    export = {"labels/1.txt": "0 .5 .5 .2 .2", "classes.txt": "Broken"}
    assert labels("images/1.png images/2.png", export) == ["broken", "ok"]
    assert plan("train/a/1.png train/ok/1.png val/a/2.png").new_classes == ["a"]
    assert "1.json seems to hold labels" in plan("1.png", {"1.json": "{}"}).notes[0]
    with pytest.raises(BeltgradeError, match="no pictures"):
        plan("notes.doc")
