"""Figures that a user can trust: guessing, the cost of a sensitivity, and a saved model's score."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

import beltgrade
from beltgrade.commands.evaluate import evaluate
from beltgrade.features.presets import preset
from beltgrade.images import read_image
from beltgrade.model.file import model_bytes, parse_model, write_model
from beltgrade.model.guessing import is_guessing
from beltgrade.model.sensitivity import likely_range
from beltgrade.model.summary import print_scores
from beltgrade.training import fit_model, train_frames
from tests.models.helpers import Belt, save_textures, texture


@pytest.mark.parametrize(("classes", "each"), [(2, 15), (2, 400), (4, 10)])
def test_guessing_is_nearly_always_called_so(classes, each):
    rng = np.random.default_rng(0)
    guesses = rng.multinomial(each, [1 / classes] * classes, size=(400, classes))
    assert np.mean([is_guessing(confusion.tolist()) for confusion in guesses]) > 0.92
    assert not is_guessing(((each - classes) * np.eye(classes) + 1).tolist())


def test_always_naming_the_commoner_class_is_guessing():
    assert is_guessing([[950, 0], [50, 0]])
    assert not is_guessing([[30]])


def test_a_model_of_shuffled_labels_says_so_and_blames_no_label(tmp_path, capsys, caplog):
    save_textures(tmp_path / "all", 3, 24)
    paths = [tmp_path / "all" / f"{number}.png" for number in range(24)]
    with caplog.at_level(logging.WARNING):
        print_scores(train_frames(paths, ["good", "bad"] * 12, spots=False))
    assert "no better than guessing" in capsys.readouterr().out
    assert "check their labels" not in caplog.text


@pytest.mark.parametrize(("seen", "count"), [(0, 8), (3, 15), (40, 40), (7, 900)])
def test_a_range_is_wilsons(seen, count):
    wanted = stats.binomtest(seen, count).proportion_ci(method="wilson")
    assert likely_range(seen / count, count) == pytest.approx(tuple(wanted), abs=1e-4)


@pytest.mark.parametrize("labels", [4, 8, 15])
def test_with_few_clean_labels_the_cost_has_no_cliff_and_lies_in_its_range(labels):
    belt = Belt(labels, features=preset().length, separation=7)
    frames, classes = belt.frames(labels, labels)
    model = parse_model(
        model_bytes(fit_model(preset(), frames, [("good", "bad")[k] for k in classes]))
    )
    good = np.array([rows[0] for rows in belt.frames(300)[0]])
    losses = []
    for sensitivity in np.linspace(0.5, 0.95, 10):
        verdicts = model.with_settings(sensitivity=sensitivity).grade_vectors(good)
        losses.append(np.mean([verdict.reason == "class" for verdict in verdicts]))
        (low, high), _ = model.likely_ranges(*model.trade_off(sensitivity))
        assert low - 0.1 <= losses[-1] <= high
        assert high > 2 / (labels + 4)
    assert 0 <= np.diff(losses).min() <= np.diff(losses).max() < 0.2
    assert losses[0] < losses[-1] < 0.75


@pytest.mark.parametrize("sensitivity", [0.2, 0.9])
def test_a_released_model_keeps_its_threshold(sensitivity):
    stored = beltgrade.load(Path(__file__).parents[1] / "released/0.2.0/models/grey.model")
    model = parse_model(model_bytes(stored)).with_settings(stored.classes[:1], sensitivity)
    rest = len(model.classes) - 2
    for lead, winner in ((0.001, 0), (-0.001, 1)):
        chances = (1 - sensitivity + lead, sensitivity - lead, *[0.0] * rest)
        assert model.rules.choose(chances) == winner


def test_a_saved_model_is_scored_on_a_labelled_folder(tmp_path, capsys):
    labels = ["good", "bad"] * 6
    frames = [texture(3 if name == "good" else 2, seed) for seed, name in enumerate(labels)]
    model, file, folder = train_frames(frames, labels, spots=False), tmp_path / "m", tmp_path / "t"
    write_model(model, file)
    for name, grain_px, count in (("Good", 3, 9), ("bad", 2, 4), ("gravel", 9, 3)):
        save_textures(folder / name, grain_px, count, first_seed=50)
    Image.fromarray(texture(3, 99)).save(folder / "bad" / "misfiled.png")

    evaluate([file, folder], as_json=True)
    result = json.loads(capsys.readouterr().out)
    paths = [*folder.glob("Good/*"), *folder.glob("bad/*")]
    answers = [model.grade(read_image(path)).label for path in paths]
    right = balanced_accuracy_score([path.parent.name.lower() for path in paths], answers)
    low, high = result["balanced_error_range"]
    assert 0 < low < result["balanced_error"] == pytest.approx(1 - right)
    assert high > 0.3
    assert result["classes"]["bad"]["graded"] == {"bad": 4, "good": 1}
    assert result["classes"]["gravel"]["ejected"] == 3
    evaluate([file, folder])
    assert f"Balanced error on these: {1 - right:.1%} (" in capsys.readouterr().out

    with pytest.raises(beltgrade.BeltgradeError, match="takes only --json"):
        evaluate([file, folder], repeats=3)
    save_textures(tmp_path / "other" / "sand", 2, 1)
    with pytest.raises(beltgrade.BeltgradeError, match="name its folders bad, good"):
        evaluate([file, tmp_path / "other"])
