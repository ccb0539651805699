"""A network with one hidden layer, run on many cells at once without BLAS or its threads."""

from typing import Self

import numpy as np
from pydantic import model_validator

from beltgrade.arrays import Floats, Integers
from beltgrade.compiled import kernel, reads, writes
from beltgrade.simd import SIMD_WIDTH, Register, helper, load, size_at_least, spread, store
from beltgrade.simd_shorts import load_as_floats, prefetch
from beltgrade.spots.stored import Stored, Weights

UNITS_AT_ONCE = 4
_MOST_UNITS = 1024
_CELLS_AT_ONCE = 2 * SIMD_WIDTH  # with 4 units, 8 sums: enough to hide latency, few enough for AVX2


class Network(Stored):
    """score = output[:-1] @ max(hidden[:, :-1] @ inputs + hidden[:, -1], 0) + output[-1]"""

    hidden: Weights  # (units, inputs + 1)
    output: Weights  # (units + 1,)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        # The kernel checks no bounds, and these arrays may come from a file.
        units = len(self.hidden)
        if self.hidden.ndim != 2 or self.output.shape != (units + 1,):
            raise ValueError("a spot network's layers do not fit each other")
        if units % UNITS_AT_ONCE or units > _MOST_UNITS:
            raise ValueError(f"a spot network cannot have {units} units")
        return self

    @property
    def inputs(self) -> int:
        return int(self.hidden.shape[1]) - 1

    def score(self, inputs: Integers) -> Floats:
        """Map int16 (inputs, cells) to the log odds (cells,) of a flaw."""
        count, cells = inputs.shape
        if count != self.inputs:
            raise ValueError(f"the network reads {self.inputs} inputs, not {count}")
        if cells < _CELLS_AT_ONCE:
            inputs = np.hstack([inputs, np.zeros((count, _CELLS_AT_ONCE - cells), np.int16)])
        scores = np.empty(inputs.shape[1], np.float32)
        block = np.empty((count + 1) * _CELLS_AT_ONCE, np.float32)
        block = block[-(block.ctypes.data // 4) % SIMD_WIDTH :]  # aligned loads are twice as quick
        _score(inputs.reshape(-1), self.hidden, self.output, block, scores)
        return scores[:cells]


@helper
def _twice_positive(x: Register) -> Register:
    return x + size_at_least(x, spread(0.0))


@helper
def _score_block(block: Floats, hidden: Floats, output: Floats, scores: Floats, at: int) -> None:
    count = hidden.shape[1] - 1
    first = second = spread(output[len(hidden)])
    for unit in range(0, len(hidden), UNITS_AT_ONCE):
        wa, wb, wc, wd = hidden[unit], hidden[unit + 1], hidden[unit + 2], hidden[unit + 3]
        a0 = a1 = spread(wa[count])
        b0 = b1 = spread(wb[count])
        c0 = c1 = spread(wc[count])
        d0 = d1 = spread(wd[count])
        for i in range(count):
            x0, x1 = load(block, i * _CELLS_AT_ONCE), load(block, i * _CELLS_AT_ONCE + SIMD_WIDTH)
            a, b, c, d = spread(wa[i]), spread(wb[i]), spread(wc[i]), spread(wd[i])
            a0, b0, c0, d0 = a0 + a * x0, b0 + b * x0, c0 + c * x0, d0 + d * x0
            a1, b1, c1, d1 = a1 + a * x1, b1 + b * x1, c1 + c * x1, d1 + d * x1
        for k, (low, high) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
            weight = spread(output[unit + k] * np.float32(0.5))
            first = first + weight * _twice_positive(low)
            second = second + weight * _twice_positive(high)
    store(scores, at, first)
    store(scores, at + SIMD_WIDTH, second)


@kernel(
    reads("int16", 1),
    reads("float32", 2),
    reads("float32", 1),
    *[writes("float32", 1)] * 2,
    allocates=False,
)
def _score(inputs: Integers, hidden: Floats, output: Floats, block: Floats, scores: Floats) -> None:
    cells = len(scores)
    for start in range(0, cells, _CELLS_AT_ONCE):
        at = min(start, cells - _CELLS_AT_ONCE)  # the last block overlaps the one before
        for i in range(hidden.shape[1] - 1):
            # The processor cannot follow so many streams by itself.
            prefetch(inputs, i * cells + at + 2 * _CELLS_AT_ONCE)
            store(block, i * _CELLS_AT_ONCE, load_as_floats(inputs, i * cells + at))
            store(
                block,
                i * _CELLS_AT_ONCE + SIMD_WIDTH,
                load_as_floats(inputs, i * cells + at + SIMD_WIDTH),
            )
        _score_block(block, hidden, output, scores, at)
