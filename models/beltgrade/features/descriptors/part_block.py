"""What the blocks that measure a whole part share."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.features.block import Block, Pass, Tiling
from beltgrade.features.parts.view import PartView
from beltgrade.features.pyramid import Pyramid


class PartBlock(Block):
    """Measures the part in a view. A part is not cut into tiles, so each tile repeats the whole."""

    lengths: ClassVar[Mapping[str, int]]  # of each aspect

    kind: str  # declared here only to come first: the order of fields is part of a fingerprint
    aspect: str

    @property
    def family(self) -> str:
        return self.aspect

    @property
    def name(self) -> str:
        return self.aspect

    @property
    def length(self) -> int:
        return self.lengths[self.aspect]


def part_pass(blocks: Sequence[Block], measure: Callable[[PartView], Sequence[Floats]]) -> Pass:
    """Make a `Pass` of a function that gives each block's vector. An empty mask gives zeros."""

    def run(frame: Pyramid, tiling: Tiling) -> list[Floats]:
        view = PartView.of(frame)
        vectors = measure(view) if view.inside.any() else [np.zeros(b.length) for b in blocks]
        rows = 1 + tiling.tiles if tiling.tiles > 1 else 1
        return [vector.astype(np.float32)[None].repeat(rows, axis=0) for vector in vectors]

    return run


def quantiles(values: Floats, shares: Sequence[float]) -> Floats:
    """The values at these shares of the sorted order, or zeros if there are none."""
    if not len(values):
        return np.zeros(len(shares))
    return np.asarray(np.sort(values)[[int(share * (len(values) - 1)) for share in shares]])
