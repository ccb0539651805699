import numpy as np
import pytest

from beltgrade_edge.config.calibration import ImageStats
from beltgrade_edge.vision.image_health import LaneWatch, image_stats, looks_like
from tests.edge.helpers import obvious_belt


@pytest.mark.parametrize("shape", [(128, 256), (35, 41), (64, 50, 3)])
def test_a_look_matches_plain_numpy(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    grey = (pixels[..., 1] if pixels.ndim == 3 else pixels).astype(float)
    rows, columns = shape[0] // 4, shape[1] // 4
    blocks = grey[: 4 * rows, : 4 * columns].reshape(rows, 4, columns, 4).mean(axis=(1, 3))
    stats = image_stats(pixels)
    assert (stats.brightness, stats.contrast) == pytest.approx((blocks.mean(), blocks.std()))
    assert stats.highlight == blocks.max()
    steps = np.abs(np.diff(grey[1 : 4 * rows : 4])).mean()
    assert stats.sharpness == pytest.approx(steps / blocks.std(), rel=0.03)


@pytest.mark.parametrize("level", [0, 255])
def test_a_black_or_white_picture_is_unlit_rather_than_empty(level):
    assert LaneWatch(None, None).unlit(image_stats(np.full((64, 64), level, np.uint8)))


@pytest.mark.parametrize("covered_columns", [0, 4, 16, 64])
def test_a_thinning_feed_is_not_taken_for_a_failing_lamp(covered_columns):
    belt = obvious_belt()
    product, tile = next(belt.samples("good", 1)), next(belt.samples("empty", 1)).copy()
    tile[:, :covered_columns] = product[:, :covered_columns]
    assert not LaneWatch(None, image_stats(product)).unlit(image_stats(tile))


@pytest.mark.parametrize(("brightness", "contrast"), [(3, 0.5), (60, 14)])
def test_a_black_or_ribbed_belt_is_empty_once_it_is_calibrated(brightness, contrast):
    stats = ImageStats(brightness=brightness, contrast=contrast, sharpness=1)
    unknown, known = LaneWatch(None, None), LaneWatch(stats, None)
    assert unknown.unlit(stats) == (brightness == 3) and not looks_like(None, stats)
    assert looks_like(stats, stats) and not known.unlit(stats)


def test_a_fogged_picture_of_product_is_not_the_measured_empty_belt():
    belt = obvious_belt()
    product, empty = next(belt.samples("good", 1)), next(belt.samples("empty", 1))
    watch = LaneWatch(image_stats(empty), image_stats(product))
    fog = image_stats(np.full_like(product, product.mean()))
    assert not looks_like(image_stats(empty), fog) and watch.follow(fog, True, 0) == "focus"
    for light in (0.8, 1.2):
        assert looks_like(image_stats(empty), image_stats((light * empty).astype(np.uint8)))
