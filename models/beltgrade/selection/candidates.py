"""The blocks that a selection chooses from. A board imports this, to time them."""

from typing import NamedTuple, cast

from beltgrade.errors import BeltgradeError
from beltgrade.features.descriptors import catalogue
from beltgrade.features.descriptors.backbone import Backbone
from beltgrade.features.descriptors.histograms import Grid
from beltgrade.features.presets import preset, weibull_blocks
from beltgrade.features.spec import FeatureSpec


class Candidates(NamedTuple):
    spec: FeatureSpec
    preset: frozenset[int]  # the numbers of the preset's own blocks


def candidates(
    name: str, colour: bool, grid: int = 1, backbone: Backbone | None = None
) -> Candidates:
    """A preset's blocks with any backbone, then the other Weibull blocks and the descriptors."""
    if grid not in (1, 4, 8):
        raise BeltgradeError(f"a grid has 1, 4 or 8 cells a side, not {grid}")
    own = preset(name, colour).with_backbone(backbone)
    # On a coarser level, the cells of a grid would hold too few pixels for a histogram.
    levels = (0, 1, 2) if grid == 1 else (0,)
    descriptors = catalogue(colour, own.part is not None, cast(Grid, grid), levels)
    blocks = {block.name: block for block in own.blocks}
    for block in (*weibull_blocks(), *descriptors):
        blocks.setdefault(block.name, block)
    spec = FeatureSpec(blocks=tuple(blocks.values()), part=own.part)
    return Candidates(spec, frozenset(range(len(own.blocks))))
