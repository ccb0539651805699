"""The grain paper's features: mu, beta and lambda for each direction and each sub-image."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.features.block import WHOLE, Pass, Tiling
from beltgrade.features.pyramid import Pyramid
from beltgrade.features.weibull.bank import FilterBank, cut
from beltgrade.features.weibull.fit import (
    IMBALANCE,
    LIKELIHOOD,
    LOG_BETA,
    LOG_LAMBDA,
    MEDIAN_STEP,
    fit_sums,
)
from beltgrade.features.weibull.pooled import SteeredBlock, banks_for
from beltgrade.features.weibull.templates import ODD_TEMPLATES, Template, period_rad

# The parameters are smooth in the angle, so this many are measured and the rest interpolated.
# An odd count fixes a Fourier series exactly.
_MEASURED: dict[Template, int] = {"T1": 7, "T2": 7, "T3": 7, "T4": 7, "T5": 9, "T6": 11}
_UNDERSAMPLED = 17
# Strongly directional images, such as one part on a plain belt, are measured again at more angles.
_SMOOTH, _CLOSER = 0.02, 29
# Below this excess of responses on one side, moving mu gains under 0.003 a pixel in likelihood.
_BALANCED = 0.08
_MEDIAN_STEPS = 3


class DirectionalWeibull(SteeredBlock):
    """Values are ordered (image, direction, [mu, beta, lambda]), whole image first.

    Directions are evenly spaced from 0 up to pi. mu starts at zero and steps towards the median for
    as long as the likelihood rises: its true maximum has a cusp at every sample, and is unstable.
    """

    kind: Literal["weibull-directions"] = "weibull-directions"
    directions: Annotated[int, Field(ge=1, le=360)] = 60
    grid: Annotated[int, Field(ge=1, le=8)] = 2  # sub-images along each side; 1 for none

    @property
    def name(self) -> str:
        return f"{super().name}x{self.directions}"

    @property
    def images(self) -> int:
        return 1 if self.grid == 1 else 1 + self.grid**2

    @property
    def length(self) -> int:
        return self.images * self.directions * 3

    @property
    def angles_rad(self) -> Floats:
        return np.arange(self.directions) * np.pi / self.directions

    @property
    def measured_rad(self) -> Floats:
        # Sampled this coarsely, a fourth derivative changes quickly with the angle.
        undersampled = self.template == "T5" and self.scale_px < 1
        return self.spaced_rad(_UNDERSAMPLED if undersampled else _MEASURED[self.template])

    def spaced_rad(self, count: int) -> Floats:
        """`count` angles to interpolate between, or the directions if those are fewer."""
        if self.directions <= count:
            return self.angles_rad
        return (np.arange(count) + 0.25) * period_rad(self.template) / count

    @classmethod
    def plan(cls, blocks: Sequence[Self]) -> Pass:
        groups = []
        for grid in {block.grid for block in blocks}:
            indices = [i for i, block in enumerate(blocks) if block.grid == grid]
            for level, members, bank in banks_for([blocks[i] for i in indices]):
                groups.append((grid, level, [indices[member] for member in members], bank))

        def describe(frame: Pyramid, tiling: Tiling) -> list[Floats]:
            values: list[list[Floats]] = [[] for _ in blocks]
            for grid, level, members, bank in groups:
                image = frame.grey(level)
                whole = np.array([0, image.shape[0], 0, image.shape[1]])
                for area in [whole] if tiling == WHOLE else [whole, *cut(whole, tiling)]:
                    fits = _fit(bank, image, area, grid, frame.threads)
                    for member, span in zip(members, bank.spans, strict=True):
                        block, fit = blocks[member], fits[..., span]
                        if fit.shape[2] < block.directions and _is_rough(fit):
                            fit = _fit(_closer_look(block), image, area, grid, frame.threads)
                        spread = _spreader(block, fit.shape[2]) @ fit[..., None]
                        spread[:, 1:] = np.exp(spread[:, 1:])
                        values[member].append(spread.swapaxes(1, 2).ravel())
            return [np.array(rows, np.float32) for rows in values]

        return describe


def _is_rough(fit: Floats) -> bool:
    """Whether beta or lambda still ripples at the highest frequency that these angles can show."""
    count = fit.shape[2]
    ripple = fit[:, 1:] @ np.exp(2j * np.pi * (count // 2) / count * np.arange(count))
    return bool(np.abs(ripple).mean() * 2 / count > _SMOOTH)


@cache
def _closer_look(block: DirectionalWeibull) -> FilterBank:
    return FilterBank(block.scale_px, [(block.template, block.spaced_rad(_CLOSER))])


def _fit(bank: FilterBank, image: Pixels, area: Integers, grid: int, threads: int) -> Floats:
    """(images, [mu, log beta, log lambda], responses) for an area and its sub-images."""
    boxes = cut(area, Tiling(grid, grid))
    sums = bank.sums(image, boxes, np.zeros((len(boxes), bank.responses)), threads)
    if grid > 1:  # about a shared centre, sums add up
        boxes = np.vstack([area, boxes])
        sums = np.concatenate([sums.sum(axis=0, keepdims=True), sums])
    fits = fit_sums(sums)
    centres = np.zeros(fits.shape[:2])
    template_of = np.repeat(range(len(bank.spans)), [span.stop - span.start for span in bank.spans])
    same_template = template_of[:, None] == template_of
    template_mean = same_template / same_template.sum(axis=0)

    # A template's angles move together or not at all, which keeps mu smooth in the angle.
    moving = np.ones(centres.shape, bool)
    for _ in range(_MEDIAN_STEPS):
        moving &= fits[..., IMBALANCE] ** 2 @ template_mean > _BALANCED**2
        again = moving.any(axis=1)
        if not again.any():
            break
        moved, refits = centres + fits[..., MEDIAN_STEP], fits.copy()
        refits[again] = fit_sums(bank.sums(image, boxes[again], moved[again], threads))
        moving &= (refits - fits)[..., LIKELIHOOD] @ template_mean > 0
        centres[moving], fits[moving] = moved[moving], refits[moving]
    # A last step this small leaves beta and lambda as they are, so it needs no pass.
    balanced = fits[..., IMBALANCE] ** 2 @ template_mean <= _BALANCED**2
    centres += balanced * fits[..., MEDIAN_STEP] / 2
    return np.stack([centres, fits[..., LOG_BETA], fits[..., LOG_LAMBDA]], axis=1)


@cache
def _spreader(block: DirectionalWeibull, count: int) -> Floats:
    """Matrices (3, directions, count) that interpolate mu, log beta and log lambda."""
    if count == block.directions:
        return np.tile(np.eye(count), (3, 1, 1))
    gaps = (
        (block.angles_rad[:, None] - block.spaced_rad(count)) * np.pi / period_rad(block.template)
    )
    periodic = np.cos(gaps[..., None] * np.arange(1 - count, count, 2)).mean(axis=2)
    if block.template not in ODD_TEMPLATES:
        return np.array([periodic] * 3)
    # mu changes sign after half a turn, so it has only odd harmonics; the highest is shared.
    harmonics = np.arange(1, count + 1, 2)
    alternating = np.cos(gaps[..., None] * harmonics) @ np.where(harmonics == count, 1, 2) / count
    return np.array([alternating, periodic, periodic])
