"""The blocks of the parts preset, which measure all of a frame's objects in one call."""

from collections.abc import Sequence
from typing import Literal, Self

from beltgrade.arrays import Floats
from beltgrade.features.block import Pass
from beltgrade.features.descriptors.part_block import PartBlock, part_pass
from beltgrade.features.objects.outlines import FORM, GEOMETRY
from beltgrade.features.objects.surfaces import HUES, MARKINGS, TINT, TONE, measure_surfaces
from beltgrade.features.objects.views import Views

_OUTLINE = {"geometry": slice(GEOMETRY), "form": slice(GEOMETRY, None)}
_SURFACE = {
    "tone": slice(TONE),
    "markings": slice(TONE, TONE + MARKINGS),
    "tint": slice(TONE + MARKINGS, None),
}
_LENGTHS = {"geometry": GEOMETRY, "form": FORM, "tone": TONE, "markings": MARKINGS, "tint": TINT}


class ObjectBlock(PartBlock):
    """`geometry` is in pixels and changes least when an object tips over; `form` ignores size."""

    kind: Literal["object"] = "object"
    aspect: Literal["geometry", "form", "tone", "markings", "tint"]
    lengths = _LENGTHS

    @property
    def needs_colour(self) -> bool:
        return self.aspect == "tint"

    @property
    def angles(self) -> range:
        return HUES if self.aspect == "tint" else range(0)

    @classmethod
    def plan(cls, blocks: Sequence[Self]) -> Pass:
        return part_pass(blocks, lambda view: [v[0] for v in cls.measure(blocks, Views.of(view))])

    @staticmethod
    def measure(blocks: Sequence["ObjectBlock"], views: Views) -> list[Floats]:
        """Each block's values, with a row for each view."""
        aspects = [block.aspect for block in blocks]
        values = {name: views.outlines[0][:, span] for name, span in _OUTLINE.items()}
        if not _SURFACE.keys().isdisjoint(aspects):
            surfaces = measure_surfaces(views, colour="tint" in aspects)
            values |= {name: surfaces[:, span] for name, span in _SURFACE.items()}
        return [values[aspect] for aspect in aspects]
