"""A feature spec: the data that fixes what every value of a vector means."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from beltgrade.arrays import Integers
from beltgrade.features.descriptors import ColourStatistics, DescriptorBlock
from beltgrade.features.descriptors.backbone import Backbone
from beltgrade.features.descriptors.histograms import Descriptor
from beltgrade.features.descriptors.part_block import PartBlock
from beltgrade.features.objects import ObjectFinder
from beltgrade.features.parts import PartFinder
from beltgrade.features.weibull import DirectionalWeibull, Weibull

MAX_BLOCKS = 256
MAX_LENGTH = 1_000_000

AnyBlock = Annotated[
    Weibull | DirectionalWeibull | DescriptorBlock | Backbone, Field(discriminator="kind")
]


class FeatureSpec(BaseModel):
    """Blocks of features, computed on the whole frame or, with `part`, on each object in it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    blocks: Annotated[tuple[AnyBlock, ...], Field(min_length=1, max_length=MAX_BLOCKS)]
    part: PartFinder | ObjectFinder | None = None

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.length > MAX_LENGTH:
            raise ValueError(f"{self.length:,} features are more than the limit of {MAX_LENGTH:,}")
        if sum(isinstance(block, Backbone) for block in self.blocks) > 1:
            raise ValueError("a spec has one backbone at most")
        return self

    @cached_property
    def fingerprint(self) -> str:
        """Equal only where vectors can be mixed. Vectors and models carry it."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    @property
    def length(self) -> int:
        return sum(block.length for block in self.blocks)

    @property
    def spans(self) -> list[slice]:
        """Where each block lies in the vector."""
        ends = accumulate((block.length for block in self.blocks), initial=0)
        return [slice(*span) for span in pairwise(ends)]

    @property
    def column_names(self) -> list[str]:
        return [f"{block.name}[{i}]" for block in self.blocks for i in range(block.length)]

    @property
    def steady_columns(self) -> Integers:
        """Those that move little, and alike for all product, when the picture does.

        That is all but the angles, and a backbone's only if there are no others.
        """
        skipped = self.backbone if len(self.blocks) > 1 else None
        return np.flatnonzero(
            [b is not skipped and i not in b.angles for b in self.blocks for i in range(b.length)]
        )

    @property
    def backbone(self) -> Backbone | None:
        return next((block for block in self.blocks if isinstance(block, Backbone)), None)

    def with_backbone(self, backbone: Backbone | None) -> "FeatureSpec":
        """With this one as its last block, or with none. It reads colour if the others do."""
        blocks = [block for block in self.blocks if not isinstance(block, Backbone)]
        colour = any(block.needs_colour for block in blocks)
        added = [backbone.model_copy(update={"colour": colour})] if backbone else []
        return FeatureSpec(blocks=(*blocks, *added), part=self.part)

    @property
    def needs_colour(self) -> bool:
        return any(block.needs_colour for block in self.blocks)

    @property
    def learns_finder(self) -> bool:
        """Whether training learns how to find objects. Release 0.2.0's finder is fixed."""
        return isinstance(self.part, ObjectFinder)

    @property
    def example_noun(self) -> str:
        """What one vector describes, for messages."""
        return "object" if self.part else "frame"

    @property
    def core(self) -> int:
        """How many leading values to trust when labels are few: for parts, the first block's."""
        return self.blocks[0].length if self.part else 0

    @property
    def families(self) -> list[list[int]]:
        """The numbers of the blocks that a learner weighs as one. The first block's come first.

        One descriptor on all its levels is a family. Colour joins the first block's.
        """
        families: dict[str, list[int]] = {}
        for number, block in enumerate(self.blocks):
            name = block.family if isinstance(block, Descriptor) else block.kind
            if isinstance(block, PartBlock):
                name = "part"
            elif isinstance(block, ColourStatistics):
                name = next(iter(families), name)
            families.setdefault(name, []).append(number)
        return list(families.values())

    def keep(self, indices: Sequence[int]) -> tuple["FeatureSpec", Integers]:
        """The spec of just these blocks, and the columns of our vectors that make its vectors."""
        spans = self.spans
        columns = np.concatenate([np.arange(spans[i].start, spans[i].stop) for i in indices])
        return FeatureSpec(blocks=tuple(self.blocks[i] for i in indices), part=self.part), columns
