"""Curvature against geometry: a circle of radius r bends by 1 / r."""

import numpy as np
import pytest

from beltgrade.features.descriptors import Curvature
from tests.models.descriptors.helpers import describe, texture


def disc(radius_px, side=160):
    distance = np.hypot(*(np.indices((side, side)) - side / 2 + 0.3))
    return (120 - 100 * np.tanh(distance - radius_px)).round().astype(np.uint8)


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("radius_px", [10, 20, 60])
def test_a_disc_bends_by_its_radius_and_a_hole_the_other_way(radius_px, level):
    bend = 4 * 2**level / radius_px
    for image, sign in ((disc(radius_px), 1), (255 - disc(radius_px), -1)):
        [shares] = describe(Curvature(level=level), image)
        assert shares.sum() == pytest.approx(1)
        assert shares @ np.linspace(-1, 1, 16) == pytest.approx(sign * bend / (1 + bend), abs=0.02)


def test_light_and_direction_hardly_matter():
    block, image = Curvature(strengths=4), texture((90, 120))
    for other in (image.T, image[::-1], (image * 0.7).round().astype(np.uint8)):
        np.testing.assert_allclose(describe(block, other), describe(block, image), atol=3e-3)
