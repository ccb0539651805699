"""Reading a rectangle of a frame at a chosen resolution."""

from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes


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


@inline
def _deal(sums: Floats, channels: int, step: int, means: Floats, row: int) -> None:
    scale = np.float32(1 / step**2)
    for channel in range(channels):
        out = means[channel, row]
        out[:] = 0
        for k in range(step):
            strided = sums[k * channels + channel :]
            for column in range(len(out)):
                out[column] += scale * strided[np.uint64(column * step * channels)]


@kernel(reads("uint8", 3), "int64", "int64", "int64", writes("float32", 3))
def _average(pixels: Pixels, top: int, left: int, step: int, means: Floats) -> None:
    channels, rows, columns = means.shape
    lines = pixels.reshape(len(pixels), -1)
    sums = np.empty(columns * step * channels, np.float32)
    for row in range(rows):
        sums[:] = 0
        for y in range(top + row * step, top + (row + 1) * step):
            line = lines[y, left * channels :]
            for i in range(len(sums)):
                sums[i] += line[i]
        # Only a stride that the compiler knows is vectorised.
        if (channels, step) == (1, 1):
            _deal(sums, 1, 1, means, row)
        elif (channels, step) == (3, 1):
            _deal(sums, 3, 1, means, row)
        else:
            _deal(sums, channels, step, means, row)
