import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from beltgrade.commands.evaluate import evaluate
from beltgrade.errors import BeltgradeError
from beltgrade.evaluation import extraction
from beltgrade.evaluation.choices import feature_name
from beltgrade.evaluation.extraction import Features, extract_features
from beltgrade.evaluation.methods import LEARNERS
from beltgrade.evaluation.protocol import PAPER_TRIALS, Protocol, Trial, cross
from beltgrade.evaluation.report import render_report
from beltgrade.evaluation.results import Evaluation, TrialScores, Variety
from beltgrade.evaluation.runner import run_protocol
from beltgrade.io.dataset import Dataset, read_dataset

CLASSES = {"<b>fine": 0.7, "coarse": 2.0}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("varieties"), np.random.default_rng(0)
    for variety, count in (("north/rice", 12), ("south/rice", 20)):
        for name, blur_px in CLASSES.items():
            (root / variety / name).mkdir(parents=True)
            for number in range(count):
                noise = ndimage.gaussian_filter(rng.normal(128, 60, (64, 64)), blur_px)
                Image.fromarray(np.uint8(noise.clip(0, 255))).save(
                    root / variety / name / f"{number}.png"
                )
    return [root / "north/rice", root / "south/rice"]


def run_on_vectors(vectors, labels, groups, learners):
    dataset = Dataset(Path("made"), [Path()] * len(labels), list(labels), list(map(str, groups)))
    features = Features.stack([None if v is None else v[None] for v in vectors], None)
    protocol = Protocol(cross(["made"], learners, [0.5]), repeats=6)
    return run_protocol([dataset], protocol, lambda *_: {"made": features})


