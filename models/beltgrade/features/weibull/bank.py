"""The templates of one scale, arranged for the kernel."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.features.block import Tiling
from beltgrade.features.weibull.kernels import (
    BASIS_STEP,
    MAX_TERMS,
    ORDERS,
    SUMS,
    TAP_PAIRS,
    Scratch,
    sum_responses,
)
from beltgrade.features.weibull.templates import (
    BASES,
    Template,
    derivative_kernels,
    steering_weights,
)

_scratch = Scratch()


class FilterBank:
    """Measures each template at its own angles. spans[i] is the i-th template's responses."""

    def __init__(self, scale_px: float, templates: Sequence[tuple[Template, Floats]]) -> None:
        steered = [steering_weights(name, scale_px, angles_rad) for name, angles_rad in templates]
        ends = np.cumsum([0, *map(len, steered)])
        self.spans = list(map(slice, ends, ends[1:]))
        self.responses = int(ends[-1])

        weights = np.concatenate(steered)
        weights[np.abs(weights) < 1e-9] = 0
        terms = np.argsort(weights == 0, axis=1, kind="stable")[:, :MAX_TERMS]
        steering = np.take_along_axis(weights, terms, axis=1)
        terms = np.where(steering == 0, terms[:, :1], terms)  # spare terms reread a cached row
        x_order, y_order = np.array(BASES).T
        y_orders = np.zeros(ORDERS, np.int64)
        np.bitwise_or.at(y_orders, x_order[terms], 1 << y_order[terms])

        taps = derivative_kernels(scale_px)
        radius = taps.shape[1] // 2
        halves = np.pad(taps[:, radius:], ((0, 0), (0, -radius % TAP_PAIRS)))
        self._arrays = (
            np.ascontiguousarray(halves, np.float32),
            y_orders,
            np.ascontiguousarray((ORDERS * x_order + y_order)[terms] * BASIS_STEP, np.int64),
            np.ascontiguousarray(steering, np.float32),
        )

    def sums(
        self, image: Pixels, boxes: Integers, centres: Floats | None = None, threads: int = 1
    ) -> Floats:
        """Sums (boxes, responses, SUMS) over boxes (top, bottom, left, right).

        With `centres` (boxes, responses) they are taken about those, and signs are counted.
        """
        shape = (len(boxes), self.responses)
        about = np.zeros(shape, np.float32) if centres is None else centres.astype(np.float32)

        def measure(bands: Integers) -> Floats:
            sums, scratch = np.zeros((*shape, SUMS)), _scratch.arrays(self.responses)
            sum_responses(image, bands, *self._arrays, about, centres is not None, sums, *scratch)
            return sums

        if threads == 1:
            return measure(boxes)
        top, bottom = boxes[:, 0], boxes[:, 1]
        cuts = [top + (bottom - top) * k // threads for k in range(threads + 1)]
        bands = [np.column_stack([cuts[k], cuts[k + 1], boxes[:, 2:]]) for k in range(threads)]
        others = _workers(threads - 1).map(measure, bands[1:])
        return sum(others, measure(bands[0]))


def cut(box: Integers, tiling: Tiling) -> Integers:
    """Cut a box (top, bottom, left, right) into tiles, in row-major order."""
    top, bottom, left, right = box
    ys = top + np.arange(tiling.rows + 1) * (bottom - top) // tiling.rows
    xs = left + np.arange(tiling.columns + 1) * (right - left) // tiling.columns
    return np.array([(*rows, *columns) for rows in pairwise(ys) for columns in pairwise(xs)])


@cache
def _workers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "weibull")
