import csv
import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from beltgrade.commands.features import features
from beltgrade.errors import BeltgradeError
from beltgrade.features.extractor import Extractor
from beltgrade.features.presets import preset
from beltgrade.features.spec import FeatureSpec
from beltgrade.features.weibull import reference
from beltgrade.features.weibull.plots import polar_parameters, weibull_figure, write_picture

FRAMES = np.random.default_rng(0).integers(0, 256, (2, 48, 64), np.uint8)
NAMES = ["=1+1.png", "grão $x^$ 米.png"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in zip(NAMES, FRAMES, strict=True):
        Image.fromarray(frame).save(name)
    return tmp_path.relative_to(tmp_path)


def test_every_output_holds_the_extractors_exact_vectors(folder, cli):
    spec = preset("bulk")
    expected = np.stack([Extractor(spec).vector(frame) for frame in FRAMES])
    for name in ("v.npz", "v.CSV", "v.jsonl"):
        features([folder], output=folder / name)
    result = cli("features", folder, "--plot", "plot.png", "--templates", "t6")
    assert result.stdout == (folder / "v.jsonl").read_text()
    assert Image.open("plot.png").width > 1000

    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(r["file"], r["fingerprint"]) for r in records] == [
        (n, spec.fingerprint) for n in NAMES
    ]
    np.testing.assert_array_equal(np.float32([r["vector"] for r in records]), expected)

    archive = np.load("v.npz")
    np.testing.assert_array_equal(archive["vectors"], expected, strict=True)
    assert FeatureSpec.model_validate_json(str(archive["spec"])) == spec
    assert list(archive["files"]) == NAMES

    headings, *rows = csv.reader((folder / "v.CSV").read_text(encoding="utf-8").splitlines())
    assert headings[2:] == list(archive["columns"]) and len(set(headings)) == 2 + spec.length
    assert rows[0][:2] == ["'=1+1.png", spec.fingerprint]
    np.testing.assert_array_equal(np.float32([row[2:] for row in rows]), expected)


def test_an_empty_belt_has_no_parts_vector(tmp_path, capsys):
    Image.new("L", (64, 64), 20).save(tmp_path / "empty.png")
    features([tmp_path], preset="parts")
    assert json.loads(capsys.readouterr().out)["vector"] is None
    features([tmp_path], preset="parts", output=tmp_path / "v.npz")
    assert np.isnan(np.load(tmp_path / "v.npz")["vectors"]).all()


def test_mistakes_are_refused_and_overwrite_nothing(folder):
    (folder / "z.png").write_bytes(b"not an image")
    (folder / "old.csv").write_text("kept")
    for options, message in [
        ({"output": folder / "v.txt"}, "ends in .npz or .csv or .jsonl"),
        ({"output": folder / "gone" / "v.csv"}, "a folder that exists"),
        ({"plot": folder / NAMES[0]}, "would be overwritten"),
        ({"templates": "T7"}, "T1 to T6"),
        ({"output": folder / "old.csv"}, "z.png is damaged"),
    ]:
        with pytest.raises(BeltgradeError, match=message):
            features([folder], **options)
    assert (folder / "old.csv").read_text() == "kept"


@pytest.mark.parametrize("template", ["T1", "T6"])
def test_polar_curves_match_plain_fits_all_round_the_circle(template):
    # Ramps that rise slowly and drop sharply look different from opposite sides.
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(0, 90, (96, 96)), (1, 2))
    frame = np.uint8(np.clip(80 + 3 * (np.arange(96) % 16) + noise, 0, 255))
    curves = polar_parameters(frame, template)
    assert curves.shape == (5, 120, 3)
    for direction in (10, 40, 70, 100):
        mu, beta, lam = curves[2, direction]
        values = reference.response(frame, template, 1, np.radians(3 * direction)).ravel()
        assert (beta, lam) == pytest.approx(reference.fit(values, mu=mu)[1:], rel=0.1)


def test_the_picture_has_each_plot_and_survives_a_flat_frame(tmp_path):
    figure = weibull_figure(np.full((16, 16, 3), 255, np.uint8), NAMES[1], ["T5"])
    assert [axes.name for axes in figure.axes[1:]] == ["polar"] * 3 + ["rectilinear"]
    legend = " ".join(text.get_text() for text in figure.axes[-1].get_legend().get_texts())
    assert "Weibull: χ²" in legend and "Gaussian: χ²" in legend and "nan" not in legend
    write_picture(figure, tmp_path / "plot.PDF")
    assert (tmp_path / "plot.PDF").read_bytes().startswith(b"%PDF")
