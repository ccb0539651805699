"""Models that look for spots, on made-up product."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from beltgrade.errors import BeltgradeError
from beltgrade.features.presets import preset
from beltgrade.model.file import model_bytes, parse_model
from beltgrade.model.grading import Model
from beltgrade.model.header import Header
from beltgrade.model.onnx_classifier import OnnxClassifier
from beltgrade.model.onnx_export import splines_graph
from beltgrade.model.overlay import draw_overlay
from beltgrade.spots.learning import spots_do_better
from beltgrade.training import train_frames

HUE = (1, 0.9, 0.7)


def product(seed, shape=(96, 768), grain_px=2):
    """Frames differ in grain, hue and shine, by more than a stone changes them as a whole."""
    rng = np.random.default_rng(seed)
    grain = ndimage.gaussian_filter(rng.standard_normal(shape), grain_px * rng.uniform(0.85, 1.15))
    shine = ndimage.gaussian_filter(rng.standard_normal(shape), 8)
    grey = 140 + 65 * grain_px * grain * np.exp(rng.uniform(0, 0.35) * shine / shine.std())
    return (grey[..., None] * rng.normal(HUE, 0.02)).clip(0, 255).astype(np.uint8)


def with_stone(frame, top=40, left=184):
    frame[top : top + 16, left : left + 16] = 0.65 * frame.mean(axis=(0, 1))
    return frame


def tablet(seed, bite_px=0):
    rng, (y, x) = np.random.default_rng(seed), np.indices((120, 160))
    y, x, radius = y - rng.uniform(55, 65), x - rng.uniform(60, 100), rng.normal(32, 0.4)
    inside = (np.hypot(y, x) < radius) & (np.hypot(y, x - radius) >= bite_px)
    scene = ndimage.gaussian_filter(np.where(inside, rng.normal(190, 4), 40), 0.8)
    return (scene + rng.normal(0, 2, y.shape)).astype(np.uint8)


@pytest.fixture(scope="module")
def model():
    return train_frames([product(seed) for seed in range(24)], ["good"] * 24)


def test_good_product_passes_as_often_as_expected(model):
    verdicts = [model.grade(product(seed)) for seed in range(50, 110)]
    assert (model.classes, model.reject_classes) == (("good",), ())
    assert np.mean([v.reject for v in verdicts]) <= model.trade_off(0.5)[0] + 0.04 <= 0.081
    assert {(v.label, v.score) for v in verdicts} == {("good", 1)}


@pytest.mark.parametrize(("top", "left"), [(40, 184), (0, 100), (80, 752), (36, 60)])
def test_a_stone_is_found_wherever_it_lies(model, top, left):
    verdict = model.grade(with_stone(product(99), top, left))
    spot = verdict.regions[0]
    assert (verdict.reason, spot.reason, verdict.per_object) == ("anomaly", "anomaly", False)
    assert verdict.anomaly == spot.anomaly > 1
    assert left - 24 <= spot.box.left <= left + 8 <= spot.box.right <= left + 40
    assert top - 24 <= spot.box.top <= top + 8 <= spot.box.bottom <= top + 40


def test_a_body_that_makes_the_frame_unfamiliar_is_ejected_as_a_spot_unless_all_is_strange(model):
    frame = product(99)
    frame[20:70, 300:380] = 0, 0, 255
    assert model.grade_vectors(model.extractor.describe(frame)[:1])[0].unfamiliar
    verdict = model.grade(frame)
    assert (verdict.reason, verdict.regions[0].reason) == ("anomaly", "anomaly")
    assert model.with_settings(sensitivity=0).grade(frame).reason == "unfamiliar"
    strange = product(99, grain_px=8)
    strange[20:70, 300:380] = 0, 0, 255
    assert model.grade(strange).reason == "unfamiliar"


def test_stones_in_a_few_good_images_do_not_blunt_the_model(model, caplog):
    frames = [product(seed) for seed in range(24)]
    for frame in frames[:2]:
        frame[30:54, 200:224] = 40
    trained = train_frames(frames, ["good"] * 24)
    assert (trained.spots.good_images, model.spots.good_images) == (22, 24)
    assert "plain flaw, left out of the search for spots: 2" in caplog.text
    assert all(trained.grade(frame).reject for frame in (*frames[:2], with_stone(product(99))))


def test_a_stain_that_differs_only_in_hue_is_found(model):
    frame = product(99)
    frame[40:60, 100:120] = frame[40:60, 100:120] * (0.7, 1.02, 0.87)
    assert model.grade(frame).anomaly > 1


def test_a_large_flaw_does_not_hide_a_small_one(model):
    frame = with_stone(product(99, (128, 1024)), 60, 800)
    frame[10:120, 20:220] = 60
    boxes = [region.box for region in model.grade(frame).regions if region.anomaly > 1]
    assert any(768 <= box.left <= 800 and 816 <= box.right <= 848 for box in boxes)


@pytest.mark.parametrize("grey", [0, 255])
@pytest.mark.parametrize("shape", [(16, 16), (17, 301)])
def test_flat_and_tiny_frames_get_a_number(model, grey, shape):
    assert np.isfinite(model.grade(np.full((*shape, 3), grey, np.uint8)).anomaly)


def test_the_sensitivity_moves_the_verdict_and_not_the_inspection(model):
    frame, models = product(99), [model.with_settings(sensitivity=s) for s in (0, 0.5, 0.9, 1)]
    assert all(one.inspect(frame) == model.inspect(frame) for one in models)
    verdicts = [one.grade(frame) for one in models]
    assert (np.diff([verdict.anomaly for verdict in verdicts]) > 0).all()
    assert (np.diff([model.trade_off(one.sensitivity)[0] for one in models]) > 0).all()
    assert (verdicts[0].regions, verdicts[0].reject) == ((), False)
    for verdict in verdicts:
        assert verdict.reject == (verdict.anomaly > 1) == any(r.reject for r in verdict.regions)


def test_both_forms_of_the_file_hold_the_spots(model):
    exported = Model(model.header, OnnxClassifier(splines_graph(model.classifier)))
    frame = with_stone(product(99))
    for data in map(model_bytes, (model, exported)):
        assert len(data) < 1_000_000
        assert parse_model(data).header == model.header
        assert parse_model(data).grade(frame) == model.grade(frame)


@pytest.mark.parametrize(
    "damage",
    [
        lambda spots: spots["detector"]["judge"]["layers"][0]["shape"].reverse(),
        lambda spots: spots["detector"]["judge"]["layers"].pop(),
        lambda spots: spots["detector"]["screen"]["output"].update(float32="AADAfw==" * 13),
        lambda spots: spots["detector"]["screen"].update(output=[1]),
        lambda spots: spots["detector"].update(screen=spots["detector"]["judge"]),
        lambda spots: spots["detector"]["cells"].update(colour=False),
        lambda spots: spots.update(left_to_spots=["stones"]),
        lambda spots: spots.update(version=2),
    ],
)
def test_damaged_spots_are_refused(model, damage):
    fields = model.header.model_dump(mode="json")
    damage(fields["spots"])
    with pytest.raises(ValueError, match="validation error"):
        Header.model_validate(fields)


def test_a_model_of_classes_ejects_a_stone_too_and_a_class_that_is_let_pass_passes():
    frames = [product(seed) for seed in range(16)] + [product(s, grain_px=4) for s in range(8)]
    model = train_frames(frames, ["good"] * 16 + ["reject"] * 8)
    stony, coarse = model.grade(with_stone(product(99))), product(99, grain_px=4)
    assert (stony.label, stony.reason, model.grade(coarse).reason) == ("good", "anomaly", "class")
    assert not model.with_settings(reject_classes=[]).grade(coarse).reject


def test_rejects_that_the_class_grader_cannot_tell_are_left_to_spots():
    frames = [product(seed) for seed in range(24)] + [with_stone(product(s)) for s in range(24, 36)]
    # A fixed spec, since training would add local patterns, which see these stones.
    model = train_frames(frames, ["good"] * 24 + ["reject"] * 12, preset=preset("bulk", True))
    assert model.rules.left_to_spots == ("reject",)
    assert model.trade_off(0.5)[0] < 0.05
    alone = replace(model.rules, left_to_spots=())
    assert any(
        alone.ejects_class(model.classes[alone.choose(p)]) for p in model.scores.probabilities
    )
    assert model.grade(frames[30]).reason == "anomaly"


def test_a_class_is_not_left_to_spots_that_rank_it_well_but_would_eject_none():
    by_class = np.array([-3, -2, -1, 2.5]), np.array([-1.5, 1, 2, 3])
    good, bad = np.array([-0.9, -0.8, -0.7]), np.array([-0.5, -0.4, -0.3])
    assert not spots_do_better(by_class, (good, bad))
    assert spots_do_better(by_class, (good, bad + 1))


def test_a_bitten_part_is_ejected_by_a_model_of_good_parts():
    model = train_frames([tablet(seed) for seed in range(30)], ["good"] * 30, preset="parts")
    assert sum(model.grade(tablet(seed)).reject for seed in range(50, 80)) <= 3
    verdict = parse_model(model_bytes(model)).grade(tablet(99, bite_px=9))
    assert verdict.per_object
    assert verdict.reject
    assert verdict.anomaly == verdict.regions[0].anomaly > 1


def test_large_frames_are_searched_at_a_coarser_level():
    def large(seed):
        return np.kron(product(seed, (200, 200))[..., 0], np.ones((4, 4), np.uint8))

    model, frame = train_frames([large(seed) for seed in range(5)], ["good"] * 5), large(99)
    frame[400:460, 600:660] = 30
    box = model.inspect(frame).regions[0].box
    assert model.spots.detector.cells.level == 1
    assert 540 <= box.left < 630 < box.right <= 720
    assert 340 <= box.top < 430 < box.bottom <= 520


@pytest.mark.parametrize(
    ("labels", "message"), [(["good"] * 4, "at least 5"), (["bad"] * 5, "cannot be a reject")]
)
def test_too_little_good_product_is_refused(labels, message):
    with pytest.raises(BeltgradeError, match=message):
        train_frames([product(seed, (32, 32)) for seed in range(len(labels))], labels)


def test_the_commands_take_a_plain_folder_of_good_product(cli, tmp_path):
    folder, model = tmp_path / "belt", tmp_path / "belt.model"
    folder.mkdir()
    for seed in range(24):
        Image.fromarray(product(seed)).save(folder / f"{seed}.png")
    Image.fromarray(with_stone(product(99))).save(tmp_path / "stone.png")
    assert "expects to lose" in cli("train", folder, "-o", model).stdout
    line = json.loads(cli("grade", model, tmp_path / "stone.png", "--json").stdout)
    assert (line["label"], line["reason"], line["regions"][0]["reject"]) == (
        "good",
        "anomaly",
        True,
    )
    assert line["regions"][0]["box"]["left"] <= 192 <= line["regions"][0]["box"]["right"]
    assert len(cli("suggest", model, folder, "-n", 3).stdout.splitlines()) == 3


def test_overlays_mark_the_stone_and_overwrite_nothing(cli, model, tmp_path):
    (tmp_path / "m").write_bytes(model_bytes(model))
    frames = {"a": with_stone(product(99)), "b": product(99)}
    for name, frame in frames.items():
        (tmp_path / name).mkdir()
        Image.fromarray(frame).save(tmp_path / name / "1.png")
    cli("grade", "m", "a", "b", "--overlay", "out", cwd=tmp_path)
    drawn = np.asarray(Image.open(tmp_path / "out/1.overlay.png"))
    red, green, _ = drawn[48, 192].astype(int) - frames["a"][48, 192]
    assert red > 40 and green < 0
    assert (drawn != frames["a"]).mean() < 0.05
    assert np.array_equal(
        Image.open(tmp_path / "out/1-2.overlay.png").getpixel((192, 48)), frames["b"][48, 192]
    )
    refused = cli("grade", "m", "a", "--overlay", "a", cwd=tmp_path, check=False)
    assert refused.returncode and "a folder of its own" in refused.stderr


def test_a_rejected_part_is_marked_alone_and_not_its_frame():
    model = train_frames([tablet(s) for s in range(4)], ["good"] * 4, preset="parts", spots=False)
    model, frame = model.with_settings(limits=["length_px>1"]), tablet(99)
    red = (np.asarray(draw_overlay(model, frame, model.grade(frame))) == (255, 40, 40)).all(axis=2)
    assert red.any() and not red[-1].any()


def test_a_part_is_outlined_even_by_a_model_without_spots():
    model = train_frames([tablet(s) for s in range(4)], ["good"] * 4, preset="parts", spots=False)
    frame = tablet(99)
    drawn = np.asarray(draw_overlay(model, frame, model.grade(frame)))
    outline = (drawn == (0, 220, 255)).all(axis=2)
    edge = ndimage.binary_dilation(frame > 115, iterations=2) & ~ndimage.binary_erosion(
        frame > 115, iterations=3
    )
    assert outline.sum() > 150
    assert edge[outline].all()
