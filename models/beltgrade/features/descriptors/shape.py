"""What a part's outline says of it. No value depends on where the part lies or how it is turned."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.features.block import Pass
from beltgrade.features.descriptors.contours import (
    area,
    evenly_spaced,
    following,
    inertia,
    perimeter,
    trace_contours,
    turns,
)
from beltgrade.features.descriptors.part_block import PartBlock, part_pass, quantiles
from beltgrade.features.parts.view import PartView

_DIRECTIONS = np.exp(-2j * np.pi * np.arange(64) / 64)
_CHORDS_PX = (2, 4, 8)
_ROUGHNESS_SHARES = (0.3, 0.6, 0.9)
_POINTS = 128
_LOBE_BANDS = (3, 4, 5, 6, 7, 9, 13, 21, 33)  # where each starts, in lobes per turn
_CORNER_STEPS = (4, 10)
_CORNER_SHARES = (0, 0.1, 0.5, 0.9, 1)

_LENGTHS = {
    "geometry": 8 + len(_CHORDS_PX) * len(_ROUGHNESS_SHARES),
    "form": 7 + len(_LOBE_BANDS) + len(_CORNER_STEPS) * len(_CORNER_SHARES),
}


class PartShape(PartBlock):
    """`geometry` is in pixels and changes least when a part tips over; `form` ignores size."""

    kind: Literal["part_shape"] = "part_shape"
    aspect: Literal["geometry", "form"]
    lengths = _LENGTHS

    @classmethod
    def plan(cls, blocks: Sequence[Self]) -> Pass:
        def measure(view: PartView) -> list[Floats]:
            outline = _Outline(view)
            return [
                outline.geometry() if b.aspect == "geometry" else outline.form() for b in blocks
            ]

        return part_pass(blocks, measure)


class _Outline:
    """Small values are offset before their logarithm, by about what pixel noise gives."""

    def __init__(self, view: PartView) -> None:
        self.view = view
        self.curves = trace_contours(view.cover)
        areas = np.array([area(curve) for curve in self.curves])
        self.outer, self.filled_area = self.curves[areas.argmax()], areas.max()
        self.holes = [(c, -size) for c, size in zip(self.curves, areas, strict=True) if size < -4]
        self.hole_area = sum(size for _, size in self.holes)
        self.centre, self.spread, self.stretch = inertia(self.outer)
        reaches = (_DIRECTIONS[:, None] * self.outer).real
        self.hull = self.outer[reaches.argmax(axis=1)]
        self.widths = (self.hull * _DIRECTIONS).real.reshape(2, -1).sum(axis=0)

    def geometry(self) -> Floats:
        sizes_px = [
            np.sqrt(max(self.filled_area - self.hole_area, 0)),
            np.sqrt(self.filled_area),
            self.widths.max(),
            self.widths.min(),
            perimeter(self.hull),
            np.sqrt(2 * self.spread),
            self.view.depth_px.max(),
        ]
        hole_share = self.hole_area / self.filled_area
        sizes = np.log(np.maximum(sizes_px, 0.5))
        return np.concatenate([sizes, [np.sqrt(hole_share)], self._roughness()])

    def form(self) -> Floats:
        long, short = np.sqrt(
            np.maximum(self.spread + np.array([1, -1]) * abs(self.stretch), 0.01) / 2
        )
        hull_area, hull_perimeter = max(area(self.hull), 0.01), perimeter(self.hull)
        shortfalls = [
            1 - self.filled_area / hull_area,
            perimeter(self.outer) / hull_perimeter - 1,
            abs(1 - self.filled_area / (4 * np.pi * long * short)),
        ]
        off_centre = sum(size * abs(curve.mean() - self.centre) for curve, size in self.holes)
        proportions = [
            np.log(long / short),
            np.log(hull_perimeter**2 / (4 * np.pi * hull_area)),
            *np.log(np.maximum(shortfalls, 0) + 0.004),
            np.log1p(len(self.holes)),
            off_centre / (max(self.hole_area, 1) * long),
        ]

        # Squeezed until its ellipse of inertia is the unit circle, an oval part has no lobes.
        level = (self.outer - self.centre) * np.exp(-0.5j * np.angle(self.stretch))
        rounded = evenly_spaced(level.real / long + 1j * level.imag / short, _POINTS) / 2
        powers = np.abs(np.fft.rfft(np.abs(rounded)) / _POINTS) ** 2
        lobes = np.log(np.sqrt(np.add.reduceat(powers, _LOBE_BANDS)) + 0.002)
        curvatures = [
            quantiles(turns(rounded, steps) * _POINTS / (2 * np.pi * steps), _CORNER_SHARES)
            for steps in _CORNER_STEPS
        ]
        return np.concatenate([proportions, lobes, *np.arcsinh(curvatures)])

    def _roughness(self) -> Floats:
        """How unevenly the edge bends: threads and chips at short chords, corners at long."""
        edges = [evenly_spaced(curve, max(4, round(perimeter(curve)))) for curve in self.curves]
        clear = [self.view.is_clear_of_cuts(edge.imag, edge.real) for edge in edges]
        values = []
        for chord in _CHORDS_PX:
            changes = []
            for edge, own in zip(edges, clear, strict=True):
                bends = turns(edge, chord)
                usable = own & following(own, 2 * chord) & following(own, -chord)
                changes.append(np.abs(bends - following(bends, chord))[usable])
            values.append(quantiles(np.concatenate(changes), _ROUGHNESS_SHARES))
        return np.asarray(np.log(np.concatenate(values) + 0.02))
