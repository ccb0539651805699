"""What the networks read about a cell: its own statistics, and those of its surroundings.

Every cell has its own window, so the windows overlap and no spot falls between two of them.
"""

import numpy as np

from beltgrade.arrays import Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes
from beltgrade.spots.cells import Cells
from beltgrade.spots.lines import LINE_INPUTS, measure_lines

SCREEN_VIEWS = 3  # the cell, and the sums over 3x3 and 9x9 cells about it
_JUDGE_VIEWS = 8
_PLACES = 2
_FAR_CELLS = 7
_LINE = 32  # int16 values in a cache line


def judge_input_count(channels: int) -> int:
    return _JUDGE_VIEWS * channels + _PLACES + LINE_INPUTS


def pool(cells: Pixels) -> Integers:
    """Return (SCREEN_VIEWS * channels, rows, columns). 81 bytes still add up within int16."""
    return _pool(cells)


def judge_inputs(cells: Cells, pooled: Integers, places: Integers) -> Integers:
    """Return (inputs, len(places)) for cells given by their flat index."""
    inputs = np.empty((judge_input_count(len(cells.values)), len(places)), np.int16)
    _gather(pooled.reshape(len(pooled), -1), pooled.shape[2], places, inputs[LINE_INPUTS:])
    measure_lines(cells, places, inputs)
    return inputs


@inline
def _add_three(a: Integers, b: Integers, c: Integers, out: Integers) -> None:
    for i in range(len(out)):
        out[i] = a[i] + b[i] + c[i]


@inline
def _sum_nine(plane: Integers, columns: int, gap: int, spare: Integers, out: Integers) -> None:
    """Add each value of a flat plane to the eight that lie `gap` away, repeating the edges."""
    size, step = len(plane), gap * columns
    across = spare[step : step + size]
    # One long loop over all rows; the ends of each row are then put right.
    _add_three(plane, plane[gap:], plane[2 * gap :], across[gap : max(size - gap, gap)])
    for start in range(0, size, columns):
        last = start + columns - 1
        for i in range(min(gap, columns)):
            across[start + i] = plane[start] + plane[start + i] + plane[min(start + i + gap, last)]
            across[last - i] = plane[last] + plane[last - i] + plane[max(last - i - gap, start)]
    for start in range(0, step, columns):
        top, bottom, final = spare[start:], spare[step + size + start :], across[size - columns :]
        for x in range(columns):
            top[x], bottom[x] = across[x], final[x]
    _add_three(spare, across, spare[2 * step :], out)


@kernel(reads("uint8", 3))
def _pool(cells: Pixels) -> Integers:
    channels, rows, columns = cells.shape
    memory = np.empty(SCREEN_VIEWS * cells.size + _LINE, np.int16)
    start = (_LINE - np.int64(memory.ctypes.data) // 2 % _LINE) % _LINE  # of a cache line
    pooled = memory[start : start + SCREEN_VIEWS * cells.size].reshape(-1, rows, columns)
    source, planes = cells.reshape(channels, -1), pooled.reshape(len(pooled), -1)
    spare = np.empty((rows + 6) * columns, np.int16)
    for k in range(channels):
        given, own, near = source[k], planes[k], planes[channels + k]
        for i in range(len(own)):
            own[i] = given[i]
        _sum_nine(own, columns, 1, spare, near)
        _sum_nine(near, columns, 3, spare, planes[2 * channels + k])
    return pooled


@kernel(reads("int16", 2), "int64", reads("int64", 1), writes("int16", 2))
def _gather(planes: Integers, columns: int, places: Integers, out: Integers) -> None:
    channels, rows = len(planes) // SCREEN_VIEWS, planes.shape[1] // columns
    around = np.empty((len(places), 13), np.uint32)  # the 3x3 ring, then four far corners
    for n in range(len(places)):
        y, x = divmod(places[n], columns)
        for i in range(13):
            down, across = 3 * (i // 3 - 1), 3 * (i % 3 - 1)
            if i >= 9:
                down, across = _FAR_CELLS * (1 if i > 10 else -1), _FAR_CELLS * (i % 2 * 2 - 1)
            row, column = min(max(y + down, 0), rows - 1), min(max(x + across, 0), columns - 1)
            around[n, i] = row * columns + column
        # Near the frame's edge the surroundings are repeats, and a part's rim may show.
        out[-2, n], out[-1, n] = min(y, rows - 1 - y, 4), min(x, columns - 1 - x, 4)
    for k in range(channels):
        own, near, wide = planes[k], planes[channels + k], planes[2 * channels + k]
        views = out[_JUDGE_VIEWS * k :]
        for n in range(len(places)):
            at = around[n]
            up, left, right, down = near[at[1]], near[at[3]], near[at[5]], near[at[7]]
            a, b, c, d = near[at[0]], near[at[2]], near[at[6]], near[at[8]]
            middle = np.int64(near[at[4]])
            # As differences, since neighbouring sums are too alike to learn from quickly.
            views[0, n] = 9 * own[at[4]] - middle
            views[1, n] = middle
            views[2, n] = wide[at[4]] - 9 * middle
            views[3, n] = up + down - 2 * middle
            views[4, n] = left + right - 2 * middle
            views[5, n] = max(up, left, right, down, a, b, c, d) - middle
            views[6, n] = min(up, left, right, down, a, b, c, d) - middle
            far = wide[at[9]] + wide[at[10]] + wide[at[11]] + wide[at[12]]
            views[7, n] = (far >> 2) - 9 * middle
