"""What a model saw in a tile, and what is to be done with it.

The Python API, `grade --json`, the board and the trainer all use these fields. The board's network
process imports this module, so it must do without NumPy.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field

Judgement: TypeAlias = Literal["graded", "empty", "uninspected"]

# For the code that has the model at hand. These are neither printed nor sent.
_LOCAL_FIELDS = ("probabilities", "vector", "per_object", "crowded", "spots_unfamiliar")


@dataclass(frozen=True)
class Box:
    """In pixels of the tile. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What was seen in a tile, or in one region of it. Every kind of model gives one."""

    judgement: Judgement = "graded"
    unfamiliar: bool = False  # unlike any training frame, so its class is only a guess
    # It would be unfamiliar but for its spots, so if they are let pass, it is unfamiliar after all.
    spots_unfamiliar: Annotated[bool, Field(exclude=True)] = False
    cut_off: bool = False  # an object that runs over the edge of the tile
    # How unlike good product the strangest place is; None if spots were not looked for. A verdict
    # has it scaled by the sensitivity, and above 1 it is a reject.
    anomaly: float | None = None
    clump: bool = False  # too large to be one object, and so unfamiliar too
    crowded: Annotated[bool, Field(exclude=True)] = False  # uninspected, for too many objects
    box: Box | None = None  # for a region
    regions: tuple["Inspection", ...] = ()
    measurements: Mapping[str, float] = field(default_factory=dict)
    # For each of the model's classes, given an even mix of them.
    probabilities: Annotated[tuple[float, ...], Field(exclude=True)] = ()
    vector: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False)  # features
    # The regions are all the product that there is, and the belt between them is bare.
    per_object: Annotated[bool, Field(exclude=True)] = False

    @property
    def empty(self) -> bool:
        return self.judgement == "empty"

    def changed(self, **fields: Any) -> Self:
        """Like `dataclasses.replace`, which is too slow to call for every object in a frame."""
        return self.from_fields(vars(self) | fields)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """From all of them. A frozen class's own constructor sets each by a call of its own."""
        made = object.__new__(cls)
        vars(made).update(fields)
        return made


@dataclass(frozen=True, kw_only=True)
class Verdict(Inspection):
    """An inspection, and what was decided about it."""

    label: str  # the likeliest class; with none, the judgement
    score: float  # the probability of the label
    reject: bool  # whether it ought to be ejected
    # Why it is a reject (such as "class" or "limit"), or why belt is uninspected (such as "late").
    reason: str | None = None
    regions: tuple["Verdict", ...] = ()

    @property
    def judged(self) -> "list[Verdict]":
        """What it passes or rejects one by one: the objects, whole if any are, or else itself."""
        objects = list(self.regions) if self.per_object else []
        return [one for one in objects if not one.cut_off] or objects or [self]

    @property
    def reject_share(self) -> float:
        """Of what it judged. A tile of many objects is nearly always a reject, and says little."""
        judged = self.judged
        return sum(one.reject for one in judged) / len(judged)

    def as_json(self) -> dict[str, Any]:
        shown = {f.name: vars(self)[f.name] for f in fields(self) if f.name not in _LOCAL_FIELDS}
        shown["regions"] = [region.as_json() for region in self.regions]
        if shown.pop("box"):
            shown["box"] = vars(self.box)
        return shown
