import shlex

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw

import beltgrade
from beltgrade.preset_choice import choose_preset


def scatter(seed, count, short_share=0.0, belt=30, grain=200):
    """Grains on a jittered grid, some of them half as long."""
    rng = np.random.default_rng(seed)
    image = Image.new("L", (384, 192), belt)
    for place in rng.permutation(32)[:count]:
        x, y = 48 * (place % 8) + rng.integers(4, 10), 48 * (place // 8) + rng.integers(8, 24)
        length = (16 if rng.random() < short_share else 32) + rng.integers(3)
        ImageDraw.Draw(image).ellipse((x, y, x + length, y + 12), fill=grain)
    return (np.asarray(image) + rng.integers(0, 4, (192, 384))).astype(np.uint8)


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(("belt", "grain"), [(30, 200), (220, 90)])
def test_separate_objects_are_parts(count, belt, grain):
    frames = [scatter(seed, count, seed % 2, belt, grain) for seed in range(6)]
    assert choose_preset(frames, ["good", "broken"] * 3).name == "parts"
    assert choose_preset(frames[::2], ["good"] * 3).name == "parts"


def test_lots_that_differ_only_in_their_mix_are_bulk():
    frames = [scatter(seed, 20, 0.3 * (seed % 2)) for seed in range(8)]
    choice = choose_preset(frames, ["good", "reject"] * 4)
    assert (choice.name, "mixtures" in choice.reason) == ("bulk", True)


def test_a_flaw_in_a_plain_surface_is_not_a_part():
    frames = [scatter(seed, seed % 2) for seed in range(8)]
    assert choose_preset(frames, ["good", "pitted"] * 4).name == "bulk"


@pytest.mark.parametrize("name", ["brick", "grass", "gravel", "moon"])
def test_textures_are_bulk(name):
    photo = getattr(skimage.data, name)()
    frames = [photo[y : y + 256, x : x + 256].copy() for y in (0, 256) for x in (0, 256)]
    assert choose_preset(frames, ["good"] * 4).name == "bulk"


@pytest.mark.parametrize(
    ("name", "preset"), [("coffee", "parts"), ("fasteners", "parts"), ("tiles", "bulk")]
)
def test_real_photos(shared, name, preset):
    paths = sorted((shared / "data" / name).glob("*/*"))
    assert choose_preset(paths, [path.parent.name for path in paths]).name == preset


def test_train_says_what_it_chose_and_its_next_step_works(tmp_path, cli):
    for seed, name in enumerate(("good", "reject")):
        (tmp_path / "set" / name).mkdir(parents=True)
        Image.fromarray(scatter(seed, 12, seed)).save(tmp_path / "set" / name / "a.png")
    Image.fromarray(scatter(9, 10, 0.5)).save(tmp_path / "PHOTOS", "PNG")
    said = cli("train", "set", "-o", "my rice.model", cwd=tmp_path).stdout
    assert "Each object is graded (preset parts)" in said
    assert len(beltgrade.load(tmp_path / "my rice.model").grade(scatter(9, 10)).regions) == 10
    [step] = [line for line in said.splitlines() if "beltgrade grade" in line]
    cli(*shlex.split(step)[1:], cwd=tmp_path)
    assert len(list((tmp_path / "marked").iterdir())) == 1
