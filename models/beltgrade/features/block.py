"""The interface that every kind of feature implements."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

from pydantic import BaseModel, ConfigDict

from beltgrade.arrays import Floats
from beltgrade.features.pyramid import Pyramid


class Tiling(NamedTuple):
    """Cuts a frame into sub-images. Tile k along an axis of n pixels starts at k * n // count."""

    rows: int = 1
    columns: int = 1

    @property
    def tiles(self) -> int:
        return self.rows * self.columns


WHOLE = Tiling()

# Returns one float32 array per planned block, in order, shaped (1 + tiles, block.length): the
# whole frame, then each tile in row-major order. With WHOLE there is only the first row.
Pass: TypeAlias = Callable[[Pyramid, Tiling], Sequence[Floats]]


class Block(BaseModel):
    """One selectable part of a feature vector. Its fields are all that defines its values."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @property
    @abstractmethod
    def name(self) -> str:
        """What users see and type, such as ``lbp@1`` or ``T4:1.41``."""

    @property
    @abstractmethod
    def length(self) -> int:
        """The number of values."""

    @property
    def needs_colour(self) -> bool:
        return False

    @property
    def angles(self) -> range:
        """Which values are angles. These jump by a whole turn where they wrap round."""
        return range(0)

    @classmethod
    @abstractmethod
    def plan(cls, blocks: Sequence[Self]) -> Pass:
        """Prepare to compute these blocks together, sharing whatever work they can."""

    def learn(self, frames: Sequence[Pyramid]) -> Self:
        """Return this block with what it takes from training images, such as a codebook."""
        return self
