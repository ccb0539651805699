"""Model files, and the costs, geometry and vector files, that release 0.2.0 wrote."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from beltgrade import load
from tests.released.helpers import STORED, assert_kept, beltgrade, json_lines, stored_json

KINDS = ["grey", "colour", "parts"]


@pytest.fixture(autouse=True)
def beside_the_files(monkeypatch):
    monkeypatch.chdir(STORED / "models")


def verdicts(name):
    """What 0.2.0 said, except that what it found unfamiliar is now ejected."""
    old = json_lines((STORED / "models" / f"{name}.jsonl").read_text())
    return [line | {"reject": line["reject"] or line["unfamiliar"]} for line in old]


def assert_grades_as_before(model, name):
    old = verdicts(name)
    new = json_lines(beltgrade("grade", model, *(line["file"] for line in old), "--json"))
    assert_kept(old, new, name, tolerance=2e-3)


@pytest.mark.parametrize("form", ["model", "onnx"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_gives_the_verdicts_that_it_gave(kind, form):
    name = f"{kind}.{form}"
    assert_grades_as_before(name, name)
    model = load(name)
    for old in verdicts(name):
        with Image.open(old["file"]) as image:
            verdict = model.grade(np.array(image))
        assert (verdict.label, verdict.reject) == (old["label"], old["reject"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_keeps_its_header_and_can_be_exported(kind, tmp_path):
    header = json.loads(beltgrade("inspect", f"{kind}.model", "--json"))
    assert_kept(stored_json(f"models/{kind}.json"), header)
    beltgrade("export", f"{kind}.model", "-o", tmp_path / "new.onnx")
    assert_grades_as_before(tmp_path / "new.onnx", f"{kind}.onnx")


def test_vector_files_match_those_written_now(tmp_path):
    for name in ("vectors.npz", "vectors.csv", "vectors.jsonl"):
        beltgrade("features", "grey-good.png", "grey-bad.png", "-o", tmp_path / name)

    def read(folder):
        with np.load(folder / "vectors.npz") as archive:
            arrays = {key: archive[key].tolist() for key in archive}
        with (folder / "vectors.csv").open() as file:
            heading, *rows = csv.reader(file)
        return {
            "npz": arrays | {"spec": json.loads(arrays["spec"])},
            "csv": [heading, *([*row[:2], *map(float, row[2:])] for row in rows)],
            "jsonl": json_lines((folder / "vectors.jsonl").read_text()),
        }

    assert_kept(read(STORED / "models"), read(tmp_path), tolerance=2e-3)


def test_training_takes_the_costs_and_the_geometry(tmp_path):
    photos, model = tmp_path / "photos", tmp_path / "new.model"
    random = np.random.default_rng(0)
    for label in ("good", "bad"):
        (photos / label).mkdir(parents=True)
        with Image.open(f"grey-{label}.png") as image:
            pixels = np.pad(image, 64, "reflect")[:96, :128]
        for number in range(6):
            noisy = (pixels + random.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(noisy).save(photos / label / f"{number}.png")
    shutil.copy("geometry.json", photos)
    beltgrade("train", photos, "-o", model, "--budget-ms", 5, "--costs", "costs.json")
    header = json.loads(beltgrade("inspect", model, "--json"))
    assert_kept(stored_json("models/geometry.json"), header["geometry"])
