"""Where a part lies, and which way it points."""

import cmath
import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from beltgrade.arrays import Pixels
from beltgrade.compiled import VECTOR_SUMS, inline, kernel, reads, writes
from beltgrade.features.parts.window import Window

Points: TypeAlias = NDArray[np.complex128]  # x + iy

HALF_COVER = 127.5  # a cover image is higher than this on the part, and lower on the belt

_FOLDS = 7  # shapes of 2 to 8 lobes


class Pose(NamedTuple):
    centre_px: complex  # the centroid, in the frame
    ends_px: Points  # of each row of the part: its reach in any direction is one of these
    angle: float  # the long axis; for a part with none, such as a nut, the direction of a corner

    @classmethod
    def of(cls, cover: Pixels, window: Window) -> "Pose":
        ends, moments = np.empty(2 * len(cover), np.complex128), np.zeros(_FOLDS + 2, np.complex128)
        centre, count = _measure(cover, ends, moments)
        *lobes, cubes, levers = moments.tolist()
        fold = 2 + max(range(_FOLDS), key=lambda k: abs(lobes[k]) / (k + 1))
        angle = cmath.phase(lobes[fold - 2]) / fold
        back = cmath.exp(-1j * angle)
        skew = (cubes * back**3 + 3 * levers * back).real  # four times the sum of reach^3
        first_px = complex(window.left, window.top) + (window.step - 1) / 2 * (1 + 1j)
        return cls(
            first_px + window.step * centre,
            first_px + window.step * ends[:count],
            angle + math.pi if fold == 2 and skew < 0 else angle,
        )


@inline
def _add_moments(row: Pixels, first: complex, moments: Points) -> None:
    """With z about the centroid: r^2 exp(i k angle) for k = 2 to 8, then z^3 and z r^2.

    The sum for k is large for a shape with k lobes.
    """
    m2 = m3 = m4 = m5 = m6 = m7 = m8 = cubes = levers = 0j
    for i in range(len(row)):
        inside = 1.0 if row[i] > HALF_COVER else 0.0
        x, y = inside * (first.real + i), inside * first.imag
        squared = x * x + y * y
        scale = 1 / np.sqrt(squared + 1e-12)
        z, turn = complex(x, y), complex(x * scale, y * scale)
        t2 = z * z
        t3 = t2 * turn
        t4 = t3 * turn
        t5 = t4 * turn
        t6 = t5 * turn
        t7 = t6 * turn
        m2, m3, m4, m5 = m2 + t2, m3 + t3, m4 + t4, m5 + t5
        m6, m7, m8 = m6 + t6, m7 + t7, m8 + t7 * turn
        cubes, levers = cubes + t2 * z, levers + complex(x * squared, y * squared)
    for k, total in enumerate((m2, m3, m4, m5, m6, m7, m8, cubes, levers)):
        moments[k] += total


@kernel(reads("uint8", 2), *[writes("complex128", 1)] * 2, fastmath=VECTOR_SUMS, allocates=False)
def _measure(cover: Pixels, ends: Points, moments: Points) -> tuple[complex, int]:
    """Returns the centroid, and how many ends were written."""
    height, width = cover.shape
    area = x_sum = y_sum = count = 0
    for y in range(height):
        row, filled, first, last = cover[y], 0, width, 0
        for x in range(width):
            inside = row[x] > HALF_COVER
            filled, x_sum = filled + inside, x_sum + inside * x
            first, last = min(first, x if inside else width), max(last, x if inside else 0)
        if filled:
            ends[count], ends[count + 1] = complex(first, y), complex(last, y)
            area, y_sum, count = area + filled, y_sum + filled * y, count + 2
    centre = complex(x_sum / area, y_sum / area)
    for i in range(0, count, 2):
        row = cover[int(ends[i].imag), int(ends[i].real) : int(ends[i + 1].real) + 1]
        _add_moments(row, ends[i] - centre, moments)
    return centre, count
