"""The spot detector's kernels, against their formulas in NumPy and SciPy."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from beltgrade.features.pyramid import Pyramid
from beltgrade.spots.cells import measure_cells
from beltgrade.spots.context import pool
from beltgrade.spots.detector import rank_suspects
from beltgrade.spots.fitting import average
from beltgrade.spots.lines import LINE_INPUTS, line_pixels, measure_lines
from beltgrade.spots.network import Network


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (5, 7), (16, 33)])
def test_pooling_adds_up_the_neighbours(shape):
    cells = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    dilated = np.zeros((1, 7, 7))
    dilated[:, ::3, ::3] = 1
    near = ndimage.correlate(cells.astype(int), np.ones((1, 3, 3)), mode="nearest")
    wide = ndimage.correlate(near, dilated, mode="nearest")
    assert np.array_equal(pool(cells), np.concatenate([cells, near, wide]))


def test_the_slope_across_a_cell_follows_its_formula():
    grey = np.random.default_rng(0).integers(256, size=(21, 75), dtype=np.uint8)
    padded = np.pad(grey.astype(int), ((0, 3), (1, 6)), mode="edge")
    means = np.abs(padded[:, 2:] - padded[:, :-2]).reshape(3, 8, 10, 8).mean(axis=(1, 3))
    cells = measure_cells(Pyramid(grey), 0, 128, colour=False).values
    assert cells[0] == pytest.approx(24 * np.log2(1 + means), abs=3.5)


@pytest.mark.parametrize("units", [(5, 8), (5, 8, 4)])
@pytest.mark.parametrize("cells", [1, 33, 100])
def test_the_network_follows_its_formula_and_so_does_a_mean_of_two(cells, units):
    rng = np.random.default_rng(0)
    inputs = rng.integers(-99, 99, (5, cells), dtype=np.int16)
    networks, expected = [], []
    for _ in range(2):
        layers = [rng.standard_normal((new, old + 1)) for old, new in pairwise(units)]
        output, values = rng.standard_normal(units[-1] + 1), inputs
        for layer in layers:
            values = np.maximum(layer[:, :-1] @ values + layer[:, -1:], 0)
        networks.append(Network(layers=layers, output=output))
        expected.append(output[:-1] @ values + output[-1])
    assert networks[0].score(inputs) == pytest.approx(expected[0], abs=2e-3)
    assert average(networks).score(inputs) == pytest.approx(np.mean(expected, axis=0), abs=2e-3)


@pytest.mark.parametrize("shape", [(5, 3), (61, 75)])
def test_the_lines_follow_their_formulas(shape):
    pyramid = Pyramid(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    cells = measure_cells(pyramid, 0, 128, colour=False)
    places = np.arange(cells.values[0].size)
    found = np.empty((LINE_INPUTS, len(places)), np.int16)
    measure_lines(cells, places, found)
    for level, measured in enumerate(np.split(found, 4)):
        y, x = ((8 * at + 4) >> level for at in np.divmod(places, cells.values.shape[2]))
        padded = np.pad(pyramid.grey(level).astype(float), (8, 16), mode="edge")
        patches = sliding_window_view(padded, (16, 16))[y, x].reshape(-1, 256)
        lines = patches.T[line_pixels()]  # (directions, lines, along, places)
        mean, top, bottom = lines.mean(axis=2), lines.max(axis=2), lines.min(axis=2)
        flanks, bend = np.array([mean[:, :-4], mean[:, 4:]]) - mean[:, 2:-2], np.diff(mean, 2, 1)
        profiles = flanks.min(0), -flanks.max(0), abs(mean[:, 2:] - mean[:, :-2]), bend, -bend
        contrasts = [over(p.max(1).clip(0), axis=0) for p in profiles for over in (np.max, np.mean)]
        stripes = (top - bottom).mean(axis=1)
        contrasts += [(top - bottom).min((0, 1)), stripes.min(0), stripes.max(0)]
        contrasts += [np.ptp(top.min(1), axis=0), np.ptp(bottom.max(1), axis=0)]
        greys = [top.min((0, 1)), bottom.max((0, 1)), mean.min((0, 1)), mean.max((0, 1))]
        usual = 24 * np.log2(1 + mean[0].mean(axis=0) / 24)
        expected = [24 * np.log2(1 + contrast / 2) for contrast in contrasts]
        expected += [24 * np.log2(1 + grey / 24) - usual for grey in greys] + [usual]
        assert measured == pytest.approx(np.array(expected), abs=3.5)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (16, 65)])
def test_the_suspects_are_the_highest_of_each_four_cells(shape):
    screened = np.random.default_rng(0).standard_normal(shape, np.float32)
    even = np.pad(screened, [(0, side % 2) for side in shape], mode="edge")
    peaks = even.reshape(len(even) // 2, 2, -1, 2).max(axis=(1, 3))
    expected = np.sort(peaks, axis=None)[::-1][:64]
    assert np.array_equal(screened.ravel()[rank_suspects(screened)], expected)


@pytest.mark.parametrize(("shape", "level"), [((5, 3), 0), ((21, 150), 0), ((40, 75), 1)])
def test_the_hues_follow_their_formula(shape, level):
    rgb = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    cells, side = measure_cells(Pyramid(rgb), level, 128, colour=True).values, 4 << level
    padded = np.pad(rgb, [(0, -length % (2 * side)) for length in shape] + [(0, 0)], mode="edge")
    quarters = padded.reshape(cells.shape[1], 2, side, -1, 2, side, 3).mean(axis=(2, 5))
    red, green, blue = np.moveaxis(384 * quarters / (quarters.sum(-1, keepdims=True) + 48), -1, 0)
    opposed = red - green, (red + green) / 2 - blue
    hues = np.array(
        [over(hue, axis=(1, 3)) for hue in opposed for over in (np.mean, np.max, np.min)]
    )
    assert cells[-6:] == pytest.approx(128 + 127 * hues / (96 + abs(hues)), abs=1.2)
