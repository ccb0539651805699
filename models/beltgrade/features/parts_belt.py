"""The plain belt behind a part: a smooth surface fitted to each frame."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Flags, Floats, Integers, Pixels
from beltgrade.compiled import kernel, reads, writes

_SAMPLES = 20  # along each axis
_POWERS = np.array([(0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0)])  # of y and x, in a quadratic

_RIDGE = np.diag([1e-9, 1e-3, 1e-3, 0.05, 0.05, 0.05])
# Each round refits to the samples within so many median misfits. The first keep only the better
# half, so that a part reaching into the rim cannot drag the surface towards itself.
_ROUNDS = ((1, "rim"), (1, "rim"), (2, "rim"), (2, "all"), (2.5, "all"))

# A shadow changes brightness but not hue, so a change of hue counts for this much more.
_HUE_WEIGHT = 4.0


class Window(NamedTuple):
    """A rectangle of a frame, read in squares of ``step`` pixels."""

    top: int
    left: int
    rows: int
    columns: int
    step: int

    @classmethod
    def over(cls, top: int, left: int, bottom: int, right: int, squares: int) -> "Window":
        """The finest window that covers the rectangle with about so many squares."""
        height, width = bottom - top, right - left
        step = min(int(np.ceil(np.sqrt(height * width / squares))), height, width)
        return cls(top, left, height // step, width // step, step)

    @property
    def box_px(self) -> Integers:
        """Top, left, bottom and right in the frame; the last two are exclusive."""
        bottom, right = self.top + self.rows * self.step, self.left + self.columns * self.step
        return np.array([self.top, self.left, bottom, right])

    def squares_at(self, ys_px: Floats, xs_px: Floats) -> tuple[Integers, Integers]:
        """The row and column of the square at, or else nearest to, each point of the frame."""
        rows = np.clip((ys_px - self.top) / self.step, 0, self.rows - 1)
        columns = np.clip((xs_px - self.left) / self.step, 0, self.columns - 1)
        return rows.astype(np.intp), columns.astype(np.intp)

    def close_up(self, box: Integers, squares: int) -> "Window":
        """A finer window on a box of this one's squares, with a margin where there is room."""
        box = np.clip(box + np.array([-2, -2, 2, 2]), 0, (self.rows, self.columns) * 2)
        top, left, bottom, right = (box * self.step + (self.top, self.left) * 2).tolist()
        return Window.over(top, left, bottom, right, squares)

    def centres_px(self) -> tuple[Floats, Floats]:
        """The frame's y of each row of squares, and its x of each column."""
        middle = (self.step - 1) / 2
        ys, xs = np.arange(self.rows), np.arange(self.columns)
        return self.top + middle + self.step * ys, self.left + middle + self.step * xs

    def read(self, pixels: Pixels) -> Floats:
        """The mean of each square, shaped (channels, rows, columns)."""
        means = np.empty((pixels.shape[2], self.rows, self.columns), np.float32)
        _average(pixels, self.top, self.left, self.step, means)
        return means


class Belt(NamedTuple):
    """The belt's colour as a quadratic in y and x, which follows gradients and vignetting."""

    coefficients: Floats  # (channels, 3, 3), by power of y and of x, each scaled to -1..1
    frame_shape: tuple[int, int]
    noise: float  # the median difference of bare belt from the surface

    @classmethod
    def fit(cls, means: Floats, frame_shape: tuple[int, int]) -> "Belt":
        """Start from the frame's rim, which is mostly belt even where a part fills the middle."""
        channels, rows, columns = means.shape
        ys, xs, terms, rim = _sample_points(rows, columns)
        samples = np.ascontiguousarray(means[:, ys, xs])
        middle = np.sort(samples[:, rim])[:, rim.sum() // 2, None]
        misfit = _differences(samples, middle.repeat(len(rim), axis=1))
        for tolerance, where in _ROUNDS:
            bare = misfit <= tolerance * _median(misfit[rim]) + 0.5
            kept = terms * (bare & rim if where == "rim" else bare)
            # The rim alone cannot tell a dome from a level surface; the small ridge chooses level.
            solution = np.linalg.solve(kept @ terms.T + _RIDGE, kept @ samples.T).T
            misfit = _differences(samples, (solution @ terms).astype(np.float32))
        coefficients = np.zeros((channels, 3, 3))
        coefficients[:, _POWERS[:, 0], _POWERS[:, 1]] = solution
        return cls(coefficients, frame_shape, _median(misfit[rim]))

    def colour(self, ys_px: Floats, xs_px: Floats) -> Floats:
        """The surface at each y and x, shaped (channels, len(ys), len(xs))."""
        height, width = self.frame_shape
        down = ((2 * ys_px + 1) / height - 1)[:, None] ** np.arange(3)
        across = ((2 * xs_px + 1) / width - 1) ** np.arange(3)[:, None]
        return np.asarray((down @ self.coefficients).astype(np.float32) @ across.astype(np.float32))

    def difference(self, means: Floats, window: Window) -> Floats:
        """How unlike the belt each square of the window is, in grey levels."""
        return _differences(means, self.colour(*window.centres_px()))


def _differences(seen: Floats, belt: Floats) -> Floats:
    differences = np.empty(seen.shape[1:], np.float32)
    _differ(seen.reshape(len(seen), -1), belt.reshape(len(belt), -1), differences.reshape(-1))
    return differences


def _median(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])  # np.median is ten times slower on so few


@lru_cache(maxsize=8)
def _sample_points(rows: int, columns: int) -> tuple[Integers, Integers, Floats, Flags]:
    i, j = np.indices((_SAMPLES, _SAMPLES)).reshape(2, -1)
    ys, xs = (2 * i + 1) * rows // (2 * _SAMPLES), (2 * j + 1) * columns // (2 * _SAMPLES)
    points = np.stack([(2 * ys + 1) / rows - 1, (2 * xs + 1) / columns - 1], axis=1)
    terms = np.prod(points[:, None] ** _POWERS, axis=2).T.copy()
    rim = (np.minimum(i, j) < 2) | (np.maximum(i, j) >= _SAMPLES - 2)
    return ys, xs, terms, rim


@kernel(reads("uint8", 3), "int64", "int64", "int64", writes("float32", 3))
def _average(pixels: Pixels, top: int, left: int, step: int, means: Floats) -> None:
    channels, rows, columns = means.shape
    lines = pixels.reshape(len(pixels), -1)
    sums = np.empty(columns * step * channels, np.float32)
    scale = np.float32(1 / step**2)
    for row in range(rows):
        sums[:] = 0
        for y in range(top + row * step, top + (row + 1) * step):
            line = lines[y, left * channels :]
            for i in range(len(sums)):
                sums[i] += line[i]
        for channel in range(channels):
            out = means[channel, row]
            out[:] = 0
            for k in range(step):
                strided = sums[k * channels + channel :: step * channels]
                for column in range(columns):
                    out[column] += scale * strided[column]


@kernel(reads("float32", 2), reads("float32", 2), writes("float32", 1))
def _differ(pixel: Floats, bare: Floats, out: Floats) -> None:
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
