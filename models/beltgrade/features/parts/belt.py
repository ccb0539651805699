"""The plain belt behind a part: a smooth surface fitted to each frame."""

from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.compiled import VECTOR_SUMS, inline, kernel, reads, writes
from beltgrade.features.parts.window import Window

_SAMPLES = 20  # along each axis
_POWERS = np.array([(0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0)])  # of y and x, in a quadratic

_RIDGE = (1e-9, 1e-3, 1e-3, 0.05, 0.05, 0.05)
# Each round refits to the samples within so many median misfits. The first keep only the better
# half, so that a part reaching into the rim cannot drag the surface towards itself.
_TOLERANCES = (1.0, 1.0, 2.0, 2.0, 2.5)
_RIM_ROUNDS = 3  # the later ones may also keep samples from the middle

# A shadow changes brightness but not hue, so a change of hue counts for this much more.
_HUE_WEIGHT = 4.0

Place = TypeVar("Place", float, Floats)


class Belt(NamedTuple):
    """The belt's colour as a quadratic in y and x, which follows gradients and vignetting."""

    coefficients: Floats  # (channels, 6), of _POWERS of y and x, each scaled to -1..1
    frame_shape: tuple[int, int]
    noise: float  # the median difference of bare belt from the surface

    @classmethod
    def fit(cls, means: Floats, frame_shape: tuple[int, int]) -> "Belt":
        """Start from the frame's rim, which is mostly belt even where a part fills the middle."""
        ys, xs, terms, rim = _sample_points(*means.shape[1:])
        coefficients = np.zeros((len(means), len(_POWERS)))
        noise = _fit(np.ascontiguousarray(means[:, ys, xs]), terms, rim, coefficients)
        return cls(coefficients, frame_shape, noise)

    def colour_at(self, y_px: float, x_px: float) -> Floats:
        """One value for each channel."""
        y, x = self._scaled(y_px, x_px)
        return np.asarray(self.coefficients @ (1, x, y, x * x, x * y, y * y))

    def difference(self, means: Floats, window: Window) -> Floats:
        """How unlike the belt each square of the window is, in grey levels."""
        ys, xs = self._scaled(*window.centres_px())
        differences = np.empty(means.shape[1:], np.float32)
        _differ(means, self.coefficients, ys, xs.astype(np.float32), differences)
        return differences

    def _scaled(self, y_px: Place, x_px: Place) -> tuple[Place, Place]:
        height, width = self.frame_shape
        return (2 * y_px + 1) / height - 1, (2 * x_px + 1) / width - 1


@lru_cache(maxsize=8)
def _sample_points(rows: int, columns: int) -> tuple[Integers, Integers, Floats, int]:
    """Their rows, columns and terms, and how many of them, the first, lie on the rim."""
    i, j = np.indices((_SAMPLES, _SAMPLES)).reshape(2, -1)
    rim = (np.minimum(i, j) < 2) | (np.maximum(i, j) >= _SAMPLES - 2)
    i, j = (np.concatenate([index[rim], index[~rim]]) for index in (i, j))
    ys, xs = (2 * i + 1) * rows // (2 * _SAMPLES), (2 * j + 1) * columns // (2 * _SAMPLES)
    points = np.stack([(2 * ys + 1) / rows - 1, (2 * xs + 1) / columns - 1], axis=1)
    return ys, xs, np.prod(points[:, None] ** _POWERS, axis=2).T.copy(), int(rim.sum())


@inline
def _compare(pixel: Floats, bare: Floats, out: Floats) -> None:
    """Split the change into a part along the belt's own colour and a part across it."""
    if len(pixel) == 1:
        for i in range(len(out)):
            out[i] = abs(pixel[0, i] - bare[0, i])
        return
    lift = np.float32(16)  # a black belt has no hue, so treat it as grey
    for i in range(len(out)):
        r, g, b = pixel[0, i] - bare[0, i], pixel[1, i] - bare[1, i], pixel[2, i] - bare[2, i]
        u, v, w = abs(bare[0, i]) + lift, abs(bare[1, i]) + lift, abs(bare[2, i]) + lift
        along = (r * u + g * v + b * w) ** 2 / (u * u + v * v + w * w)
        across = abs(r * r + g * g + b * b - along)
        out[i] = np.sqrt((along + np.float32(_HUE_WEIGHT**2) * across) / np.float32(3))


@kernel(
    reads("float32", 3),
    reads("float64", 2),
    reads("float64", 1),
    reads("float32", 1),
    writes("float32", 2),
)
def _differ(means: Floats, coefficients: Floats, ys: Floats, xs: Floats, out: Floats) -> None:
    seen = np.empty((len(means), len(xs)), np.float32)
    bare = np.empty_like(seen)
    for row, y in enumerate(ys):
        for channel in range(len(means)):
            c = coefficients[channel]
            level, slope = np.float32(c[0] + c[2] * y + c[5] * y * y), np.float32(c[1] + c[4] * y)
            bend = np.float32(c[3])
            for i in range(len(xs)):
                bare[channel, i] = level + slope * xs[i] + bend * (xs[i] * xs[i])
                seen[channel, i] = means[channel, row, i]
        _compare(seen, bare, out[row])


@inline
def _median(values: Floats) -> float:
    """By counting, which for so few is quicker than sorting, to run and to compile."""
    best = np.float32(np.inf)
    for value in values:
        if value < best:
            below = 0
            for i in range(len(values)):
                below += values[i] <= value
            best = value if below > len(values) // 2 else best
    return float(best)


@inline
def _regress(samples: Floats, terms: Floats, kept: Floats, coefficients: Floats) -> None:
    """Least squares on the kept samples, by elimination: a board's numba has no LAPACK."""
    size = len(terms)
    system = np.zeros((size, size + len(samples)))
    for j in range(size):
        for k in range(system.shape[1]):
            # The rim alone cannot tell a dome from a level surface; the small ridge chooses level.
            total = _RIDGE[j] if j == k else 0.0
            for i in range(len(kept)):
                total += kept[i] * terms[j, i] * (terms[k, i] if k < size else samples[k - size, i])
            system[j, k] = total
    for pivot in range(size):
        for j in range(size):
            share = system[j, pivot] / system[pivot, pivot] if j != pivot else 0.0
            for k in range(system.shape[1]):
                system[j, k] -= share * system[pivot, k]
    for channel, j in np.ndindex(len(samples), size):
        coefficients[channel, j] = system[j, size + channel] / system[j, j]


@kernel(
    reads("float32", 2), reads("float64", 2), "int64", writes("float64", 2), fastmath=VECTOR_SUMS
)
def _fit(samples: Floats, terms: Floats, rim: int, coefficients: Floats) -> float:
    """Start from the rim's median colour. Returns the rim's median misfit at the end."""
    channels, count = samples.shape
    bare, misfit = np.empty((channels, count), np.float32), np.empty(count, np.float32)
    kept, noise = np.empty(count), 0.0
    for channel in range(channels):
        coefficients[channel, 0] = _median(samples[channel, :rim])
    for turn in range(len(_TOLERANCES) + 1):
        for channel in range(channels):
            c = coefficients[channel]
            for i in range(count):
                level = 0.0
                for j in range(len(_RIDGE)):
                    level += c[j] * terms[j, i]
                bare[channel, i] = level
        _compare(samples, bare, misfit)
        noise = _median(misfit[:rim])
        if turn < len(_TOLERANCES):
            limit = _TOLERANCES[turn] * noise + 0.5
            for i in range(count):
                kept[i] = misfit[i] <= limit and (i < rim or turn >= _RIM_ROUNDS)
            _regress(samples, terms, kept, coefficients)
    return noise
