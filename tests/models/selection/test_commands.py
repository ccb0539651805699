"""`bench`, `select`, `train --budget-ms` and `export`."""

import json
import os

import pytest

import beltgrade
from beltgrade.commands.bench import bench
from beltgrade.commands.export import export
from beltgrade.commands.select import select
from beltgrade.commands.train import train
from beltgrade.errors import BeltgradeError
from beltgrade.images import encode_png, read_image
from beltgrade.selection.candidates import candidates
from beltgrade.selection.costs import Costs


@pytest.fixture(scope="module")
def work(tmp_path_factory, rough_frames, price_list):
    """A folder with `photos`, `costs.json` and `plain.model`."""
    folder = tmp_path_factory.mktemp("work")
    for number, (frame, kind) in enumerate(zip(*rough_frames(["top", "whole"], 6), strict=True)):
        path = folder / "photos" / {"top": "good", "whole": "bad"}[kind] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_png(frame))
    (folder / "costs.json").write_text(price_list("T1", "lbp").model_dump_json())
    train(folder / "photos", folder / "plain.model")
    return folder


def test_a_board_without_training_libraries_can_make_a_cost_file(cli, tmp_path):
    missing = "sklearn", "scipy", "skimage", "onnx", "skl2onnx", "matplotlib"
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({missing}))"
    )
    path, environment = tmp_path / "board.json", os.environ | {"PYTHONPATH": str(tmp_path)}
    result = cli("bench", "--size", "96x32", "--seconds", 0, "-o", path, env=environment)
    assert "bulk, 96x32, 1 thread(s)" in result.stdout
    costs = Costs.read(path)
    assert costs.frame_size_px == (32, 96)
    assert costs.covers(candidates("bulk", colour=False).spec)
    assert not costs.covers(candidates("bulk", colour=True).spec)


def test_bench_times_a_model_at_its_own_frame_size(work, capsys):
    bench(work / "plain.model", seconds=0, as_json=True)
    result = json.loads(capsys.readouterr().out)
    assert (result["width"], result["height"], result["frames"]) == (64, 64, 3)
    assert 0 < result["median_ms"] <= result["p99_ms"]


@pytest.mark.parametrize("preset", ["parts", "paper"])
def test_bench_times_the_other_presets(preset, capsys):
    bench(preset=preset, size="160 X 120", colour=True, seconds=0)
    assert capsys.readouterr().out.startswith(f"{preset}, 160x120")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "2048"}, "such as 2048x128"),
        ({"size": "4x4"}, "at least 16"),
        ({"size": "99999x99999"}, "at most 64,000,000"),
        ({"preset": "bluk"}, "no preset 'bluk'"),
        ({"path": "a.model", "preset": "bulk"}, "not both"),
        ({"image": "a.png", "size": "64x64"}, "its own size"),
    ],
)
def test_bench_refuses_bad_options(options, message):
    with pytest.raises(BeltgradeError, match=message):
        bench(**options)


def test_select_prints_the_levels_and_writes_the_plot_and_the_model(cli, work, tmp_path):
    options = "--budget-ms", 2.5, "--costs", work / "costs.json", "--classifiers", "KNN, splines"
    lines = cli("select", work / "photos", *options, "-o", "m", cwd=tmp_path).stdout.splitlines()
    assert "on 12 images, leaving one image out" in lines[0]
    assert lines[1].split()[:5] == ["adding", "level", "1", "level", "2"]
    rows = {line.split()[0] for line in lines[2 : lines.index("")]}
    assert rows == {f"{name}@{level}" for name in ("T1:1", "lbp-sym") for level in range(3)}
    assert read_image(tmp_path / "selection.png").shape == (500, 800, 3)
    blocks = ", ".join(block.name for block in beltgrade.load(tmp_path / "m").spec.blocks)
    assert f"Blocks: {blocks}" in lines


def test_select_as_json(work, tmp_path, capsys):
    options = {"budget_ms": 1.5, "costs": work / "costs.json", "plot": tmp_path / "plot.svg"}
    select(work / "photos", backward=True, as_json=True, **options)
    result = json.loads(capsys.readouterr().out)
    assert [len(level["f1"]) for level in result["levels"]] == [6, 5, 4, 3, 2]
    assert all(contender["cost_ms"] <= 1.5 for contender in result["contenders"].values())
    assert result["contenders"][result["winner"]]["f1"] == 1


def test_train_within_a_budget(work, tmp_path, capsys):
    model = tmp_path / "quick.model"
    train(work / "photos", model, budget_ms=1.5, costs=work / "costs.json", sensitivity=0.7)
    assert "About 1.10 ms a frame at 64x64 on a test" in capsys.readouterr().out
    loaded = beltgrade.load(model)
    assert (len(loaded.spec.blocks), loaded.reject_classes, loaded.sensitivity) == (
        1,
        ("bad",),
        0.7,
    )
    with pytest.raises(BeltgradeError, match="add --budget-ms"):
        train(work / "photos", model, costs=work / "costs.json")


def test_an_exported_model_is_the_same_model(cli, work, rough_frames):
    cli("export", work / "plain.model")
    native, exported = (beltgrade.load(work / name) for name in ("plain.model", "plain.onnx"))
    assert exported.header == native.header
    for frame in rough_frames(["top", "left", "whole"], 10, seed=1)[0]:
        ours, theirs = native.grade(frame), exported.grade(frame)
        assert (theirs.label, theirs.reject) == (ours.label, ours.reject)
        assert theirs.score == pytest.approx(ours.score, abs=1e-3)


def test_export_never_overwrites_its_source(work):
    with pytest.raises(BeltgradeError, match="is the model itself"):
        export(work / "plain.model", work / "photos" / ".." / "plain.model")
