"""A pretrained network as one more block of features."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from PIL import Image
from pydantic import Field

from beltgrade.arrays import Floats, Pixels
from beltgrade.features.block import WHOLE, Block, Pass, Tiling
from beltgrade.features.descriptors.network import MAX_VALUES, USUAL_SIDE_PX, Network
from beltgrade.features.parts.view import PartView
from beltgrade.features.pyramid import Pyramid

# For a network that takes any size. Texture lies in the detail, so a frame keeps its own
# resolution unless its area is outside these squares.
_LEAST_SIDE_PX, _MOST_SIDE_PX = USUAL_SIDE_PX, 512
_STRIDE_PX = 32  # sides that are multiples of it suit networks that halve and join their stages
_MOST_PIECES = 8
_MOST_STRETCH = 2

Side = Annotated[int, Field(ge=_STRIDE_PX, le=1024)]


class Backbone(Block):
    """The network's pooled outputs. A spec holds the network's hash, and a model file its bytes."""

    kind: Literal["backbone"] = "backbone"
    network: Network
    values: Annotated[int, Field(ge=1, le=MAX_VALUES)]
    inner: Annotated[int, Field(ge=0, lt=MAX_VALUES)] = 0  # the last so many are from inner stages
    size_px: tuple[Side, Side] | None  # (height, width), for a network that takes only one size
    object_side_px: Side = 160  # for one that takes any
    colour: bool = False

    @classmethod
    def of(cls, graph: bytes, inner: int = 0) -> Self:
        """Raises BeltgradeError unless the graph describes images, within the limits."""
        network = Network.of(graph)
        size_px, values = network.try_out(_MOST_SIDE_PX)
        return cls(network=network, values=values, inner=inner, size_px=size_px)

    def try_out(self) -> None:
        """Run it once, so that a model that cannot is refused before it meets a frame."""
        if len(self.describe(Pyramid(np.zeros((64, 64), np.uint8)))) != self.values:
            raise ValueError("its backbone gives another number of values than it says")

    @property
    def name(self) -> str:
        """It names the network too, so that one's cost is never taken for another's."""
        return f"backbone:{self.network.sha256[:8]}"

    @property
    def length(self) -> int:
        return self.values

    @property
    def needs_colour(self) -> bool:
        return self.colour

    @classmethod
    def plan(cls, blocks: Sequence[Self]) -> Pass:
        def run(frame: Pyramid, tiling: Tiling) -> list[Floats]:
            # Each tile repeats the whole, as the network is too slow to run on all of them.
            rows = 1 if tiling == WHOLE else 1 + tiling.tiles
            return [block.describe(frame)[None].repeat(rows, axis=0) for block in blocks]

        return run

    def describe(self, frame: Pyramid) -> Floats:
        return np.asarray(self.describe_each(frame).mean(axis=0))

    def describe_each(self, frame: Pyramid) -> Floats:
        """A row for each picture that the network is shown."""
        pixels = frame.colour if self.colour and frame.colour is not None else frame.grey()
        if not isinstance(frame, PartView):
            return np.array([self.network.embed(image) for image in self._of_frame(pixels)])
        values = np.array([self.network.embed(image) for image in self._of_object(pixels, frame)])
        # Strong responses vary most from view to view, and their roots vary more evenly.
        return np.asarray(np.sign(values) * np.sqrt(np.abs(values)))

    def _of_frame(self, pixels: Pixels) -> list[Pixels]:
        height, width = pixels.shape[:2]
        if self.size_px:
            # A long frame is cut up, or the network would see it squeezed beyond recognition.
            stretch = width / height * self.size_px[0] / self.size_px[1]
            count = min(math.ceil(max(stretch, 1 / stretch) / _MOST_STRETCH), _MOST_PIECES)
            pieces = np.array_split(pixels, count, axis=int(stretch > 1))
            return [_resized(piece, self.size_px) for piece in pieces]
        side_px = math.sqrt(height * width)
        scale = min(max(side_px, _LEAST_SIDE_PX), _MOST_SIDE_PX) / side_px
        rows, columns = (max(round(n * scale / _STRIDE_PX), 1) for n in (height, width))
        return [_resized(pixels, (rows * _STRIDE_PX, columns * _STRIDE_PX))]

    def _of_object(self, pixels: Pixels, view: PartView) -> list[Pixels]:
        """The object alone on plain belt, so that its neighbours do not count.

        The network sees it lying in its true shape, and standing, stretched to fill the picture.
        What differs between the two is due to the pose, which a learner can then discount.
        """
        height, width = view.cover.shape
        belt = view.belt if pixels.ndim == 3 else view.belt.mean()
        share = np.clip(view.cover / np.float32(64) - 1, 0, 1)
        rows, columns = np.nonzero(share >= share.max() / 2)
        share = share[..., None] if pixels.ndim == 3 else share
        alone = (belt + share * (pixels - belt)).round().clip(0, 255).astype(np.uint8)
        side = max(height, width)
        square = np.full((side, side, *pixels.shape[2:]), np.round(belt).clip(0, 255), np.uint8)
        square[(side - height) // 2 :][:height, (side - width) // 2 :][:, :width] = alone
        tight = alone[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        size_px = self.size_px or (self.object_side_px, self.object_side_px)
        return [_resized(image, size_px) for image in (square, np.rot90(tight))]


def _resized(pixels: Pixels, size_px: tuple[int, int]) -> Pixels:
    if pixels.shape[:2] == size_px:
        return pixels
    return np.asarray(Image.fromarray(pixels).resize(size_px[::-1], Image.Resampling.BICUBIC))
