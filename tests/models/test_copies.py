import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from beltgrade import images
from beltgrade.io.copies import SIDE, copy_pairs, thumbnail
from beltgrade.io.dataset import read_dataset
from tests.models.helpers import texture


def jpeg(pixels, quality):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(file))


def resized(pixels, width, height):
    return np.array(Image.fromarray(pixels).resize((width, height)))


def pairs_of(pictures):
    sizes = np.array([picture.shape[0] * picture.shape[1] for picture in pictures])
    return copy_pairs(np.array(list(map(thumbnail, pictures))), sizes)


def noisy(scene, seed):
    noise = np.random.default_rng(seed).normal(0, 2, scene.shape)
    return (scene + noise).round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("shape", [(16, 17), (50, 131, 3)])
def test_a_thumbnail_is_the_mean_of_each_cell(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    grey = pixels @ np.array([0.299, 0.587, 0.114]) if len(shape) == 3 else pixels
    cells = grey.repeat(SIDE, 0).repeat(SIDE, 1).reshape(SIDE, shape[0], SIDE, shape[1])
    assert np.abs(thumbnail(pixels) / 256 - cells.mean(axis=(1, 3))).max() < 0.3


@pytest.mark.parametrize(
    "change",
    [
        np.fliplr,
        np.transpose,
        lambda p: jpeg(p, 40),
        lambda p: jpeg(np.rot90(p), 75),
        lambda p: resized(p, 64, 48),
        lambda p: jpeg(resized(np.flipud(p), 200, 200), 85),
    ],
)
def test_each_copy_is_paired_with_its_original_alone(change):
    originals = [texture(3, seed, (96, 128)) for seed in range(20)]
    pairs = pairs_of([*originals, *map(change, originals)])
    assert {*map(tuple, np.sort(pairs).tolist())} == {(n, n + 20) for n in range(20)}


def test_frames_that_are_only_alike_are_not_copies():
    y, x = np.mgrid[-1:1:96j, -1:1:128j]
    shaded = 120 - 40 * (x**2 + y**2) + np.random.default_rng(0).normal(0, 6, 128)
    grains = [30 + 170 * (np.hypot(x / (0.5 + n / 50), y / 0.3) < 1) for n in range(10)]
    for scenes in (
        [shaded] * 4,
        [texture(3, 0, (96, 128)) / 2] * 20,  # a belt that stands still
        [ndimage.gaussian_filter(grain.astype(float), 1) for grain in grains],
    ):
        assert not len(pairs_of([noisy(scene, seed) for seed, scene in enumerate(scenes)]))


def test_a_copy_of_a_training_image_is_not_tested_on_and_nothing_is_decoded_twice(
    tmp_path, monkeypatch
):
    pictures = {"train/a/1.png": texture(3, 1), "train/b/2.png": texture(3, 2)}
    pictures |= {"test/a/3.jpg": np.fliplr(texture(3, 1)), "test/b/4.png": texture(3, 4)}
    for name, pixels in pictures.items():
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / name)
    dataset = read_dataset(tmp_path)
    for path in dataset.paths:
        images.read_image(path)
    monkeypatch.setattr(images, "decode", pytest.fail)
    assert [dataset.paths[row].name for row in dataset.rows_of("test")] == ["4.png"]
