import numpy as np
import pytest
from scipy import ndimage

from beltgrade.features.weibull import TEMPLATES, reference
from beltgrade.features.weibull.templates import BASES, derivative_kernels, steering_weights


def drawn(template, scale_px, angle_rad):
    taps = derivative_kernels(scale_px)
    weights = steering_weights(template, scale_px, np.array([angle_rad]))[0]
    return sum(w * np.outer(taps[y], taps[x]) for w, (x, y) in zip(weights, BASES, strict=True))


def test_there_are_fourteen_bases():
    assert len(set(BASES)) == 14


@pytest.mark.parametrize("template", TEMPLATES)
def test_templates_have_unit_energy(template):
    assert np.square(drawn(template, 3, 0.4)).sum() == pytest.approx(1, abs=0.015)


@pytest.mark.parametrize("template", TEMPLATES)
def test_steering_equals_turning_the_picture(template):
    turned = ndimage.rotate(drawn(template, 6, 0), -35, reshape=False, order=5)
    steered = drawn(template, 6, np.radians(35))
    inside = np.hypot(*np.mgrid[-24:25, -24:25]) < 22  # turning a square loses its corners
    # Cutting a fourth derivative off at four scales costs 1.3%.
    assert np.abs(turned - steered)[inside].max() < 0.015 * np.abs(steered).max()


@pytest.mark.parametrize("order", range(5))
def test_kernels_are_scipys_gaussian_derivatives(order):
    impulse = np.eye(1, 33, 16)[0]
    expected = ndimage.gaussian_filter1d(impulse, 4.0, order=order, mode="constant")
    ours = derivative_kernels(4.0)[order] / (4 * np.sqrt(2 * np.pi))
    assert np.abs(ours - expected).max() < 0.005 * np.abs(expected).max()


@pytest.mark.parametrize("template", TEMPLATES)
def test_brightness_does_not_leak_at_the_smallest_scale(template):
    flat = np.full((16, 16), 128, np.uint8)
    assert np.abs(reference.response(flat, template, 0.5, 0.3)).max() < 1e-9
