"""The least time in which this processor could do the arithmetic of the grade and the spots.

It counts whole-register instructions for the pixels that are measured, leaving out loads, stores,
margins, the pyramid, colour, the fit and the classifier, and of the spots all but the cells' sums,
their pooling and the two networks. It divides by rates measured in registers alone.
"""

from typing import NamedTuple
from unittest import mock

import numpy as np

from beltgrade.compiled import kernel, writes
from beltgrade.features.weibull import bank
from beltgrade.simd import SIMD_WIDTH, helper, load, root, store
from beltgrade.simd_shorts import SHORTS
from beltgrade.spots.detector import SpotDetector, rank_suspects

_TURNS = 100_000
# Size and floor (2), logarithm (2), square (1), root (1) and seven sums; two more to count signs.
_FOR_EACH_RESPONSE, _TO_COUNT_SIGNS = 13, 2
# For a register of pixels in `_sum_shapes`, and of four rows in `_sum_tones`.
_FOR_SHAPES, _FOR_TONES = 37, 137


class Work(NamedTuple):
    instructions: int
    roots: int


@helper
def _three(values, at):
    return load(values, at), load(values, at + SIMD_WIDTH), load(values, at + 2 * SIMD_WIDTH)


@helper
def _multiply_add(sums, k):
    return sums[0] * k + k, sums[1] * k + k, sums[2] * k + k


@helper
def _add(sums, k):
    return sums[0] + k, sums[1] + k, sums[2] + k


@helper
def _roots(sums):
    return root(sums[0]), root(sums[1]), root(sums[2])


@kernel(writes("float32", 1), "boolean", allocates=False)
def _spin(values, takes_roots):
    """Independent chains, enough to fill every pipe: 18 instructions a turn, or 9 roots."""
    k, step = load(values, 0), 3 * SIMD_WIDTH
    a, b, c = _three(values, step), _three(values, 2 * step), _three(values, 3 * step)
    d, e, f = _three(values, 4 * step), _three(values, 5 * step), _three(values, 6 * step)
    for _ in range(_TURNS):
        if takes_roots:
            a, b, c = _roots(a), _roots(b), _roots(c)
        else:
            a, b, c = _multiply_add(a, k), _multiply_add(b, k), _multiply_add(c, k)
            d, e, f = _add(d, k), _add(e, k), _add(f, k)
    for i, chain in enumerate(a + b + c + d + e + f):
        store(values, step + i * SIMD_WIDTH, chain)


def work_of(job) -> Work:
    """Run `job`, and count what the kernel was asked to do."""
    with mock.patch.object(bank, "sum_responses", wraps=bank.sum_responses) as spy:
        job()
    instructions = roots = 0
    for _, boxes, halves, y_orders, _, steering, _, signs, *_ in (c.args for c in spy.mock_calls):
        radius = halves.shape[1] - 1
        each = np.count_nonzero(steering)
        each += len(steering) * (_FOR_EACH_RESPONSE + signs * _TO_COUNT_SIGNS)
        for orders in (sum(1 << i for i, wanted in enumerate(y_orders) if wanted), *y_orders):
            even, odd = int(orders & 0b10101).bit_count(), int(orders & 0b01010).bit_count()
            # Sums or differences of mirrored pairs, then one product for each pair and order.
            each += radius * (bool(even) + bool(odd)) + even * (radius + 1) + odd * radius
        registers = np.sum((boxes[:, 1] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 2])) // SIMD_WIDTH
        instructions, roots = instructions + registers * each, roots + registers * len(steering)
    return Work(instructions, roots)


def spot_work(detector: SpotDetector, shape: tuple[int, ...]) -> Work:
    """For a frame of good product. The judge's second layer counts as the dense one it is."""
    pixels = shape[0] * shape[1] >> 2 * detector.cells.level
    cells = pixels // 64
    shorts = _FOR_SHAPES * (pixels + pixels // 4 + pixels // 16 + cells) + _FOR_TONES * pixels // 16
    shorts += 8 * cells * detector.screen.inputs // 3  # two sums of nine take eight additions
    suspects = len(rank_suspects(np.zeros((cells, 1), np.float32)))
    floats = sum(
        count * sum(layer.size for layer in (*network.layers, network.output))
        for count, network in ((cells, detector.screen), (suspects, detector.judge))
    )
    return Work(shorts // SHORTS + floats // SIMD_WIDTH, 0)


def peak_contenders() -> dict:
    """For `race`, whose times `limit_ms` reads."""
    values = np.full(21 * SIMD_WIDTH, 0.5, np.float32)
    return {"instructions": lambda: _spin(values, False), "roots": lambda: _spin(values, True)}


def limit_ms(work: Work, ms: dict[str, float]) -> float:
    """Roots have a unit of their own, so whichever takes longer sets the limit."""
    turns = work.instructions / 18 * ms["instructions"], work.roots / 9 * ms["roots"]
    return max(turns) / _TURNS
