"""Pictures that were taken differently, or show other product, never pass."""

import numpy as np
import pytest
from scipy import ndimage

from beltgrade.images import read_image
from beltgrade.model.file import model_bytes, parse_model
from beltgrade.model.grading import Model
from beltgrade.model.onnx_classifier import OnnxClassifier
from beltgrade.model.onnx_export import splines_graph
from beltgrade.training import train_frames
from tests.models.helpers import texture

GRAINS_PX = {"good": 3.0, "reject": 2.4}


def lit(frame, gain):
    return (frame * gain).round().clip(0, 255).astype(np.uint8)


def grain(label, seed):
    return lit(texture(GRAINS_PX[label], seed, (128, 256))[..., None], np.array([1, 0.9, 0.7]))


def covered(frame, value, rows=slice(None), columns=slice(None)):
    frame = frame.copy()
    frame[rows, columns] = value
    return frame


@pytest.fixture(scope="module")
def bulk():
    labels = list(GRAINS_PX) * 6
    return train_frames([grain(label, i) for i, label in enumerate(labels)], labels)


@pytest.fixture(scope="module")
def fresh():
    return [(label, grain(label, seed)) for label in GRAINS_PX for seed in range(100, 115)]


@pytest.mark.parametrize("gain", [0.8, 0.9, 1, 1.1, 1.2])
def test_a_fifth_more_or_less_light_changes_no_grade(bulk, fresh, gain):
    for label, frame in fresh:
        verdict = bulk.grade(lit(frame, gain))
        assert (verdict.label, verdict.unfamiliar) == (label, False)


@pytest.mark.parametrize("gain", [0.3, 0.5, 0.6, 0.7, 1.3, 1.5, 2])
def test_no_light_lets_a_reject_pass(bulk, fresh, gain):
    assert all(bulk.grade(lit(frame, gain)).reject for label, frame in fresh if label == "reject")


CHANGES = {
    "dim": lambda frame: lit(frame, 0.55),
    "blurred": lambda frame: ndimage.gaussian_filter(frame, (1.5, 1.5, 0)),
    "very blurred": lambda frame: ndimage.gaussian_filter(frame, (5, 5, 0)),
    "larger": lambda frame: ndimage.zoom(frame, (1.7, 1.7, 1), order=1),
    "smaller": lambda frame: frame[::2, ::2],
    "swapped": lambda frame: frame[..., ::-1],
    "rotated colours": lambda frame: frame[..., [1, 2, 0]],
    "half black": lambda frame: covered(frame, 0, rows=slice(64)),
    "half missing": lambda frame: covered(frame, 128, rows=slice(64, None)),
    "half white": lambda frame: covered(frame, 255, columns=slice(128)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_picture_taken_differently_is_ejected(bulk, fresh, change):
    verdicts = [bulk.grade(CHANGES[change](frame)) for _, frame in fresh[::3]]
    assert {(v.reject, v.reason) for v in verdicts} == {(True, "unfamiliar")}


@pytest.mark.parametrize("blur_px", [0.4, 0.6, 0.8, 1, 1.2])
def test_no_blur_lets_a_reject_pass(bulk, fresh, blur_px):
    rejects = [frame for label, frame in fresh if label == "reject"]
    blurred = [ndimage.gaussian_filter(frame, (blur_px, blur_px, 0)) for frame in rejects]
    assert all(bulk.grade(frame).reject for frame in blurred)


def test_both_forms_of_the_file_keep_what_was_learned(bulk, fresh):
    exported = Model(bulk.header, OnnxClassifier(splines_graph(bulk.classifier)))
    for model in (bulk, exported):
        data = model_bytes(model)
        assert parse_model(data).header == bulk.header
        assert not parse_model(data).grade(lit(fresh[0][1], 0.8)).reject
    assert b'"format":2' in data


def part(radius_px, seed, centre_x=80):
    """A dark disc on a woven belt, or with no radius the belt alone."""
    rng = np.random.default_rng(seed)
    y, x = np.ogrid[:120, :160]
    disc = np.hypot(y - 60, x - centre_x) < radius_px * rng.uniform(0.96, 1.04)
    scene = ndimage.gaussian_filter(np.where(disc, 50.0, 160.0), 0.7)
    return lit(scene + rng.normal(0, 2, scene.shape), 1)


@pytest.fixture(scope="module")
def parts():
    frames = [part(radius_px, seed) for seed, radius_px in enumerate([24, 16] * 6)]
    model = train_frames(frames, ["good", "reject"] * 6, preset="parts")
    return parse_model(model_bytes(model))


@pytest.mark.parametrize("gain", [0.8, 1, 1.2])
def test_the_training_belt_is_empty(parts, gain):
    verdicts = [parts.grade(lit(part(0, seed), gain)) for seed in range(50, 60)]
    assert {(v.label, v.reject) for v in verdicts} == {("empty", False)}


@pytest.mark.parametrize(
    ("blur_px", "veil", "gain"), [(20, 0, 1), (60, 0, 0.55), (0, 0.95, 1), (0, 0, 0.05)]
)
def test_fog_that_hides_a_part_is_never_an_empty_belt(parts, blur_px, veil, gain):
    scene = ndimage.gaussian_filter(part(16, 50).astype(float), blur_px)
    # The sensor's noise comes after the lens.
    noise = np.random.default_rng(0).normal(0, 2, scene.shape)
    verdict = parts.grade(lit(gain * (scene + veil * (165 - scene)) + noise * 0.8, 1))
    assert (verdict.reject, verdict.reason, verdict.empty) == (True, "unfamiliar", False)


@pytest.mark.parametrize("blur_px", [0.5, 1, 2, 4, 8])
def test_no_blur_lets_a_bad_part_pass(parts, blur_px):
    for seed in range(50, 56):
        assert parts.grade(ndimage.gaussian_filter(part(16, seed), blur_px)).reject


def test_a_part_that_is_cut_off_says_so(parts):
    shown = parts.grade(part(24, 50, centre_x=10)).as_json()
    assert shown["cut_off"] and shown["regions"][0]["cut_off"]


def test_a_model_of_coffee_ejects_bolts_and_keeps_coffee(shared):
    beans = {
        name: sorted((shared / "data/coffee" / name).glob("*.jpg")) for name in ("good", "bad")
    }
    labels = [name for name in beans for _ in range(15)]
    files = [file for name in beans for file in beans[name][::35][:15]]
    model = train_frames(files, labels, preset="parts")
    for file in sorted((shared / "data/fasteners/bolt").iterdir())[::10]:
        assert model.grade(np.dstack([read_image(file)] * 3)).reason == "unfamiliar"
    # A few beans were photographed under light of another colour than any of these.
    assert (
        np.mean([model.grade(read_image(file)).unfamiliar for file in beans["good"][1::5]]) < 0.01
    )
