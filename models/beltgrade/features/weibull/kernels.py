"""The pass over the pixels: filter, steer and sum, one patch at a time, while it is in cache.

For a fixed location the Weibull likelihood depends only on the means of |x|^p, so no response
image is ever stored or searched. Every inner loop vectorises; none calls exp or log.
Helpers take literal arguments such as `orders`, which inlining turns into branch-free loops.
"""

import math
import threading

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import VECTOR_SUMS, inline, kernel, reads, writes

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
_BATCH_PX = 2048  # the basis images of this many pixels stay in cache while they are steered
_LINE = 16  # floats in a cache line

_FLOOR_BITS = np.float32(FLOOR).view(np.int32)
# A float's bits, read as an integer, are a piecewise linear log2 that reads 0.057 low on average.
_LOG_PER_BIT = math.log(2) / 2**23
_LOG_OF_ZERO_BITS = 1.5 * math.log(2) - 1
_ONE_BITS = 127 << 23


class Scratch(threading.local):
    """The kernel's working rows, one set for each thread."""

    def __init__(self) -> None:
        self.arrays = (
            _aligned_rows(1, _PATCH_COLUMNS + 2 * MAX_RADIUS)[0],
            _aligned_rows(ORDERS, (_PATCH_ROWS + 2 * MAX_RADIUS) * _PATCH_COLUMNS),
            _aligned_rows(ORDERS * ORDERS, _BATCH_PX),
        )


