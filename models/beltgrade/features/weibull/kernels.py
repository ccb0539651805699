"""The pass over the pixels: filter, steer and sum, one strip at a time, while it is in cache.

For a fixed location the Weibull likelihood depends only on the means of |x|^p, so no response
image is ever stored or searched. A strip is one register wide, so each element keeps to its own
column of pixels. Helpers take literal arguments such as `terms`, which inlining folds away.
"""

import math
import threading
from typing import TypeAlias

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.simd import (
    SIMD_WIDTH,
    Register,
    bits_above_one,
    clip,
    helper,
    load,
    root,
    size_at_least,
    spread,
    store,
)

# |x - mu| is floored at a ninth of the quantisation noise (0.29 grey levels): clipped regions
# give exact zeros, where the likelihood has no maximum.
FLOOR = 1 / 32

# What is summed for each response x, with a = max(|x|, FLOOR). SIGNED is x / a where signs are
# counted to find the median, and otherwise x * a, for the skew.
COUNT, LOG, LOG_SQUARED, ROOT, ABS, SQUARE, FOURTH, SIGNED = range(8)
SUMS = 8

ORDERS = 5  # derivatives of order 0 to 4 along each axis
TAP_PAIRS = 4  # a sweep applies this many, so a kernel's radius is a multiple of it
MAX_RADIUS = 32
MAX_TERMS = 8  # no template needs more of the 14 bases

_PATCH_ROWS, _PATCH_COLUMNS = 64, 256
_LINE = 16  # floats in a cache line, and in the widest register
# Floats from one row of the patch, or one derivative of a strip, to the next. Each is an odd
# number of cache lines, so that they fall in different cache sets.
_PATCH_STEP = _PATCH_COLUMNS + 2 * MAX_RADIUS + _LINE
_ALONG_X_STEP = (_PATCH_ROWS + 2 * MAX_RADIUS) * SIMD_WIDTH + _LINE
BASIS_STEP = _PATCH_ROWS * SIMD_WIDTH + _LINE

# A float's bits, read as an integer, are a piecewise linear log2 that reads 0.057 low on average.
_LOG_PER_BIT = math.log(2) / 2**23
_LOG_OF_ZERO_BITS = 1.5 * math.log(2) - 1

Several: TypeAlias = tuple[Register, ...]


class Scratch(threading.local):
    """The kernel's working memory, one set for each thread."""

    def __init__(self) -> None:
        self._patch = _aligned((_PATCH_ROWS + 2 * MAX_RADIUS) * _PATCH_STEP)
        self._along_x = _aligned(ORDERS * _ALONG_X_STEP)
        self._bases = _aligned(ORDERS * ORDERS * BASIS_STEP)
        self._totals = _aligned(0)

    def arrays(self, responses: int) -> tuple[Floats, Floats, Floats, Floats]:
        if len(self._totals) < responses * SUMS * SIMD_WIDTH:
            self._totals = _aligned(responses * SUMS * SIMD_WIDTH)
        return self._patch, self._along_x, self._bases, self._totals


