"""Descriptors of texture, colour and a part's outline, and the sets of them on offer."""

from collections.abc import Sequence
from typing import TypeAlias, get_args

from beltgrade.features.descriptors.colour import ColourStatistics
from beltgrade.features.descriptors.curvature import Curvature
from beltgrade.features.descriptors.gabor import GaborLbp
from beltgrade.features.descriptors.glcm import Glcm
from beltgrade.features.descriptors.histograms import Grid
from beltgrade.features.descriptors.hog import Hog
from beltgrade.features.descriptors.lqp import Lqp
from beltgrade.features.descriptors.object_block import ObjectBlock
from beltgrade.features.descriptors.patterns import Pattern, PatternName
from beltgrade.features.descriptors.shape import PartShape
from beltgrade.features.descriptors.surface import PartSurface

__all__ = [
    "ColourStatistics",
    "Curvature",
    "DescriptorBlock",
    "GaborLbp",
    "Glcm",
    "Hog",
    "Lqp",
    "ObjectBlock",
    "PartShape",
    "PartSurface",
    "Pattern",
    "catalogue",
    "parts_blocks",
]

DescriptorBlock: TypeAlias = (
    Pattern
    | Glcm
    | Hog
    | GaborLbp
    | Lqp
    | ColourStatistics
    | PartShape
    | PartSurface
    | ObjectBlock
    | Curvature
)


def catalogue(
    colour: bool,
    parts: bool,
    grid: Grid = 1,
    levels: Sequence[int] = (0, 1, 2),
    merged: bool = True,
) -> list[DescriptorBlock]:
    """The thirteen descriptors on each level, then whatever suits colour images and parts."""
    blocks: list[DescriptorBlock] = []
    for level in levels:
        blocks += [
            Pattern(pattern=pattern, level=level, grid=grid, merged=merged)
            for pattern in get_args(PatternName)
        ]
        blocks += [
            kind(level=level, grid=grid, merged=merged) for kind in (Glcm, Hog, GaborLbp, Lqp)
        ]
    if colour:
        blocks.append(ColourStatistics(grid=grid))
    if parts:
        blocks += [block for block in parts_blocks(colour) if block not in blocks]
    return blocks


def parts_blocks(colour: bool) -> tuple[DescriptorBlock, ...]:
    """The blocks of the parts preset. The first is the one to trust when labels are few."""
    grey = (
        ObjectBlock(aspect="geometry"),
        ObjectBlock(aspect="form"),
        ObjectBlock(aspect="tone"),
        ObjectBlock(aspect="markings"),
    )
    return (*grey, ObjectBlock(aspect="tint")) if colour else grey
