"""A verdict on a piece of belt: the model's verdict, where it lay, and what the valve did."""

from dataclasses import MISSING, dataclass, fields, replace
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field

from beltgrade.model.verdict import Judgement, Verdict
from beltgrade_protocol.wire import Count, Name, Payload, Sha256, Share, name

# What the valve did. "suppressed" is a reject for which it stayed shut.
Action: TypeAlias = Literal["passed", "fired", "suppressed"]
# The reason on further belt of a spot or object that has its verdict in another piece.
REMAINDER = "remainder"
MAX_SENT_REGIONS = 32  # of one tile
MAX_MEASUREMENTS = 16  # names in one summary


class Settings(Payload):
    """What is in force on a board."""

    recipe: Name = "default"
    model: Sha256 | None = None
    # The recipe has no model on purpose, so its belt runs unsorted. With neither this nor a model,
    # the model is missing. Release 0.2.0 did not say, and collected whenever it had no model.
    collecting: bool = Field(default_factory=lambda fields: fields.get("model") is None)
    sensitivity: Share = 0.5
    reject_classes: tuple[Name, ...] = ()
    limits: tuple[Name, ...] | None = None  # None if the model measures nothing
    lot: Name | None = None
    armed: bool = False


@dataclass(frozen=True, kw_only=True)
class BeltVerdict(Verdict):
    """One piece of one lane. A lane's pieces follow one another with no gap or overlap.

    The grader makes it, and the ledger fills in its place and action once it has passed the nozzle.
    """

    settings: Settings  # in force when it was under the camera
    lane: int
    frame: int | None = None
    source: str | None = None  # the photo's name, for a folder
    start_mm: float = 0.0
    end_mm: float = 0.0
    time_ns: int = 0  # when its middle was under the camera, on the monotonic clock
    nozzle: int | None = None  # that should eject it, or whose air hit it
    action: Action = "passed"
    suppressed_by: str | None = None

    @classmethod
    def of(cls, verdict: Verdict, **belt: Any) -> Self:
        # Without the vector, which would bring NumPy into the network process.
        return cls.from_fields({**_DEFAULTS, **vars(verdict), **belt, "vector": None})

    @classmethod
    def ungraded(cls, judgement: Judgement, reject: bool = False, **belt: Any) -> Self:
        return cls(judgement=judgement, label=judgement, score=1.0, reject=reject, **belt)

    def as_remainder(self) -> Self:
        """For further belt of the same spot or object, which must not be counted again."""
        reason = REMAINDER if self.judgement == "graded" else self.reason
        return self.changed(reason=reason, box=None, anomaly=None, measurements={})

    @property
    def length_mm(self) -> float:
        return self.end_mm - self.start_mm


_DEFAULTS = {f.name: f.default for f in fields(BeltVerdict) if f.default is not MISSING}


class Summary(Payload):
    """One measurement of many verdicts. measurements.py makes these, and explains the bins."""

    weight: Annotated[float, Field(gt=0)]  # a number of objects, or else mm of belt
    sum: float  # weighted, so the mean is `sum` over `weight`
    first_bin: int | None = None
    bins: list[Count] | None = None  # objects in each bin, from `first_bin` on


class Outcome(Payload):
    """How many verdicts, and how much belt, agreed on every other field here.

    Those fields are taken from the verdict by name, so listing one here sends it to the trainer.
    """

    judgement: Judgement
    label: Name | None = None  # if graded
    reason: Name | None = None
    unfamiliar: bool = False
    action: Action
    suppressed_by: Name | None = None
    # A record of release 0.2.0 does not say, and counted whatever did not pass as a reject.
    reject: bool = Field(default_factory=lambda fields: fields.get("action") != "passed")
    count: Count
    length_mm: Annotated[float, Field(ge=0)]  # summed over lanes
    measurements: Annotated[dict[Name, Summary], Field(max_length=MAX_MEASUREMENTS)] | None = None


OUTCOME_FIELDS = tuple(
    field for field in Outcome.model_fields if field not in ("count", "length_mm", "measurements")
)


def sendable(verdict: Verdict) -> Verdict:
    """A tile's verdict as previews and frames carry it, with text that the store can hold."""
    regions = verdict.regions
    if len(regions) > MAX_SENT_REGIONS:
        regions = tuple(sorted(regions, key=lambda region: not region.reject)[:MAX_SENT_REGIONS])
    return replace(
        verdict,
        label=name(verdict.label),
        reason=verdict.reason and name(verdict.reason),
        score=round(min(max(verdict.score, 0.0), 1.0), 4),
        regions=tuple(map(sendable, regions)),
        vector=None,
    )


SentVerdict: TypeAlias = Annotated[Verdict, AfterValidator(sendable)]
