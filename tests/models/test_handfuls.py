"""Training by the handful, and a verdict for every object."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from skimage import filters, measure
from sklearn.pipeline import make_pipeline
from typer import Exit

from beltgrade import BeltgradeError, load
from beltgrade.boxes import for_preset
from beltgrade.commands.features import features
from beltgrade.commands.grade import grade
from beltgrade.commands.suggest import suggest
from beltgrade.commands.train import train
from beltgrade.evaluation.protocol import Protocol, Trial
from beltgrade.evaluation.runner import run_protocol
from beltgrade.features.transformers import FrameFeatures
from beltgrade.handfuls import finder_for
from beltgrade.images import read_image
from beltgrade.io.dataset import read_dataset
from beltgrade.learners.estimators import SplineEnsemble
from beltgrade.model.file import model_bytes, parse_model
from beltgrade.model.geometry import Geometry
from beltgrade.model.limits import Limit
from beltgrade.selection.training import select_model
from beltgrade.training import train_frames
from tests.models.descriptors.helpers import photograph, regular, silhouette
from tests.released.helpers import STORED

LENGTHS_PX = {"good": 40, "bad": 24}
CELL = 64


def lay(outlines, seed=0, columns=5):
    """Each outline at any angle, in a cell of its own."""
    rng = np.random.default_rng(seed)
    cells = [silhouette([one], (32, 32), rng.uniform(0, 360), (CELL, CELL)) for one in outlines]
    cells += [np.zeros((CELL, CELL))] * (-len(cells) % columns)
    cover = np.block([cells[start : start + columns] for start in range(0, len(cells), columns)])
    return photograph(np.pad(cover, 16), part=190, belt=30, seed=seed)


def grain(length_px, width_px=16):
    return regular(40, length_px / 2).real + 1j * regular(40, width_px / 2).imag


def handful(labels, seed=0):
    rng = np.random.default_rng(seed)
    return lay([grain(LENGTHS_PX[name] * rng.uniform(0.95, 1.05)) for name in labels], seed)


def in_reading_order(verdict):
    return sorted(verdict.regions, key=lambda r: ((r.box.top - 16) // CELL, r.box.left))


@pytest.fixture(scope="module")
def model():
    photos = [handful([name] * 20, seed) for seed, name in enumerate(LENGTHS_PX)]
    return train_frames(
        photos, list(LENGTHS_PX), preset="parts", geometry=Geometry(mm_per_px=0.2), spots=False
    )


def test_one_photo_of_each_class_is_a_training_set(model):
    assert model.scores.confusion == [[20, 0], [0, 20]]
    labels = ["good"] * 7 + ["bad"] + ["good"] * 2
    verdict = model.grade(handful(labels, 5))
    regions = in_reading_order(verdict)
    assert [(r.label, r.reason) for r in regions] == [
        (name, "class" if name == "bad" else None) for name in labels
    ]
    assert (verdict.label, verdict.reject, verdict.measurements) == ("bad", True, {"count": 10})
    assert not model.grade(handful(["good"] * 10, 6)).reject


def test_sizes_are_in_pixels_and_mm(model):
    [region] = model.grade(lay([grain(40)])).regions
    in_px = {"length_px": 40, "width_px": 16, "area_px": np.pi * 160}
    in_mm = {"length_mm": 8, "width_mm": 3.2, "area_mm2": np.pi * 6.4}
    assert region.measurements == pytest.approx(in_px | in_mm, rel=0.03)


def test_limits_eject_by_size_and_are_stored(model):
    limited = parse_model(model_bytes(model.with_settings([], limits=["length_mm < 7.9"])))
    verdict = limited.grade(lay([grain(38.5), grain(41)]))
    assert [r.reason for r in in_reading_order(verdict)] == ["limit", None]
    assert (verdict.label, verdict.reason) == ("good", "limit")


def test_one_photo_of_good_objects_gives_each_an_anomaly_and_takes_limits():
    model = train_frames([handful(["good"] * 40)], ["good"], preset="parts")
    assert model.spots.good_images == 40
    labels = ["good"] * 7 + ["bad"] + ["good"] * 2
    verdict = model.grade(handful(labels, 5))
    anomalies = [region.anomaly for region in in_reading_order(verdict)]
    assert verdict.anomaly == max(anomalies) == anomalies[7] > 1
    assert sum(anomaly > 1 for anomaly in anomalies) <= 2
    assert (verdict.reject, verdict.unfamiliar) == (True, False)
    limited = model.with_settings(limits=["length_px<39.8"]).grade(lay([grain(38.5), grain(41)]))
    assert [region.reason == "limit" for region in in_reading_order(limited)] == [True, False]


def test_a_cut_off_object_can_be_too_large_but_not_too_small():
    seen = {"length_mm": 5}
    assert Limit.parse("length_mm<6").ejects(seen, cut_off=False)
    assert not Limit.parse("length_mm<6").ejects(seen, cut_off=True)
    assert Limit.parse("length_mm>4").ejects(seen, cut_off=True)
    assert not Limit.parse("length_mm>5").ejects(seen, cut_off=False)


@pytest.mark.parametrize("text", ["length_mm", "length_mm<nan", "length_mm=4", "lenght_mm<4", ""])
def test_a_limit_that_could_never_eject_is_refused(model, text):
    with pytest.raises(BeltgradeError, match=r"is not a limit|does not measure"):
        model.with_settings(limits=[text])


def test_a_clump_is_never_good(model):
    [region] = model.with_settings([], 0).grade(lay([grain(44, 30)])).regions
    assert (region.clump, region.reject, region.reason) == (True, True, "unfamiliar")


def test_a_frame_past_the_limit_is_uninspected(model):
    dots = np.tile(np.pad(np.full((10, 10), 190, np.uint8), 15, constant_values=30), (30, 40))
    verdict = model.grade(dots)
    assert (verdict.judgement, verdict.reject, verdict.reason) == ("uninspected", True, "crowded")
    assert not verdict.per_object


def test_the_objects_of_unlabelled_frames_are_the_pool():
    photos = [handful([name] * 5, seed) for seed, name in enumerate(LENGTHS_PX)]
    pool = [handful(["good", "bad"] * 10, seed) for seed in (7, 8)]
    scores = train_frames(photos, list(LENGTHS_PX), pool=pool, preset="parts", spots=False).scores
    assert (scores.labelled, scores.unlabelled) == (10, 40)


def test_selection_works_on_objects():
    photos = [handful([name] * 10, seed) for seed, name in enumerate(LENGTHS_PX)]
    selected, _ = select_model(photos, list(LENGTHS_PX), preset="parts")
    graded = selected.grade(handful(["good"] * 3 + ["bad"] * 2, 9))
    assert Counter(region.label for region in graded.regions) == {"good": 3, "bad": 2}


def test_a_product_with_a_waist_is_learned_to_be_one_object():
    turn = np.exp(2j * np.pi * np.arange(80) / 80)
    dumbbell = 24 * turn.real + 1j * turn.imag * (4 + 18 * turn.real**2)
    photo = lay([dumbbell] * 10)
    assert len(finder_for([handful(["good"] * 10)], ["a"]).find(photo)) == 20
    assert len(finder_for([photo], ["a"]).find(lay([dumbbell] * 10, 1))) == 10


def test_small_objects_that_touch_are_not_learned_to_be_one_with_a_waist():
    """Two small discs have the area of a large one, and most discs lie in threes."""

    def row(radius_px, count):
        middles = 1.97 * radius_px * (np.arange(count) - (count - 1) / 2)
        return [silhouette([regular(40, radius_px)], (32, 48 + x), 0, (CELL, 96)) for x in middles]

    groups = [(14, 3)] * 5 + [(14, 1)] * 2 + [(10, 2), (10, 1)] * 2
    cover = np.vstack([np.max(row(*group), axis=0) for group in groups])
    photo = photograph(np.pad(cover, 16), part=190, belt=30)
    assert len(finder_for([photo], ["a"]).find(photo)) == 23


def test_large_objects_are_measured_at_a_lower_resolution():
    photo = np.array(Image.fromarray(lay([grain(44, 36)] * 2, columns=2)).resize((1280, 768)))
    finder = finder_for([photo], ["a"])
    assert finder.step >= 4
    assert finder.find(photo).views.sizes_px[:, 0] == pytest.approx([8 * 44] * 2, rel=0.03)


def test_the_commands_count_draw_and_limit(tmp_path, capsys):
    for seed, name in enumerate(LENGTHS_PX):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.fromarray(handful([name] * 10, seed)).save(tmp_path / "photos" / name / "a.png")
    output, drawn = tmp_path / "m.model", tmp_path / "drawn"
    train(tmp_path / "photos", output, preset="parts", eject_if=["length_px>30"], overlay=drawn)
    assert "Found 20 objects in 2 images: 10 bad, 10 good." in capsys.readouterr().out
    assert (read_image(drawn / "good" / "a.png.png") == (0, 255, 0)).all(axis=2).sum() > 10 * 60
    with pytest.raises(Exit):
        grade(output, [tmp_path / "photos" / "good"], as_json=True)
    line = json.loads(capsys.readouterr().out)
    assert [(r["label"], r["reason"]) for r in line["regions"]] == [("good", "limit")] * 10
    for one in (line, *line["regions"]):
        assert one["probabilities"]["good"] == pytest.approx(
            1 - one["probabilities"]["bad"], abs=1e-3
        )
    assert line["probabilities"]["good"] == line["score"]
    with pytest.raises(BeltgradeError, match="mm_per_px"):
        train(tmp_path / "photos", output, preset="parts", eject_if=["length_mm<4"])

    features([tmp_path / "photos"], preset="parts", output=tmp_path / "v.npz")
    archive = np.load(tmp_path / "v.npz")
    assert len(archive["vectors"]) == len(archive["files"]) == len(archive["boxes"]) == 20
    assert {*map(tuple, archive["boxes"][10:])} == {(*r["box"].values(),) for r in line["regions"]}
    between = lay([grain(40)] * 4 + [grain(31)])
    Image.fromarray(between).save(tmp_path / "between.png")
    suggest(output, [tmp_path / "between.png"], as_json=True)
    assert json.loads(capsys.readouterr().out)["box"]["left"] > 4 * CELL


def yolo_export(folder, boxed, bad="bad"):
    """Photos that mix the classes. Only objects of the `boxed` classes get a box."""
    (folder / "data.yaml").write_text(f"names: {boxed}")
    for seed, split in enumerate(["train", "train", "train", "test"]):
        labels = np.random.default_rng(seed).permutation(["good"] * 6 + ["bad"] * 4)
        for kind in ("images", "labels"):
            (folder / split / kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo := handful(labels, seed)).save(folder / f"{split}/images/{seed}.png")
        (height, width), labels = photo.shape, [name.replace("bad", bad) for name in labels]
        (folder / f"{split}/labels/{seed}.txt").write_text(
            "".join(
                f"{boxed.index(name)} {(48 + CELL * (n % 5)) / width} "
                f"{(48 + CELL * (n // 5)) / height} {44 / width} {44 / height}\n"
                for n, name in enumerate(labels)
                if name in boxed
            )
        )


@pytest.mark.parametrize("boxed", [["good", "bad"], ["bad"]])
def test_boxes_label_objects_and_the_split_is_kept(tmp_path, capsys, boxed):
    yolo_export(tmp_path, boxed)
    train(tmp_path, tmp_path / "m.model")
    model, said = load(tmp_path / "m.model"), " ".join(capsys.readouterr().out.split())
    assert (model.scores.confusion, model.reject_classes) == ([[12, 0], [0, 18]], ("bad",))
    assert "as a YOLO export, whose boxes label objects" in said and "(3 train, 1 test)" in said
    tested = said.partition("of the test split")[2]
    assert "bad 4 100.0% 100.0% (51.0 to 100.0%) good 6 100.0%" in tested

    trial, dataset = Trial("parts", "ridge", 0.7), for_preset(read_dataset(tmp_path), None)[0]
    [variety] = run_protocol([dataset], Protocol((trial,), 2)).varieties
    assert variety.outcomes[trial].confusions.tolist() == [[[4, 0, 0], [0, 6, 0]]] * 2


def test_a_model_that_has_graded_can_be_pickled(model):
    frame = handful(["good", "bad"], 3)
    verdict, copy = model.grade(frame), pickle.loads(pickle.dumps(model))
    assert copy.grade(frame) == verdict
    assert pickle.loads(pickle.dumps(model.with_settings(threads=2))).extractor.threads == 2


def test_a_pipeline_takes_empty_frames(model):
    labels = ["good", "bad"] * 4
    frames = [handful([name], seed) for seed, name in enumerate(labels)]
    empty = photograph(np.zeros((96, 96)), part=190, belt=30, seed=0)
    pipeline = make_pipeline(FrameFeatures(model.spec), SplineEnsemble())
    pipeline.fit([*frames, empty], [*labels, "good"])
    assert pipeline.predict([frames[0], empty, frames[1]]).tolist() == ["good", "empty", "bad"]


def test_a_model_from_0_2_0_grades_every_object():
    folder = STORED / "models"
    old = load(folder / "parts.model")
    good, bad = (read_image(folder / f"parts-{name}.png") for name in ("good", "bad"))
    verdict = old.grade(np.hstack([good, bad, good]))
    regions = sorted(verdict.regions, key=lambda region: region.box.left)
    assert [region.label for region in regions] == ["good", "bad", "good"]
    assert (verdict.label, verdict.reject, verdict.measurements) == ("bad", True, {"count": 3})
    assert regions[0].measurements["length_px"] == pytest.approx(measure_length(good), rel=0.05)


def measure_length(frame):
    mask = frame > filters.threshold_otsu(frame)
    return measure.regionprops((mask != mask[0, 0]).astype(int))[0].feret_diameter_max


@pytest.mark.parametrize("text", ["a>0.00001", "a<-0.000000025", "a>120000000000", "a<4.5", "a>0"])
def test_a_limit_is_written_as_it_is_read(text):
    assert str(Limit.parse(text)) == text