def _aligned(length: int) -> Floats:
    """Zeros that start on a cache line."""
    zeros = np.zeros(length + _LINE, np.float32)
    return zeros[-(zeros.ctypes.data // 4) % _LINE :][:length]


@helper
def _mirror(index: int, size: int) -> int:
    if 0 <= index < size:
        return index
    index %= 2 * size
    return index if index < size else 2 * size - 1 - index


@helper
def _copy(pixels: Pixels, start: int, count: int, out: Floats) -> None:
    """Copy pixels[start : start + count], mirrored where that runs past either end."""
    before, after = max(-start, 0), max(start + count - len(pixels), 0)
    source, target = pixels[start + before :], out[before:]
    for i in range(count - before - after):
        target[i] = source[i]
    for i in range(before):
        out[i] = pixels[_mirror(start + i, len(pixels))]
    for i in range(count - after, count):
        out[i] = pixels[_mirror(start + i, len(pixels))]


@helper
def _four(values: Floats, at: int) -> Several:
    return (
        spread(values[at]),
        spread(values[at + 1]),
        spread(values[at + 2]),
        spread(values[at + 3]),
    )


@helper
def _load_four(source: Floats, at: int, step: int) -> Several:
    near, next_ = load(source, at), load(source, at + step)
    return near, next_, load(source, at + 2 * step), load(source, at + 3 * step)


@helper
def _apply(
    taps: Several, pairs: Several, start: Register, adds: bool, out: Floats, at: int
) -> None:
    total = load(out, at) if adds else start
    total = total + taps[0] * pairs[0] + taps[1] * pairs[1]
    store(out, at, total + taps[2] * pairs[2] + taps[3] * pairs[3])


@helper
def _sweep(
    source: Floats,
    row_step: int,
    tap_step: int,
    halves: Floats,
    tap: int,
    orders: int,
    out: Floats,
    order_step: int,
    rows: int,
    start: int,
) -> None:
    """Apply four pairs of taps for several orders at once, so that they share their loads."""
    k0, k1, k2 = _four(halves[0], tap), _four(halves[1], tap), _four(halves[2], tap)
    k3, k4 = _four(halves[3], tap), _four(halves[4], tap)
    c0, c2, c4 = spread(halves[0, 0]), spread(halves[2, 0]), spread(halves[4, 0])
    zero, adds = spread(-0.0), tap > 1  # adding -0.0 takes no instruction
    for row in range(rows):
        centre, at = start + row * row_step, row * SIMD_WIDTH
        own = load(source, centre)
        b0, b1, b2, b3 = _load_four(source, centre - tap * tap_step, -tap_step)
        a0, a1, a2, a3 = _load_four(source, centre + tap * tap_step, tap_step)
        if orders & 0b10101:
            even = b0 + a0, b1 + a1, b2 + a2, b3 + a3
            if orders & 1:
                _apply(k0, even, c0 * own, adds, out, at)
            if orders & 4:
                _apply(k2, even, c2 * own, adds, out, at + 2 * order_step)
            if orders & 16:
                _apply(k4, even, c4 * own, adds, out, at + 4 * order_step)
        if orders & 0b01010:
            odd = b0 - a0, b1 - a1, b2 - a2, b3 - a3
            if orders & 2:
                _apply(k1, odd, zero, adds, out, at + order_step)
            if orders & 8:
                _apply(k3, odd, zero, adds, out, at + 3 * order_step)


@helper
def _derive(
    source: Floats,
    row_step: int,
    tap_step: int,
    halves: Floats,
    orders: int,
    out: Floats,
    order_step: int,
    rows: int,
) -> None:
    """Write the derivatives of a strip whose orders have their bit set in `orders`."""
    start = (halves.shape[1] - 1) * tap_step
    _sweep(source, row_step, tap_step, halves, 1, orders, out, order_step, rows, start)
    for tap in range(1 + TAP_PAIRS, halves.shape[1], TAP_PAIRS):
        _sweep(
            source, row_step, tap_step, halves, max(tap, 2), orders, out, order_step, rows, start
        )


@helper
def _steer(
    bases: Floats, at: int, b: tuple[int, ...], w: Several, terms: int, mu: Register
) -> Register:
    x = w[0] * load(bases, at + b[0]) - mu + w[1] * load(bases, at + b[1])
    if terms > 2:
        x = x + w[2] * load(bases, at + b[2])
    if terms <= 3:
        return x
    y = w[3] * load(bases, at + b[3]) + w[4] * load(bases, at + b[4])  # a second, parallel chain
    if terms > 5:
        y = y + w[5] * load(bases, at + b[5])
    if terms > 6:
        x, y = x + w[6] * load(bases, at + b[6]), y + w[7] * load(bases, at + b[7])
    return x + y


@helper
def _sum_response(
    bases: Floats,
    starts: Integers,
    steering: Floats,
    terms: int,
    centre: float,
    count_signs: bool,
    rows: int,
) -> Several:
    """The sums from LOG to SIGNED down a strip, in the units of `_collect`."""
    b = starts[0], starts[1], starts[2], starts[3], starts[4], starts[5], starts[6], starts[7]
    weights, mu, floor = _four(steering, 0) + _four(steering, 4), spread(centre), spread(FLOOR)
    log = log_squared = roots = total = square = fourth = signed = spread(0.0)
    # Each row is steered a turn early, which hides the wait for its chain of products.
    ahead = _steer(bases, 0, b, weights, terms, mu)
    for row in range(rows):
        x, ahead = ahead, _steer(bases, (row + 1) * SIMD_WIDTH, b, weights, terms, mu)
        a = size_at_least(x, floor)
        bits, squared = bits_above_one(a), a * a
        log, log_squared = log + bits, log_squared + bits * bits
        roots, total = roots + root(a), total + a
        square, fourth = square + squared, fourth + squared * squared
        signed = signed + clip(x, floor) if count_signs else signed + x * a
    return log, log_squared, roots, total, square, fourth, signed


@helper
def _sum_responses(
    bases: Floats,
    starts: Integers,
    steering: Floats,
    centres: Floats,
    count_signs: bool,
    rows: int,
    inside: Register,
    totals: Floats,
) -> None:
    for r in range(len(steering)):
        at, weights, centre = starts[r], steering[r], centres[r]
        if weights[2] == 0:
            sums = _sum_response(bases, at, weights, 2, centre, count_signs, rows)
        elif weights[3] == 0:
            sums = _sum_response(bases, at, weights, 3, centre, count_signs, rows)
        elif weights[5] == 0:
            sums = _sum_response(bases, at, weights, 5, centre, count_signs, rows)
        elif weights[6] == 0:
            sums = _sum_response(bases, at, weights, 6, centre, count_signs, rows)
        else:
            sums = _sum_response(bases, at, weights, 8, centre, count_signs, rows)
        for k in range(LOG, SUMS):
            slot = (r * SUMS + k) * SIMD_WIDTH
            store(totals, slot, load(totals, slot) + inside * sums[k - LOG])


@helper
def _take(totals: Floats, slot: int) -> float:
    """Add up one slot's values, and leave it empty."""
    total = 0.0
    for element in range(SIMD_WIDTH):
        total += totals[slot * SIMD_WIDTH + element]
    store(totals, slot * SIMD_WIDTH, spread(0.0))
    return total


@helper
def _collect(totals: Floats, count: int, count_signs: bool, sums: Floats) -> None:
    """Move a patch's totals to the sums (responses, SUMS), before float32 loses precision."""
    for r in range(len(sums)):
        logs, offset = _take(totals, r * SUMS + LOG) * _LOG_PER_BIT, count * _LOG_OF_ZERO_BITS
        sums[r, COUNT] += count
        sums[r, LOG] += logs + offset
        sums[r, LOG_SQUARED] += _take(totals, r * SUMS + LOG_SQUARED) * _LOG_PER_BIT**2
        sums[r, LOG_SQUARED] += _LOG_OF_ZERO_BITS * (2 * logs + offset)
        for k in range(ROOT, SIGNED):
            sums[r, k] += _take(totals, r * SUMS + k)
        sums[r, SIGNED] += _take(totals, r * SUMS + SIGNED) / (FLOOR if count_signs else 1)


_WITHIN = np.repeat(np.array([1, 0], np.float32), SIMD_WIDTH)


@kernel(
    reads("uint8", 2),
    reads("int64", 2),
    reads("float32", 2),
    reads("int64", 1),
    reads("int64", 2),
    reads("float32", 2),
    reads("float32", 2),
    "boolean",
    writes("float64", 3),
    *[writes("float32", 1)] * 4,
    allocates=False,
)
def sum_responses(
    image: Pixels,
    boxes: Integers,
    halves: Floats,
    y_orders: Integers,
    starts: Integers,
    steering: Floats,
    centres: Floats,
    count_signs: bool,
    sums: Floats,
    patch: Floats,
    along_x: Floats,
    bases: Floats,
    totals: Floats,
) -> None:
    """Add one scale's sums, about centres[box, response], to sums[box, response].

    A box is (top, bottom, left, right). halves[order] holds taps 0 to radius. Bit k of
    y_orders[i] asks for the basis of x order i and y order k, which starts at
    (ORDERS * i + k) * BASIS_STEP. A response weighs the bases at starts[response] by
    steering[response], whose zeros come last. The last four arguments are a Scratch's.
    """
    radius, x_orders = halves.shape[1] - 1, 0
    for i in range(ORDERS):
        x_orders |= (y_orders[i] > 0) << i
    for box in range(len(boxes)):
        top, bottom, left, right = boxes[box, 0], boxes[box, 1], boxes[box, 2], boxes[box, 3]
        about = centres[box]
        for y in range(top, bottom, _PATCH_ROWS):
            for x in range(left, right, _PATCH_COLUMNS):
                rows, width = min(_PATCH_ROWS, bottom - y), min(_PATCH_COLUMNS, right - x)
                read_rows = rows + 2 * radius
                for row in range(read_rows):
                    pixels = image[_mirror(y - radius + row, len(image))]
                    _copy(pixels, x - radius, width + 2 * radius, patch[row * _PATCH_STEP :])
                for column in range(0, width, SIMD_WIDTH):
                    strip = patch[column:]
                    _derive(
                        strip, _PATCH_STEP, 1, halves, x_orders, along_x, _ALONG_X_STEP, read_rows
                    )
                    for i in range(ORDERS):
                        strip, out = along_x[i * _ALONG_X_STEP :], bases[ORDERS * i * BASIS_STEP :]
                        if y_orders[i]:
                            _derive(
                                strip,
                                SIMD_WIDTH,
                                SIMD_WIDTH,
                                halves,
                                y_orders[i],
                                out,
                                BASIS_STEP,
                                rows,
                            )
                    # Elements beyond the box hold finite leftovers, which count for nothing.
                    inside = load(_WITHIN, max(SIMD_WIDTH - (width - column), 0))
                    if count_signs:
                        _sum_responses(bases, starts, steering, about, True, rows, inside, totals)
                    else:
                        _sum_responses(bases, starts, steering, about, False, rows, inside, totals)
                _collect(totals, rows * width, count_signs, sums[box])
