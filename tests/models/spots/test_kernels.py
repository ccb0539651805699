"""The spot detector's kernels, against their formulas in NumPy and SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from beltgrade.features.pyramid import Pyramid
from beltgrade.spots.cells import measure_cells
from beltgrade.spots.context import pool
from beltgrade.spots.detector import rank_suspects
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
    cells = measure_cells(Pyramid(grey), 0, 128, colour=False)
    assert cells[0] == pytest.approx(24 * np.log2(1 + means), abs=3.5)


@pytest.mark.parametrize("cells", [1, 33, 100])
def test_the_network_follows_its_formula(cells):
    rng = np.random.default_rng(0)
    hidden, output = rng.standard_normal((8, 6), np.float32), rng.standard_normal(9, np.float32)
    inputs = rng.integers(-99, 99, (5, cells), dtype=np.int16)
    expected = output[:-1] @ np.maximum(hidden[:, :-1] @ inputs + hidden[:, -1:], 0) + output[-1]
    assert Network(hidden=hidden, output=output).score(inputs) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (16, 65)])
def test_the_suspects_are_the_highest_of_each_four_cells(shape):
    screened = np.random.default_rng(0).standard_normal(shape, np.float32)
    even = np.pad(screened, [(0, side % 2) for side in shape], mode="edge")
    peaks = even.reshape(len(even) // 2, 2, -1, 2).max(axis=(1, 3))
    expected = np.sort(peaks, axis=None)[::-1][:64]
    assert np.array_equal(screened.ravel()[rank_suspects(screened)], expected)
