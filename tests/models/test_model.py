import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import beltgrade
from beltgrade.features.presets import preset
from beltgrade.images import read_image
from beltgrade.learners import label_queue
from beltgrade.learners.label_queue import choose_to_label
from beltgrade.learners.projection import components
from beltgrade.model.file import model_bytes, parse_model, write_model
from beltgrade.model.grading import Model, match_classes
from beltgrade.training import fit_model, train_frames
from tests.models.helpers import Belt, texture

GRAINS_PX = {"Reject": 2, "good": 3.5, "large": 6}


@pytest.fixture(scope="module")
def model():
    labels = [name for name in GRAINS_PX for _ in range(8)]
    return train_frames([texture(GRAINS_PX[name], i) for i, name in enumerate(labels)], labels)


@pytest.fixture(scope="module")
def overlapping():
    """A model of two classes that overlap, and fresh vectors with their classes."""
    belt = Belt(0, features=preset().length, separation=2.5)
    frames, classes = belt.frames(300, 300)
    model = fit_model(preset(), frames, [("good", "bad")[k] for k in classes])
    fresh, truth = belt.frames(1500, 1500)
    return model, np.array([rows[0] for rows in fresh]), truth


def rewritten(model, change):
    """The model's file, with its header changed in place by `change`."""
    packed = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(model_bytes(model))) as old,
        zipfile.ZipFile(packed, "w") as new,
    ):
        header = json.loads(old.read("header.json"))
        change(header)
        for name in old.namelist():
            new.writestr(name, json.dumps(header) if name == "header.json" else old.read(name))
    return packed.getvalue()


def test_new_frames_are_graded(model):
    assert model.reject_classes == ("Reject",)
    assert model.geometry.tile_size_px == (64, 128)
    for name, grain_px in GRAINS_PX.items():
        verdicts = [model.grade(texture(grain_px, seed)) for seed in range(100, 110)]
        assert {(v.label, v.reject, v.unfamiliar) for v in verdicts} == {
            (name, name == "Reject", False)
        }
        assert all(v.score == max(v.probabilities) > 0.5 for v in verdicts)


def test_colour_and_strided_frames_grade_as_grey_ones(model):
    frame = texture(2, 100)
    expected = model.grade(frame).probabilities
    assert model.grade(np.dstack([frame] * 3)).probabilities == expected
    assert model.grade(np.asfortranarray(frame)).probabilities == expected


@pytest.mark.parametrize("tint", [0, 9])
def test_colour_is_read_only_where_the_frames_really_have_it(tint):
    greys = [texture(grain_px, seed) for grain_px in (2, 6) for seed in range(3)]
    frames = [np.dstack([grey, grey, grey + tint]) for grey in greys]
    assert train_frames(frames, list("aaabbb")).spec.needs_colour == bool(tint)


@pytest.mark.parametrize(
    "frame",
    [
        np.zeros((64, 128), np.uint8),
        np.full((64, 128), 255, np.uint8),
        ndimage.gaussian_filter(texture(3.5, 100), 2.5),
    ],
    ids=["black", "saturated", "blurred"],
)
def test_odd_frames_are_unfamiliar_and_never_nan(model, frame):
    verdict = model.grade(frame)
    assert verdict.unfamiliar
    assert sum(verdict.probabilities) == pytest.approx(1)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (np.zeros((64, 64)), "uint8"),
        ("belt.png", "uint8"),
        (np.zeros((8, 64), np.uint8), "at least 16"),
        (np.zeros((64, 64, 4), np.uint8), "RGB"),
    ],
)
def test_a_wrong_frame_is_refused(model, frame, cause):
    with pytest.raises(beltgrade.BeltgradeError, match=cause):
        model.grade(frame)


def test_a_class_may_be_named_as_a_shell_completes_its_folder():
    assert match_classes(["Rejete\u0301/"], ["bon", "rejeté"]) == ("rejeté",)


def test_vectors_of_another_spec_are_refused(model):
    with pytest.raises(beltgrade.BeltgradeError, match=model.spec.fingerprint):
        model.grade_vectors(np.zeros((2, 5)))


def test_probabilities_are_calibrated(overlapping):
    model, vectors, truth = overlapping
    verdicts = model.grade_vectors(vectors)
    scores = np.array([v.score for v in verdicts])
    right = np.array([v.reject for v in verdicts]) == truth
    for rows in np.array_split(np.argsort(scores), 4):
        assert right[rows].mean() == pytest.approx(scores[rows].mean(), abs=0.06)


@pytest.mark.parametrize("sensitivity", [0, 0.2, 0.5, 0.8, 1])
def test_the_trade_off_predicts_what_a_sensitivity_does(overlapping, sensitivity):
    model, vectors, truth = overlapping
    verdicts = model.with_settings(sensitivity=sensitivity).grade_vectors(vectors)
    ejected = np.array([v.reject for v in verdicts])
    measured = ejected[truth == 0].mean(), 1 - ejected[truth == 1].mean()
    assert model.trade_off(sensitivity) == pytest.approx(measured, abs=0.06)


