import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

import beltgrade
from beltgrade.cli import main
from beltgrade.commands import COMMANDS
from beltgrade.evaluation.methods import LEARNERS
from beltgrade.evaluation.protocol import PAPER_REPEATS
from beltgrade.evaluation.textures import TEXTURES
from beltgrade.features.presets import PRESETS
from beltgrade.learners.classifiers import CLASSIFIERS
from beltgrade.model.summary import print_scores
from tests.models.helpers import save_textures, texture


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command in this process: (exit status or message, standard output, errors)."""

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["beltgrade", *map(str, arguments)])
        try:
            status = main()
        except SystemExit as stop:
            status = stop.code
        return status or 0, *capsys.readouterr()

    return call


@pytest.fixture(scope="module")
def photos(tmp_path_factory, cli):
    root = tmp_path_factory.mktemp("photos")
    save_textures(root / "labelled" / "[b]süß", 4, 6)
    save_textures(root / "labelled" / "BAD", 2, 6)
    save_textures(root / "new" / "fine", 2, 15, first_seed=50)
    save_textures(root / "new" / "coarse", 4, 15, first_seed=50)
    (root / "labelled" / "geometry.json").write_text('{"version": 1, "mm_per_px": 0.2}')
    result = cli("train", root / "labelled", "-o", root / "m", "--unlabelled", root / "new")
    return root, result.stdout


def test_train_gives_its_scores_and_what_it_ejects(photos):
    root, output = photos
    lines = [line.split() for line in output.splitlines()]
    assert ["BAD", "6", "0"] in lines
    assert ["[b]süß", "0", "6"] in lines
    assert "Balanced error: 0.0%\nWill be ejected: BAD\n\nNext, try it" in output
    assert "The 30 unlabelled frames" in output
    assert beltgrade.load(root / "m").geometry.mm_per_px == 0.2


def test_grade_prints_a_json_line_for_each_image(photos, run):
    root, _ = photos
    status, output, _ = run("grade", root / "m", root / "new", "--json")
    records = [json.loads(line) for line in output.splitlines()]
    assert (status, len(records)) == (0, 30)
    for record in records:
        fine = "fine" in record["file"].removeprefix(str(root))
        assert (record["label"], record["reject"]) == ("BAD" if fine else "[b]süß", fine)
        assert 0.5 < record["score"] < 1


def test_one_corrupt_image_costs_only_its_own_line(photos, run, tmp_path):
    root, _ = photos
    shutil.copytree(root / "new" / "fine", tmp_path, dirs_exist_ok=True)
    (tmp_path / "55.png").write_bytes(b"not a picture")
    status, output, errors = run("grade", root / "m", tmp_path)
    assert (status, output.count("EJECT"), errors.count("\n")) == (1, 14, 1)
    assert "55.png" in errors


def test_one_corrupt_image_does_not_waste_a_pool(photos, run, tmp_path, caplog):
    root, _ = photos
    pool = shutil.copytree(root / "new" / "fine", tmp_path / "pool")
    (pool / "55.png").write_bytes(b"not a picture")
    train = "train", root / "labelled", "-o", tmp_path / "m", "--unlabelled", pool
    assert "The 14 unlabelled frames" in run(*train)[1]
    assert len(run("suggest", root / "m", pool, "-n", 20)[1].splitlines()) == 14
    assert ["55.png is damaged" in line for line in caplog.messages] == [True, True]

    for seed in range(50, 60):
        (pool / f"{seed}.png").write_bytes(b"")
    assert "50.png is damaged" in run(*train)[0]


def test_train_names_every_damaged_image_in_one_run(photos, run, tmp_path, caplog):
    folder = shutil.copytree(photos[0] / "labelled", tmp_path / "rice")
    (folder / "BAD/0.png").write_bytes(b"")
    (folder / "BAD/4.png").write_bytes((folder / "BAD/4.png").read_bytes()[:500])
    assert "4.png is damaged" in run("train", folder, "-o", tmp_path / "m")[0]
    assert ["0.png is damaged" in line for line in caplog.messages] == [True]


def test_train_points_at_what_is_misfiled(run, tmp_path, caplog):
    save_textures(tmp_path / "Good", 4, 10)
    save_textures(tmp_path / "Rejects", 2, 10)
    shutil.copy(tmp_path / "Good/2.png", tmp_path / "Rejects/2 - Copy.png")
    shutil.copy(tmp_path / "Good/3.png", tmp_path / "stray.png")
    (tmp_path / "Rejects/IMG_500.GIF").write_bytes(b"GIF89a")
    assert "Will be ejected: Rejects" in run("train", tmp_path, "-o", tmp_path / "m")[1]
    unread, stray, copy, mistakes = caplog.messages
    assert "stray.png" in stray
    assert "IMG_500.GIF" in unread
    assert "Good/2.png and Rejects/2 - Copy.png are one image" in copy
    assert mistakes.splitlines()[1:] == [f"  {tmp_path}/Rejects/2 - Copy.png (as Good)"]


def test_inspect_and_suggest(photos, run):
    root, _ = photos
    assert "128x64 px" in run("inspect", root / "m")[1]
    assert json.loads(run("inspect", root / "m", "--json")[1])["reject_classes"] == ["BAD"]
    suggested = run("suggest", root / "m", root / "new", "-n", 4)[1].splitlines()
    assert len(set(suggested)) == 4
    assert set(suggested) < {str(path) for path in (root / "new").rglob("*.png")}


def test_the_confusion_matrix_says_which_sensitivity_it_is_for(photos, capsys):
    print_scores(beltgrade.load(photos[0] / "m").with_settings(sensitivity=0.9))
    assert "12 labelled images, at sensitivity 0.5:" in capsys.readouterr().out


def test_an_unhelpful_pool_is_reported(photos, run, tmp_path):
    root, _ = photos
    Image.new("L", (128, 64), 20).save(tmp_path / "empty belt.png")
    output = run("train", root / "labelled", "-o", tmp_path / "m", "--unlabelled", tmp_path)[1]
    assert "did not help: this is the labels-only model" in output


def test_the_pool_may_lie_in_the_labelled_folder_or_hold_it(photos, run, tmp_path):
    root, _ = photos
    shutil.copytree(root / "labelled", tmp_path / "rice")
    shutil.copytree(root / "new", tmp_path / "rice" / "new")
    run("train", tmp_path / "rice", "-o", tmp_path / "m", "--unlabelled", tmp_path / "rice/new")
    inside = beltgrade.load(tmp_path / "m")
    assert (inside.classes, inside.scores.unlabelled) == (("BAD", "[b]süß"), 30)

    run("train", root / "labelled", "-o", tmp_path / "m", "--unlabelled", root)
    assert (tmp_path / "m").read_bytes() == (root / "m").read_bytes()


def test_mixed_sizes_and_colours_train_with_the_paper_preset(run, tmp_path):
    save_textures(tmp_path / "a", 2, 3)
    save_textures(tmp_path / "b", 6, 3)
    Image.fromarray(texture(6, 9, (77, 91))).convert("RGB").save(tmp_path / "b" / "ODD.JPG")
    status, output, _ = run("train", tmp_path, "-o", tmp_path / "m", "--preset", "paper")
    assert status == 0
    assert "No class will be ejected" in output
    assert beltgrade.load(tmp_path / "m").grade(texture(6, 20)).label == "b"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train labelled -o out --reject mould", "no class 'mould'; choose from BAD"),
        ("train labelled -o out --preset rice", "choose bulk, parts, paper"),
        ("train labelled -o nowhere/out", "choose a folder that exists"),
        ("train labelled -o out --unlabelled nowhere", "nowhere"),
        ("train labelled -o out --unlabelled labelled", "is one of the labelled ones"),
        ("train labelled -o out.onnx", "then `export` that"),
        ("select new/fine -o out", "class"),
        ("train labelled", "--output"),
        ("grade nothing new", "cannot read the model nothing"),
        ("grade new/fine/50.png new", "is not a model file"),
        ("grade m new --sensitivity 2", "--sensitivity"),
        ("trian", "did you mean 'train'"),
    ],
)
def test_bad_input_gets_one_line(photos, run, monkeypatch, arguments, cause):
    monkeypatch.chdir(photos[0])
    status, output, errors = run(*arguments.split())
    message = errors.strip() or status
    assert status != 0
    assert cause in message
    assert "\n" not in message
    assert not output
    assert not (photos[0] / "out").exists()


def test_every_listed_command_has_help(run):
    names = [line.split()[0] for line in run("--help")[1].splitlines() if line.startswith("  ")]
    assert {"train", "run", "serve", "provision", "hil", "demo"} < set(names)
    for name in names:
        status, output, _ = run(name, "--help")
        assert (status, output.split()[:3]) == (0, ["Usage:", "beltgrade", name])


def test_help_waits_for_no_large_library():
    modules = ", ".join(map(COMMANDS.module.format, COMMANDS.summaries))
    script = f"import sys, {modules}; print(*{{'numpy', 'pydantic', 'joblib'}} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()


@pytest.mark.parametrize(
    ("command", "choices"),
    [
        ("train", PRESETS),
        ("select", CLASSIFIERS),
        ("evaluate", [*PRESETS, *TEXTURES, *LEARNERS, f"{PAPER_REPEATS}repeats"]),
    ],
)
def test_help_lists_the_real_choices(run, command, choices):
    text = "".join(run(command, "--help")[1].split())
    assert [choice for choice in choices if choice not in text] == []
