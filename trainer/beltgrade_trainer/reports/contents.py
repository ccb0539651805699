"""What a report holds."""

from pydantic import Field

from beltgrade_trainer.answers import Answer
from beltgrade_trainer.lab import Bag


class Totals(Answer):
    """Counts of verdicts, and their lengths of belt summed over lanes."""

    passed: int = 0
    ejected: int = 0
    suppressed: int = Field(0, description="Rejects that were not ejected, so reached the product.")
    empty: int = 0
    uninspected: int = 0
    passed_mm: float = 0
    ejected_mm: float = 0
    suppressed_mm: float = 0
    empty_mm: float = 0
    uninspected_mm: float = 0


class BeltTotals(Totals):
    board: str


class Run(BeltTotals):
    """A time in which no setting changed."""

    start_s: float
    end_s: float
    time_estimated: bool = Field(description="The trainer never heard this boot live.")
    recipe: str | None
    lot: str
    model: str | None
    model_id: int | None
    sensitivity: float | None
    reject_classes: list[str]
    armed: bool


class Stretch(Answer):
    board: str
    lot: str
    start_s: float
    end_s: float
    length_mm: float | None = Field(description="Unknown for a gap in the records.")
    reason: str


class Reason(Answer):
    reason: str
    stretches: int
    duration_s: float


class Change(Answer):
    id: int
    at_s: float
    actor: str
    action: str
    board: str | None
    recipe: str | None
    detail: str


class Report(Answer):
    lot: str | None
    board: str | None
    start_s: float
    end_s: float
    made_s: float
    totals: Totals
    belts: list[BeltTotals]
    reasons: list[Reason] = Field(description="All the stretches, even where the list is cut.")
    runs: list[Run]
    stretches: list[Stretch]
    changes: list[Change]
    bags: list[Bag]
    complete: bool = Field(description="False if `limit` has cut one of the lists.")
