"""A path that knows what its data set says of the picture."""

from collections.abc import Callable
from pathlib import PosixPath
from typing import NamedTuple

from beltgrade.arrays import Pixels


class LabelledBox(NamedTuple):
    """In shares of the upright picture's width and height."""

    label: str
    left: float
    top: float
    right: float
    bottom: float


class Photo(PosixPath):
    """It goes wherever a Path does, so only the code that needs these facts has to know of them."""

    # How many of 16 stored bits its set uses. Finding that out takes time, and few files need it.
    bits: Callable[[], int] | None = None
    on_read: Callable[[Pixels], None] | None = None  # so that other work can share the decoding
    boxes: tuple[LabelledBox, ...] | None = None
    # The class of the objects that it stands for. A photo of several is listed once for each.
    box_label: str | None = None  # None stands for the objects that have no box

    def standing_for(self, box_label: str | None) -> "Photo":
        twin = Photo(self)
        vars(twin).update(vars(self), box_label=box_label)
        return twin
