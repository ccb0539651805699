"""A small network, run on many cells at once without BLAS or its threads."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from beltgrade.arrays import Floats, Integers
from beltgrade.compiled import kernel, reads, writes
from beltgrade.simd import SIMD_WIDTH, Register, helper, load, size_at_least, spread, store
from beltgrade.simd_shorts import load_as_floats, prefetch
from beltgrade.spots.stored import Stored, Weights

UNITS_AT_ONCE = 4
_MOST_UNITS = 1024
_CELLS_AT_ONCE = 2 * SIMD_WIDTH  # with 4 units, 8 sums: enough to hide latency, few enough for AVX2
_NO_LAYER = np.empty((0, 0), np.float32)


class Network(Stored):
    """A layer maps x to max(layer[:, :-1] @ x + layer[:, -1], 0).

    From the last layer's result, the score is output[:-1] @ x + output[-1].
    """

    layers: Annotated[tuple[Weights, ...], Field(min_length=1, max_length=2)]  # (units, inputs + 1)
    output: Weights  # (units + 1,)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        # The kernel checks no bounds, and these arrays may come from a file.
        for layer, row in zip(self.layers, (*self.layers[1:], self.output[None]), strict=True):
            if layer.ndim != 2 or row.shape[1:] != (len(layer) + 1,):
                raise ValueError("a spot network's layers do not fit each other")
            if len(layer) % UNITS_AT_ONCE or len(layer) > _MOST_UNITS:
                raise ValueError(f"a spot network cannot have {len(layer)} units")
        return self

    @property
    def inputs(self) -> int:
        return int(self.layers[0].shape[1]) - 1

    def score(self, inputs: Integers) -> Floats:
        """Map int16 (inputs, cells) to the log odds (cells,) of a flaw."""
        count, cells = inputs.shape
        if count != self.inputs:
            raise ValueError(f"the network reads {self.inputs} inputs, not {count}")
        if cells < _CELLS_AT_ONCE:
            inputs = np.hstack([inputs, np.zeros((count, _CELLS_AT_ONCE - cells), np.int16)])
        scores = np.empty(inputs.shape[1], np.float32)
        first, second = (*self.layers, _NO_LAYER)[:2]
        _score(inputs.reshape(-1), first, second, self.output, scores)
        return scores[:cells]


@helper
def _positive(x: Register) -> Register:
    return (x + size_at_least(x, spread(0.0))) * spread(0.5)


@helper
def _apply(layer: Floats, block: Floats, out: Floats) -> None:
    """Both `block` and `out` hold _CELLS_AT_ONCE values of one input, then those of the next."""
    count = layer.shape[1] - 1
    for unit in range(0, len(layer), UNITS_AT_ONCE):
        wa, wb, wc, wd = layer[unit], layer[unit + 1], layer[unit + 2], layer[unit + 3]
        a0 = a1 = spread(wa[count])
        b0 = b1 = spread(wb[count])
        c0 = c1 = spread(wc[count])
        d0 = d1 = spread(wd[count])
        for i in range(count):
            x0, x1 = load(block, i * _CELLS_AT_ONCE), load(block, i * _CELLS_AT_ONCE + SIMD_WIDTH)
            a, b, c, d = spread(wa[i]), spread(wb[i]), spread(wc[i]), spread(wd[i])
            a0, b0, c0, d0 = a0 + a * x0, b0 + b * x0, c0 + c * x0, d0 + d * x0
            a1, b1, c1, d1 = a1 + a * x1, b1 + b * x1, c1 + c * x1, d1 + d * x1
        for k, total in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
            store(out, unit * _CELLS_AT_ONCE + k * SIMD_WIDTH, _positive(total))


@kernel(reads("int16", 1), *[reads("float32", 2)] * 2, reads("float32", 1), writes("float32", 1))
def _score(inputs: Integers, first: Floats, second: Floats, output: Floats, scores: Floats) -> None:
    cells, count, units = len(scores), first.shape[1] - 1, len(output) - 1
    memory = np.empty((count + len(first) + len(second) + 1) * _CELLS_AT_ONCE, np.float32)
    # Aligned loads are twice as quick.
    block = memory[-(np.int64(memory.ctypes.data) // 4) % SIMD_WIDTH :]
    hidden = block[count * _CELLS_AT_ONCE :]
    last = hidden[len(first) * _CELLS_AT_ONCE :] if len(second) else hidden
    for start in range(0, cells, _CELLS_AT_ONCE):
        at = min(start, cells - _CELLS_AT_ONCE)  # the last block overlaps the one before
        for i in range(count):
            # The processor cannot follow so many streams by itself.
            prefetch(inputs, i * cells + at + 2 * _CELLS_AT_ONCE)
            for half in (0, SIMD_WIDTH):
                values = load_as_floats(inputs, i * cells + at + half)
                store(block, i * _CELLS_AT_ONCE + half, values)
        _apply(first, block, hidden)
        _apply(second, hidden, last)
        for half in (0, SIMD_WIDTH):
            total = spread(output[units])
            for unit in range(units):
                total = total + spread(output[unit]) * load(last, unit * _CELLS_AT_ONCE + half)
            store(scores, at + half, total)
