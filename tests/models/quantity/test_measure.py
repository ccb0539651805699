"""`train --measure`, on textures whose grain size is the lab's number."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

import beltgrade
from beltgrade.commands.evaluate import evaluate
from beltgrade.commands.export import export
from beltgrade.commands.grade import _text_line
from beltgrade.commands.inspect import inspect
from beltgrade.errors import BeltgradeError
from beltgrade.features.changes import lit
from beltgrade.features.presets import preset
from beltgrade.io.dataset import read_dataset
from beltgrade.quantity import folders
from beltgrade.quantity.features import for_quantity
from beltgrade.quantity.folders import folders_as_bags
from beltgrade.quantity.training import train_quantity
from beltgrade.selection.costs import Costs, PassCost
from tests.models.helpers import texture

SIZES = [2.0, 2.2, 2.4, 2.6, 2.8, 3.0]


def grain(size, seed):
    return texture(size, seed, (96, 192))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, cli):
    """A folder for each bag, and the lab's sheet with decimal commas."""
    root, lines = tmp_path_factory.mktemp("bags"), ["file;Grain (px)"]
    for bag, size in enumerate(SIZES):
        (root / "bags" / f"bag{bag}").mkdir(parents=True)
        for seed in range(4):
            Image.fromarray(grain(size, seed)).save(root / "bags" / f"bag{bag}" / f"{seed}.png")
            lines.append(f"bag{bag}/{seed}.png;{size}".replace(".png;2.", ".png;2,"))
    (root / "bags" / "index.csv").write_text("\n".join(lines))
    options = "--measure", "grain px", "--eject-if", "grain_px>2.5"
    return root, cli("train", root / "bags", "-o", root / "m", *options).stdout


def test_evaluate_scores_its_quantity(trained, capsys):
    root, _ = trained
    evaluate([root / "m", root / "bags"], as_json=True)
    result = json.loads(capsys.readouterr().out)["quantity"]
    assert (result["name"], result["bags"]) == ("grain_px", len(SIZES))
    assert 0 < result["error"] < 0.08


def test_it_estimates_unseen_bags_and_ejects_by_a_limit_that_can_change(trained):
    root, printed = trained
    assert "It estimates grain_px, learned from 6 bags of 2 to 3 (24 frames)" in printed
    model = beltgrade.load(root / "m")
    assert model.classes == ("good",)
    assert model.spots
    for size, reason in ((2.1, None), (2.9, "limit")):
        for gain in (1, 0.85):
            verdicts = [model.grade(lit(grain(size, seed), gain)) for seed in range(50, 55)]
            assert [verdict.reason for verdict in verdicts] == [reason] * 5
            estimates = [verdict.measurements["grain_px"] for verdict in verdicts]
            assert np.mean(estimates) == pytest.approx(size, abs=0.08)
    assert not model.with_settings(limits=["grain_px_low>3"]).grade(grain(2.9, 50)).reject
    with pytest.raises(BeltgradeError, match="choose from grain_px, "):
        model.with_settings(limits=["moisture>3"])


def test_product_far_outside_the_range_is_unfamiliar(trained):
    model = beltgrade.load(trained[0] / "m")
    assert model.grade(grain(5, 50)).reason == "unfamiliar"
    # Even where nothing else about it is strange.
    header = model.header.model_copy(update={"lighting": None})
    known = header.familiarity.model_dump() | {"limit": 1e9, "checks": [], "blur": None}
    header = header.model_copy(update={"familiarity": type(header.familiarity)(**known)})
    lenient = type(model)(header, model.classifier)
    assert [lenient.grade(grain(size, 50)).unfamiliar for size in (1.9, 1)] == [False, True]


def test_both_forms_and_every_command_hold_it(trained, capsys):
    root, printed = trained
    export(root / "m", root / "m.onnx")
    model = beltgrade.load(root / "m")
    expected = model.grade(grain(3.0, 0)).measurements
    assert expected["grain_px_low"] < expected["grain_px"] < expected["grain_px_high"]
    verdict = beltgrade.load(root / "m.onnx").grade(grain(3.0, 0))
    assert (verdict.as_json()["measurements"], verdict.reason) == (expected, "limit")
    said = f"EJECT\toutside a limit\tgrain_px {expected['grain_px']:g} ("
    assert said in _text_line(root, verdict, ())
    inspect(root / "m.onnx")
    assert (
        printed.partition("\nNext,")[0].splitlines()[-2:]
        == capsys.readouterr().out.splitlines()[-2:]
    )
    inspect(root / "m", as_json=True)
    assert json.loads(capsys.readouterr().out)["quantity"]["bags"] == 6
    bags = folders_as_bags(read_dataset(root / "bags"), "grain px")
    assert "6 were within their interval" in str(folders.score_bags(model, bags, "grain px"))


def test_it_works_beside_classes_and_within_a_budget():
    sizes = np.repeat(SIZES, 3)
    frames = [grain(size, seed) for seed, size in enumerate(sizes)]
    frames += [grain(1.2, seed) for seed in range(4)]
    names = [block.name for block in for_quantity(preset()).blocks]
    passes = [PassCost(alone_ms={name: 1}, together_ms=1) for name in names]
    times = {"view_ms": 0.1, "verdict_ms": 0.1, "passes": passes}
    costs = Costs(machine="a board", frame_size_px=(96, 192), parts=False, **times)
    options = {"labels": ["good"] * 18 + ["reject"] * 4, "spots": False, "costs": costs}
    values = [*sizes, *[np.nan] * 4]
    model = train_quantity(frames, values, "size", budget_ms=3.5, **options)
    assert len(model.spec.blocks) == 3
    assert model.grade(grain(1.2, 50)).label == "reject"
    assert model.grade(grain(1.2, 50)).reason == "class"
    assert model.grade(grain(2.5, 50)).measurements["size"] == pytest.approx(2.5, abs=0.25)
    with pytest.raises(BeltgradeError, match="nothing fits"):
        train_quantity(frames, values, "size", budget_ms=1, **options)


def handful(tones, seed):
    rng, image = np.random.default_rng(seed), Image.new("L", (60 * len(tones), 80), 20)
    for k, tone in enumerate(tones):
        left, top = 60 * k + rng.integers(8, 14), rng.integers(15, 35)
        ImageDraw.Draw(image).ellipse((left, top, left + rng.integers(30, 38), top + 22), int(tone))
    return lit(np.asarray(image), 1, noise=1.5)


def test_with_parts_each_object_has_an_estimate_and_the_frame_their_mean():
    shares = [0, 25, 50, 75, 100]  # of darker objects
    frames = [handful([140] * (s * 8 // 100) + [200] * (8 - s * 8 // 100), s) for s in shares]
    model = train_quantity(frames, shares, "% dark", preset="parts", spots=False)
    verdict = model.grade(handful([140] * 3 + [200] * 7, 1))
    each = [region.measurements["dark_percent"] for region in verdict.regions]
    assert verdict.measurements["dark_percent"] == pytest.approx(np.mean(each), abs=0.1)
    assert np.mean(each) == pytest.approx(30, abs=12)
