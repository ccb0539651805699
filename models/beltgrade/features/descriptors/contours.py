"""A part's outlines as closed curves, placed between pixels."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from beltgrade.arrays import Floats, Pixels
from beltgrade.compiled import kernel, reads
from beltgrade.features.parts.pose import HALF_COVER, Points

T = TypeVar("T", bound=np.generic)


def trace_contours(cover: Pixels) -> list[Points]:
    """The closed curves where the cover is a half. Those round holes have a negative area."""
    bordered = np.zeros((cover.shape[0] + 2, cover.shape[1] + 2), np.uint8)
    bordered[1:-1, 1:-1] = cover
    return list(_trace(bordered))


def following(values: NDArray[T], steps: int = 1) -> NDArray[T]:
    """Each point's successor round a closed curve; np.roll takes five times as long."""
    steps %= len(values)
    return np.concatenate([values[steps:], values[:steps]])


def area(curve: Points) -> float:
    return float(np.vdot(curve, following(curve)).imag / 2)


def perimeter(curve: Points) -> float:
    return float(np.abs(following(curve) - curve).sum())


def evenly_spaced(curve: Points, points: int) -> Points:
    closed = np.concatenate([curve, curve[:1]])
    along = np.concatenate([[0], np.abs(closed[1:] - closed[:-1]).cumsum()])
    return np.asarray(np.interp(np.arange(points) * (along[-1] / points), along, closed))


def turns(curve: Points, steps: int) -> Floats:
    """The angle between the chords so many steps behind and ahead; convex is positive."""
    ahead = following(curve, steps) - curve
    return np.asarray(np.angle(ahead * following(ahead, -steps).conj()))


def inertia(curve: Points) -> tuple[complex, float, complex]:
    """The enclosed area's centroid, and the means of |z|^2 and of z^2 about it."""
    start = curve.mean()
    a = curve - start
    b = following(a)
    triangles = (a.conj() * b).imag
    shares = triangles / triangles.sum()
    centroid = shares @ (a + b) / 3
    spread = shares @ (a * a.conj() + a * b.conj() + b * b.conj()).real / 6 - abs(centroid) ** 2
    stretch = shares @ (a * a + a * b + b * b) / 6 - centroid**2
    return complex(start + centroid), float(spread), complex(stretch)


@kernel(reads("uint8", 2))
def _trace(cover: Pixels) -> list[Points]:
    """Walk the cracks between part and belt. (dy, dx) points from a part pixel to a belt pixel."""
    height, width = cover.shape
    walked = np.zeros((height, width), np.bool_)  # the crack above each pixel
    curves = []
    for top in range(1, height - 1):
        for left in range(1, width - 1):
            if not cover[top, left] > HALF_COVER > cover[top - 1, left] or walked[top, left]:
                continue
            points = []
            y, x, dy, dx = top, left, -1, 0
            while not (dy == -1 and walked[y, x]):
                walked[y, x] |= dy == -1
                inner, outer = np.float64(cover[y, x]), np.float64(cover[y + dy, x + dx])
                share = (inner - HALF_COVER) / (inner - outer)
                points.append(complex(x - 1 + share * dx, y - 1 + share * dy))
                ty, tx = dx, -dy  # along the crack
                if cover[y + ty, x + tx] < HALF_COVER:
                    dy, dx = ty, tx
                elif cover[y + ty + dy, x + tx + dx] < HALF_COVER:
                    y, x = y + ty, x + tx
                else:
                    y, x, dy, dx = y + ty + dy, x + tx + dx, -ty, -tx
            curves.append(np.array(points))
    return curves