def _aligned_rows(count: int, length: int) -> Floats:
    """Zeroed rows that start on cache lines and have a spare line for overruns."""
    stride = ((length // _LINE + 2) | 1) * _LINE  # odd, so that rows fall in different cache sets
    flat = np.zeros(count * stride + _LINE, np.float32)
    skip = -(flat.ctypes.data // 4) % _LINE
    return flat[skip : skip + count * stride].reshape(count, stride)


@inline
def _mirror(index: int, size: int) -> int:
    if 0 <= index < size:
        return index
    index %= 2 * size
    return index if index < size else 2 * size - 1 - index


@inline
def _load(pixels: Pixels, start: int, count: int, out: Floats) -> None:
    """Copy pixels[start : start + count], mirrored where that runs past either end."""
    before, after = max(-start, 0), max(start + count - len(pixels), 0)
    source, target = pixels[start + before :], out[before:]
    for i in range(count - before - after):
        target[i] = source[i]
    for i in range(before):
        out[i] = pixels[_mirror(start + i, len(pixels))]
    for i in range(count - after, count):
        out[i] = pixels[_mirror(start + i, len(pixels))]


@inline
def _taps(half: Floats, tap: int) -> tuple[float, ...]:
    return half[0], half[tap], half[tap + 1], half[tap + 2], half[tap + 3]


@inline
def _weigh(taps: tuple[float, ...], pairs: tuple[float, ...]) -> float:
    return taps[1] * pairs[0] + taps[2] * pairs[1] + taps[3] * pairs[2] + taps[4] * pairs[3]


@inline
def _sweep(
    source: Floats,
    centre: int,
    step: int,
    halves: Floats,
    tap: int,
    orders: int,
    out: Floats,
    start: int,
    count: int,
) -> None:
    """Apply four pairs of taps for several orders at once, so that they share their loads."""
    k0, k1, k2 = _taps(halves[0], tap), _taps(halves[1], tap), _taps(halves[2], tap)
    k3, k4 = _taps(halves[3], tap), _taps(halves[4], tap)
    back, ahead = centre - tap * step, centre + tap * step
    b0, b1 = source[back:], source[back - step :]
    b2, b3 = source[back - 2 * step :], source[back - 3 * step :]
    a0, a1 = source[ahead:], source[ahead + step :]
    a2, a3 = source[ahead + 2 * step :], source[ahead + 3 * step :]
    o0, o1, o2 = out[0, start:], out[1, start:], out[2, start:]
    o3, o4 = out[3, start:], out[4, start:]
    middle, first = source[centre:], tap == 1
    for i in range(count):
        even = b0[i] + a0[i], b1[i] + a1[i], b2[i] + a2[i], b3[i] + a3[i]
        odd = b0[i] - a0[i], b1[i] - a1[i], b2[i] - a2[i], b3[i] - a3[i]
        own = middle[i]
        o0[i] = _weigh(k0, even) + (k0[0] * own if first else o0[i])
        o1[i] = _weigh(k1, odd) if first else _weigh(k1, odd) + o1[i]
        if orders > 2:
            o2[i] = _weigh(k2, even) + (k2[0] * own if first else o2[i])
        if orders > 3:
            o3[i] = _weigh(k3, odd) if first else _weigh(k3, odd) + o3[i]
            o4[i] = _weigh(k4, even) + (k4[0] * own if first else o4[i])


@inline
def _derive(
    source: Floats,
    centre: int,
    step: int,
    halves: Floats,
    orders: int,
    out: Floats,
    start: int,
    count: int,
) -> None:
    """Write at least `orders` derivatives of source[centre:], taps `step` apart, to out's rows."""
    count = (count + _LINE - 1) // _LINE * _LINE  # overrun rather than finish in a scalar loop
    if orders <= 2:
        _sweep(source, centre, step, halves, 1, 2, out, start, count)
    elif orders == 3:
        _sweep(source, centre, step, halves, 1, 3, out, start, count)
    else:
        _sweep(source, centre, step, halves, 1, 5, out, start, count)
    for tap in range(1 + TAP_PAIRS, halves.shape[1], TAP_PAIRS):
        if orders <= 3:
            _sweep(source, centre, step, halves, max(tap, 2), 3, out, start, count)
        else:
            _sweep(source, centre, step, halves, max(tap, 2), 5, out, start, count)


@inline
def _sum_response(
    bases: Floats,
    rows: Integers,
    weights: Floats,
    terms: int,
    centre: float,
    count_signs: bool,
    count: int,
    sums: Floats,
) -> None:
    b0, b1, b2, b3 = bases[rows[0]], bases[rows[1]], bases[rows[2]], bases[rows[3]]
    b4, b5, b6, b7 = bases[rows[4]], bases[rows[5]], bases[rows[6]], bases[rows[7]]
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    w4, w5, w6, w7 = weights[4], weights[5], weights[6], weights[7]
    log = log_squared = root = total = square = fourth = signed = np.float32(0)
    for i in range(count):
        x = w0 * b0[i] - centre + w1 * b1[i] + w2 * b2[i]
        if terms > 3:
            x += w3 * b3[i] + w4 * b4[i] + w5 * b5[i]
        if terms > 6:
            x += w6 * b6[i] + w7 * b7[i]
        # Non-negative floats order as their bits do, and an integer maximum needs no NaN rule.
        size_bits = np.int32(np.float32(x).view(np.int32) & 0x7FFFFFFF)
        bits = max(size_bits, _FLOOR_BITS)
        a = np.int32(bits).view(np.float32)
        log_bits = np.float32(np.int32(bits - _ONE_BITS))
        log += log_bits
        log_squared += log_bits * log_bits
        root += np.sqrt(a)
        total += a
        square += a * a
        fourth += (a * a) * (a * a)
        if count_signs:
            signed += np.copysign(np.int32(min(size_bits, _FLOOR_BITS)).view(np.float32), x)
        else:
            signed += x * a
    sums[COUNT] += count
    logs = log * _LOG_PER_BIT
    sums[LOG] += logs + count * _LOG_OF_ZERO_BITS
    sums[LOG_SQUARED] += log_squared * _LOG_PER_BIT**2
    sums[LOG_SQUARED] += _LOG_OF_ZERO_BITS * (2 * logs + count * _LOG_OF_ZERO_BITS)
    sums[ROOT] += root
    sums[ABS] += total
    sums[SQUARE] += square
    sums[FOURTH] += fourth
    sums[SIGNED] += signed / FLOOR if count_signs else signed


@inline
def _sum_responses(
    bases: Floats,
    rows: Integers,
    steering: Floats,
    centres: Floats,
    count_signs: bool,
    count: int,
    sums: Floats,
) -> None:
    for r in range(len(steering)):
        terms, weights = rows[r], steering[r]
        if weights[3] == 0:
            _sum_response(bases, terms, weights, 3, centres[r], count_signs, count, sums[r])
        elif weights[6] == 0:
            _sum_response(bases, terms, weights, 6, centres[r], count_signs, count, sums[r])
        else:
            _sum_response(bases, terms, weights, 8, centres[r], count_signs, count, sums[r])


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
    writes("float32", 1),
    writes("float32", 2),
    writes("float32", 2),
    fastmath=VECTOR_SUMS,
    allocates=False,
)
def sum_responses(
    image: Pixels,
    boxes: Integers,
    halves: Floats,
    y_orders: Integers,
    rows: Integers,
    steering: Floats,
    centres: Floats,
    count_signs: bool,
    sums: Floats,
    line: Floats,
    along_x: Floats,
    bases: Floats,
) -> None:
    """Add one scale's sums, about centres[box, response], to sums[box, response].

    A box is (top, bottom, left, right). halves[order] holds taps 0 to radius. y_orders[i] is how
    many y orders are needed of x order i; that basis is row ORDERS * i + y order. A response
    weighs the bases in rows[response] by steering[response], whose zeros come last.
    The last three arguments are a Scratch.
    """
    radius = halves.shape[1] - 1
    x_orders = len(y_orders)
    for box in range(len(boxes)):
        top, bottom, left, right = boxes[box, 0], boxes[box, 1], boxes[box, 2], boxes[box, 3]
        for y in range(top, bottom, _PATCH_ROWS):
            for x in range(left, right, _PATCH_COLUMNS):
                height, width = min(_PATCH_ROWS, bottom - y), min(_PATCH_COLUMNS, right - x)
                for row in range(height + 2 * radius):
                    pixels = image[_mirror(y - radius + row, len(image))]
                    _load(pixels, x - radius, width + 2 * radius, line)
                    _derive(line, radius, 1, halves, x_orders, along_x, row * width, width)
                # The patch's rows now lie end to end, so a batch need not be whole rows.
                for done in range(0, height * width, _BATCH_PX):
                    count, first = min(_BATCH_PX, height * width - done), radius * width + done
                    for i in range(x_orders):
                        out = bases[ORDERS * i :]
                        _derive(along_x[i], first, width, halves, y_orders[i], out, 0, count)
                    if count_signs:
                        _sum_responses(bases, rows, steering, centres[box], True, count, sums[box])
                    else:
                        _sum_responses(bases, rows, steering, centres[box], False, count, sums[box])