def test_suggestions_are_distinct_and_doubtful(overlapping):
    model, vectors, _ = overlapping
    chosen = choose_to_label(model, vectors, 40)
    scores = np.array([v.score for v in model.grade_vectors(vectors)])
    assert len(set(chosen)) == 40
    assert scores[chosen].mean() < scores.mean() - 0.15


def test_suggestions_without_a_model_cover_every_kind():
    vectors = np.repeat(np.eye(4), [500, 5, 5, 5], axis=0)
    assert np.array_equal(vectors[choose_to_label(None, vectors, 4)].sum(axis=0), np.ones(4))
    assert sorted(choose_to_label(None, vectors[:3], 10)) == [0, 1, 2]


def test_a_sample_of_a_large_pool_shapes_the_suggestions(monkeypatch):
    sizes = []
    monkeypatch.setattr(label_queue, "components", lambda v: sizes.append(len(v)) or components(v))
    vectors = np.repeat(np.eye(4), [9700, 100, 100, 100], axis=0)
    assert np.array_equal(vectors[choose_to_label(None, vectors, 4)].sum(axis=0), np.ones(4))
    assert max(sizes) <= 2000


def test_junk_cannot_take_over_the_suggestions(overlapping):
    model, vectors, _ = overlapping
    junk = vectors[:500] + np.random.default_rng(0).normal(0, 50, vectors[:500].shape)
    chosen = choose_to_label(model, np.concatenate([junk, vectors]), 20)
    assert sum(row < 500 for row in chosen) == 4


def test_the_file_is_small_repeatable_and_whole(model, tmp_path):
    path = tmp_path / "rice.model"
    write_model(model.with_settings(["LARGE"], 0.7), path)
    loaded = beltgrade.load(path)
    assert path.stat().st_size < 500_000
    classes_only = Model(model.header.model_copy(update={"spots": None}), model.classifier)
    assert len(model_bytes(classes_only)) < 200_000
    assert model_bytes(loaded) == path.read_bytes()
    assert (loaded.reject_classes, loaded.sensitivity) == (("large",), 0.7)
    frame = texture(3, 0)
    assert loaded.grade(frame).probabilities == model.grade(frame).probabilities
    assert loaded.header == beltgrade.load(path).header


def test_a_stored_model_of_format_1_grades_as_it_did():
    stored = Path(__file__).parent / "stored"
    model = beltgrade.load(stored / "format-1.model")
    expected = json.loads((stored / "format-1.json").read_text())
    assert model.spec.fingerprint == expected["fingerprint"]
    verdict = model.grade(read_image(stored / "format-1.png"))
    assert verdict.vector == pytest.approx(expected["vector"], abs=1e-3)
    assert verdict.probabilities == pytest.approx(expected["probabilities"], abs=0.01)


@pytest.mark.parametrize(
    "name", ["parts-1.model", "parts-1.onnx", "descriptors-1.model", "svm-1.onnx"]
)
def test_the_other_kinds_of_stored_model_grade_as_they_did(name):
    stored = Path(__file__).parent / "stored"
    verdict = beltgrade.load(stored / name).grade(read_image(stored / "part.png"))
    expected = json.loads((stored / "part.json").read_text())[name]
    assert verdict.probabilities == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda h: h.update(format=3, spec=None), "upgrade beltgrade"),
        (lambda h: h["spec"]["blocks"][0].update(scale_px=2), "fingerprint"),
        (lambda h: h["spec"]["blocks"][0].update(scale_px=1e9), "scale_px"),
        (lambda h: h.update(reject_classes=["mould"]), "do not agree"),
        (lambda h: h["familiarity"]["spreads"].pop(), "differ in length"),
        (lambda h: h.pop("format"), "damaged"),
        (lambda h: h["familiarity"].update(limit=1e-300), "damaged"),
    ],
)
def test_a_wrong_header_is_named(model, change, cause):
    with pytest.raises(beltgrade.BeltgradeError, match=cause):
        parse_model(rewritten(model, change))


@settings(max_examples=300)
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_damage_is_refused_in_one_line_or_changes_nothing(model, place, bit, cut):
    whole = model_bytes(model)
    data, index = bytearray(whole), int(place * len(whole))
    data[index] ^= 1 << bit
    try:
        survivor = parse_model(bytes(data[:index] if cut else data))
    except beltgrade.BeltgradeError as error:
        assert "\n" not in str(error)
    else:
        assert model_bytes(survivor) == whole


def test_grading_imports_no_training_library(model, tmp_path):
    write_model(model, tmp_path / "m")
    script = (
        "import sys, numpy, beltgrade;"
        "beltgrade.load(sys.argv[1]).grade(numpy.zeros((32, 32), 'uint8'));"
        "print(*{'sklearn', 'onnx', 'onnxruntime', 'matplotlib', 'fastapi'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script, tmp_path / "m"]).strip()
