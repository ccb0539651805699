import numpy as np
import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.features.presets import preset
from beltgrade.learners.splines import Splines
from beltgrade.model.file import model_bytes, parse_model
from beltgrade.model.onnx_classifier import OnnxClassifier
from beltgrade.model.synthetic import synthetic_frame
from beltgrade.selection.costs import Costs
from beltgrade.selection.selector import SearchSettings
from beltgrade.selection.training import select_model
from beltgrade.selection.trial import compare
from beltgrade.training import train_frames

PRESET = tuple(block.name for block in preset("bulk").blocks)


def accuracy(model, frames, labels):
    return np.mean([model.grade(f).label == label for f, label in zip(frames, labels, strict=True)])


@pytest.fixture(scope="module")
def on_a_grid(rough_frames, price_list):
    """Select for classes that only a gridded descriptor can tell apart."""

    def select(*classifiers, budget_ms=50, **options):
        return select_model(
            *rough_frames(["top", "left"], 15),
            budget_ms=budget_ms,
            costs=price_list(*PRESET, "mts", "stu+", grid=4),
            settings=SearchSettings(classifiers, grid=4, keep_selected=classifiers != ("splines",)),
            **options,
        )

    return select


def test_leaves_the_preset_when_it_cannot_see_the_difference(on_a_grid, rough_frames):
    model, selection = on_a_grid("splines")
    assert selection.contenders["preset"].result.f1 < 0.8
    assert selection.winner != "preset"
    assert [block.name for block in model.spec.blocks] == selection.names(selection.recipe.subset)
    assert accuracy(model, *rough_frames(["top", "left"], 20, seed=1)) == 1
    assert model.scores.balanced_error == 0


@pytest.mark.parametrize("each", [2, 8])
def test_without_clear_evidence_the_model_is_exactly_the_presets(rough_frames, price_list, each):
    frames, labels = rough_frames(["top", "whole"], each)
    model, _ = select_model(frames, labels, budget_ms=50, costs=price_list("T", "lbp", "wld"))
    assert model_bytes(model) == model_bytes(train_frames(frames, labels))


def test_on_random_labels_the_search_flatters_itself_and_the_report_does_not(
    rough_frames, price_list
):
    frames, _ = rough_frames(["whole"], 40)
    model, selection = select_model(
        frames,
        ["a", "b"] * 20,
        budget_ms=50,
        costs=price_list("T", "l", "bgc", "stu", "mts"),
        settings=SearchSettings(keep_selected=True),
    )
    reported = selection.contenders["selected"].result
    assert selection.search.score.f1 > reported.f1 + 0.1
    assert reported.f1 < 0.65
    assert model.scores.balanced_error > 0.35
    assert not reported.clearly_beats(selection.contenders["preset"].result)


def test_near_copies_in_one_group_do_not_vouch_for_each_other(rough_frames, price_list):
    originals, _ = rough_frames(["whole"], 20)
    frames, labels, groups = originals * 3, ["a", "b"] * 30, list("abcdefghijklmnopqrst") * 3
    options = {
        "budget_ms": 1.5,
        "costs": price_list("lbp-sym@0"),
        "settings": SearchSettings(("knn",)),
    }
    apart = select_model(frames, labels, **options)[1]
    together = select_model(frames, labels, groups=groups, **options)[1]
    assert apart.search.score.f1 == 1
    assert together.search.score.f1 < 0.75
    assert together.contenders["selected"].result.f1 < 0.75


def test_a_lead_that_comes_from_one_group_is_not_clear():
    truth = np.arange(100) % 2
    right, wrong = np.eye(2)[truth], np.eye(2)[truth ^ (np.arange(100) < 10)]
    alone, in_tens = list(map(str, range(100))), [str(row // 10) for row in range(100)]
    for groups, clear in ((alone, True), (in_tens, False)):
        baseline = compare(wrong, wrong, truth, groups)
        assert compare(right, wrong, truth, groups).clearly_beats(baseline) == clear


@pytest.mark.parametrize("backward", [False, True])
def test_a_tight_budget_cuts_the_preset_down(rough_frames, price_list, backward):
    costs = price_list(*PRESET)
    model, selection = select_model(
        *rough_frames(["top", "whole"], 6),
        budget_ms=2.5,
        costs=costs,
        settings=SearchSettings(backward=backward),
    )
    assert not selection.preset_fits
    assert 1 < costs.features_ms([block.name for block in model.spec.blocks]) <= 2.5
    assert accuracy(model, *rough_frames(["top", "whole"], 10, seed=1)) == 1


def test_a_winner_from_the_paper_is_deployed_as_onnx(on_a_grid, rough_frames):
    model, selection = on_a_grid("knn", "svm", "naive-bayes")
    loaded = parse_model(model_bytes(model))
    assert selection.recipe.classifier != "splines"
    assert isinstance(loaded.classifier, OnnxClassifier)
    assert accuracy(loaded, *rough_frames(["top", "left"], 10, seed=1)) == 1


def test_the_classifiers_own_time_counts_against_the_budget(on_a_grid, monkeypatch):
    monkeypatch.setattr(Costs, "verdict_ms_of", lambda *_: 2.0)
    model, _ = on_a_grid("svm", budget_ms=3.6)
    assert len(model.spec.blocks) == 1
    with pytest.raises(BeltgradeError, match="nothing fits 3 ms"):
        on_a_grid("svm", budget_ms=3)


def test_cosc_boosting_runs_on_a_set_that_another_classifier_chose(on_a_grid, rough_frames):
    pool, _ = rough_frames(["top", "left"], 20, seed=2)
    model, _ = on_a_grid("knn", pool=pool)
    assert isinstance(model.classifier, Splines)
    assert model.scores.unlabelled == 40
    assert accuracy(model, *rough_frames(["top", "left"], 10, seed=1)) == 1


def test_parts_are_timed_here_and_empty_frames_left_out():
    frames = [synthetic_frame(64, width, False, True, n) for n, width in enumerate([64, 128] * 4)]
    frames.append(np.full((200, 200), 200, np.uint8))
    model, selection = select_model(frames, ["round", "oval"] * 4 + ["oval"], preset="parts")
    assert model.scores.labelled == selection.searched == 8
    assert selection.costs.frame_size_px == (64, 128)
    assert model.grade(synthetic_frame(64, 128, False, True, 99)).label == "oval"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget_ms": 0.5}, "nothing fits 0.5 ms: .* take 1.1 ms at 64x64 on a test"),
        ({"budget_ms": float("nan")}, "positive number"),
        ({"budget_ms": 0}, "positive number"),
        ({"settings": SearchSettings(("svn",))}, "no classifier 'svn'"),
        ({"settings": SearchSettings(grid=3)}, "1, 4 or 8"),
        ({"settings": SearchSettings(grid=4)}, "bench --preset bulk --grid 4 -o FILE"),
    ],
)
def test_impossible_requests_are_refused(rough_frames, price_list, options, message):
    with pytest.raises(BeltgradeError, match=message):
        select_model(*rough_frames(["top", "whole"], 3), costs=price_list("T"), **options)