def test_the_command_reports_each_variety(folders, tmp_path, cli):
    options = "--label-rates", "30%,60", "--repeats", 2, "--json", "--jobs", 2
    result = json.loads(cli("evaluate", *folders, *options, cwd=tmp_path).stdout)
    assert [variety["name"] for variety in result["varieties"]] == ["north/rice", "south/rice"]
    assert [(t["learner"], t["label_rate"], t["gain"] is None) for t in result["trials"]] == [
        ("cosc", 0.3, False),
        ("cosc", 0.6, False),
        ("labels-only", 0.3, True),
        ("labels-only", 0.6, True),
    ]
    south = result["trials"][1]["varieties"][1]
    assert (south["labelled"], south["confusion"]) == (24, [[12, 0], [0, 12]])
    assert south["ce"]["mean"] == 0 < south["ce"]["high"]

    report = (tmp_path / "evaluation.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;fine" in report and "<b>" not in report
    assert re.findall(r'(?:src|href)="(.{5})', report) == ["data:"] * 3


def test_every_learner_and_feature_separates_easy_classes(folders, tmp_path, capsys):
    common = {"report": tmp_path / "r.html", "label_rates": "40", "repeats": 2, "jobs": 1}
    evaluate(folders[1:], features="T5+t1,glcm", learners=",".join(LEARNERS), **common)
    evaluate(folders[1:], features="glrm,wavelet+gabor", learners="lvq", paper=True, **common)
    printed = capsys.readouterr().out
    errors = re.findall(r"^\| \S+ / \S+ +\| 40% \(16\) +\| ([\d.]+)", printed, re.MULTILINE)
    assert len(errors) == 2 * len(LEARNERS) + 2 and max(map(float, errors)) < 10
    assert "T1+T5 / printed" in printed and "both in the pool and in the test" in printed


def test_templates_are_extracted_once_and_cut_correctly(folders, monkeypatch):
    dataset, reads = read_dataset(folders[0]), []
    describe = extraction.describe_files
    monkeypatch.setattr(extraction, "describe_files", lambda *a: reads.append(a) or describe(*a))
    cut = extract_features(dataset, ["T1", "T4", "T4+T6"])["T4+T6"]
    assert len(reads) == 1
    direct = describe(cut.spec, dataset.paths[3:5])
    np.testing.assert_allclose(cut.descriptions([3, 4]), direct, rtol=1e-3, atol=1e-4)
    np.testing.assert_array_equal(cut.vectors([3, 4]), [own[0] for own in cut.descriptions([3, 4])])


def test_groups_keep_near_copies_from_flattering_the_result():
    rng = np.random.default_rng(1)
    groups = np.repeat(np.arange(40), 5)
    vectors = rng.normal(size=(40, 30))[groups] + rng.normal(0, 0.01, (200, 30))
    labels = np.take(["a", "b"], groups % 2).tolist()  # nothing to learn but each group by heart
    trial = Trial("made", "ls-svm", 0.5)
    grouped = run_on_vectors(vectors, labels, groups, ["ls-svm"]).ace_over_varieties(trial)
    loose = run_on_vectors(vectors, labels, range(200), ["ls-svm"]).ace_over_varieties(trial)
    assert grouped.low < 0.5 < grouped.high and loose.high < 0.2


def test_a_frame_with_no_part_counts_as_a_mistake():
    vectors = [None if i < 10 else np.array([i // 20, i % 2], float) for i in range(40)]
    evaluation = run_on_vectors(vectors, ["a"] * 20 + ["b"] * 20, range(40), ["ridge"])
    (trial,) = evaluation.as_json()["trials"]
    missed, none = trial["varieties"][0]["no_part"]
    assert none == 0 < missed == pytest.approx(trial["ace_over_samples"]["mean"] * 6 * 12)
    assert "(no part found)" in render_report(evaluation)
    with pytest.raises(BeltgradeError, match="too few of the labelled images show a part"):
        run_on_vectors([None] * 19 + vectors[19:], ["a"] * 20 + ["b"] * 20, range(40), ["ridge"])


def test_the_averages_follow_equations_25_to_27():
    rng, trial = np.random.default_rng(2), Trial("bulk", "cosc", 0.45)
    pairs = [(np.arange(n) % 5 == 0, rng.random(n) < 0.1 + 4 / n) for n in (20, 200)]
    varieties = []
    for truth, graded in pairs:
        confusion = np.pad(confusion_matrix(truth, graded), ((0, 0), (0, 1)))
        outcome = TrialScores(np.array([confusion] * 2), 10, len(truth))
        varieties.append(Variety("v", ("a", "b"), 2 * len(truth), 2 * len(truth), {trial: outcome}))
    evaluation = Evaluation(Protocol((trial,), 2), varieties)
    wrong = [truth != graded for truth, graded in pairs]
    by_variety, by_sample = evaluation.ace_over_varieties(trial), evaluation.ace_over_samples(trial)
    assert by_variety.mean == pytest.approx(np.mean([own.mean() for own in wrong]))
    assert by_sample.mean == pytest.approx(np.concatenate(wrong).mean())
    assert by_variety.high - by_variety.low > by_sample.high - by_sample.low
    balanced = np.mean([1 - balanced_accuracy_score(*pair) for pair in pairs])
    assert evaluation.balanced_error(trial).mean == pytest.approx(balanced)


def test_the_paper_protocol_names_only_what_exists():
    assert len(set(PAPER_TRIALS)) == len(PAPER_TRIALS) == 6 + 12 + 6 * 4 + 12
    assert all(
        feature_name(t.features) == t.features and t.learner in LEARNERS for t in PAPER_TRIALS
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "T1+glcm"}, "there are no features 'T1\\+glcm'"),
        ({"features": "bulk+parts"}, "there are no features"),
        ({"learners": "svm"}, "there is no learner 'svm'"),
        ({"label_rates": "0.45"}, "whole numbers from 1 to 70, not '0.45'"),
        ({"pool_sizes": "0"}, "--pool-sizes takes whole numbers"),
        ({"report": Path("index.csv")}, "ends in .html"),
    ],
)
def test_bad_options(folders, options, message):
    with pytest.raises(BeltgradeError, match=message):
        evaluate(folders, **options)


def test_bad_folders(folders, tmp_path):
    with pytest.raises(BeltgradeError, match="given twice"):
        evaluate([folders[0], folders[0] / "coarse" / ".."], report=tmp_path / "r.html")
    shutil.copytree(folders[0], tmp_path / "rice")
    (tmp_path / "rice/coarse/3.png").write_bytes(b"")
    with pytest.raises(BeltgradeError, match=r"3\.png is damaged"):
        evaluate([tmp_path / "rice"], report=tmp_path / "r.html", jobs=1)
