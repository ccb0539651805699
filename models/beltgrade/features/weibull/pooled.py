"""Weibull features pooled over directions, for product that lies at random."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self, TypeVar

import numpy as np
from pydantic import Field

from beltgrade.arrays import Floats
from beltgrade.features.block import WHOLE, Block, Pass, Tiling
from beltgrade.features.pyramid import Pyramid
from beltgrade.features.weibull.bank import FilterBank, cut
from beltgrade.features.weibull.fit import SKEW, fit_sums
from beltgrade.features.weibull.kernels import MAX_RADIUS
from beltgrade.features.weibull.templates import ODD_TEMPLATES, Template, period_rad


class SteeredBlock(Block):
    """One template at one scale. The scale is in pixels of its pyramid level."""

    template: Template
    scale_px: Annotated[float, Field(ge=0.4, le=MAX_RADIUS / 4)]
    level: Annotated[int, Field(ge=0, le=5)] = 0
    directions: Annotated[int, Field(ge=1, le=360)]

    @property
    def name(self) -> str:
        return f"{self.template}:{self.scale_px:.3g}@{self.level}"

    @property
    @abstractmethod
    def measured_rad(self) -> Floats:
        """The angles at which the kernel steers the template."""


B = TypeVar("B", bound=SteeredBlock)


def banks_for(blocks: Sequence[B]) -> Iterator[tuple[int, list[int], FilterBank]]:
    """Group blocks that share basis images: (level, their indices, their bank)."""
    for level, scale_px in dict.fromkeys((block.level, block.scale_px) for block in blocks):
        members = [i for i, b in enumerate(blocks) if (b.level, b.scale_px) == (level, scale_px)]
        templates = [(blocks[i].template, blocks[i].measured_rad) for i in members]
        yield level, members, FilterBank(scale_px, templates)


class Weibull(SteeredBlock):
    """log beta, log lambda, log RMS, log kurtosis and skew of the responses in all directions.

    Over a whole turn the responses centre on zero, so mu is zero and the skew stands in for it.
    T1-T3 are odd and so have no skew. The kurtosis sees the rare, strong responses at corners,
    which a fit with lambda below 1 all but ignores.
    """

    kind: Literal["weibull"] = "weibull"
    directions: Annotated[int, Field(ge=1, le=360)] = 4

    @property
    def length(self) -> int:
        return SKEW if self.template in ODD_TEMPLATES else SKEW + 1

    @property
    def measured_rad(self) -> Floats:
        # Off the axes, where whole grey levels give spikes of exact zeros.
        return (np.arange(self.directions) + 0.25) * period_rad(self.template) / self.directions

    @classmethod
    def plan(cls, blocks: Sequence[Self]) -> Pass:
        banks = list(banks_for(blocks))
        pooling = np.zeros((len(blocks), sum(bank.responses for *_, bank in banks)))
        start = 0
        for _, members, bank in banks:
            for member, span in zip(members, bank.spans, strict=True):
                pooling[member, start:][span] = 1
            start += bank.responses
        lengths = [block.length for block in blocks]

        def describe(frame: Pyramid, tiling: Tiling) -> list[Floats]:
            measured = []
            for level, _, bank in banks:
                image = frame.grey(level)
                boxes = np.array([[0, image.shape[0], 0, image.shape[1]]])
                if tiling != WHOLE:
                    boxes = cut(boxes[0], tiling)
                measured.append(bank.sums(image, boxes, threads=frame.threads))
            sums = pooling @ np.concatenate(measured, axis=1)
            if tiling != WHOLE:
                sums = np.concatenate([sums.sum(axis=0, keepdims=True), sums])
            fits = fit_sums(sums).astype(np.float32)
            return [fits[:, i, :length] for i, length in enumerate(lengths)]

        return describe
