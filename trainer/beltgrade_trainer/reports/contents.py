"""What a report holds."""

from typing import TYPE_CHECKING, Any

from pydantic import Field, computed_field, create_model

from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.audit_log import Change
from beltgrade_trainer.labels.lab import Bag
from beltgrade_trainer.reports.products import Product
from beltgrade_trainer.reports.wording import (
    WHY_REJECTED,
    WHY_SUPPRESSED,
    WHY_UNINSPECTED,
    describe,
)
from beltgrade_trainer.store.totals import COUNTS

if TYPE_CHECKING:

    class Totals(Answer):
        def __getattr__(self, name: str) -> Any: ...

else:
    Totals = create_model(
        "Totals",
        __base__=Answer,
        __doc__="Counts of verdicts, and their lengths of belt summed over lanes.",
        **{name: (int, Field(0, description=total.description)) for name, total in COUNTS.items()},
        **{f"{name}_mm": (float, 0) for name in COUNTS},
    )


class BeltTotals(Totals):
    board: str


class BeltSummary(BeltTotals):
    uninspected_passed_mm: float = Field(description="Uninspected belt that was not ejected.")
    no_verdicts_s: float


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
    dry_run: bool


class _Uninspected(Answer):
    reason: str

    @computed_field
    def description(self) -> str:
        return describe(self.reason, WHY_UNINSPECTED)


class UninspectedBelt(_Uninspected):
    board: str
    lot: str
    start_s: float
    end_s: float
    length_mm: float | None = Field(description="Unknown for a time without verdicts.")
    passed_mm: float | None = Field(
        default=None, description="How much of it was not ejected, where that is known."
    )
    pieces: int = Field(default=1, description="Above 1 for old stretches that have been merged.")


class Reason(_Uninspected):
    stretches: int = 0
    duration_s: float = 0
    length_mm: float = 0
    passed_mm: float = 0
    passed_is_bound: bool = Field(
        default=False, description="Less may have passed than `passed_mm` says."
    )


class Suppression(Answer):
    """A period in which rejects were found but not ejected. It is not cut at a window's edge."""

    board: str
    lot: str
    start_s: float
    end_s: float
    rejects: int
    length_mm: float
    reason: str

    @computed_field
    def description(self) -> str:
        return describe(self.reason, WHY_SUPPRESSED)


class RejectReason(Answer):
    """The rejects that had one reason, whether or not they were ejected."""

    reason: str
    rejects: int
    length_mm: float
    pictures: int = Field(description="How many of them the gallery has a picture of.")

    @computed_field
    def description(self) -> str:
        return describe(self.reason, WHY_REJECTED)


class Report(Answer):
    lot: str | None
    board: str | None
    start_s: float
    end_s: float
    made_s: float
    all_clear: bool = Field(description="Nothing is known, or feared, to have got through.")
    findings: list[str] = Field(description="What passed uninspected, in plain sentences.")
    unsorted: list[str] = Field(description="Belts that were collecting, disarmed or in a dry run.")
    totals: Totals
    belts: list[BeltSummary]
    reasons: list[Reason] = Field(description="All the stretches, even where the list is cut.")
    reject_reasons: list[RejectReason]
    foreign_bodies: int = Field(description='The rejects whose reason is "anomaly".')
    gallery: str = Field(description="The path of the page with the pictures of its rejects.")
    products: list[Product] | None = Field(
        description="What was measured, by recipe. Null if the request left it out."
    )
    runs: list[Run]
    stretches: list[UninspectedBelt]
    suppressions: list[Suppression]
    changes: list[Change]
    bags: list[Bag]
    complete: bool = Field(description="False if `limit` has cut one of the lists.")


class LotSummary(Answer):
    lot: str
    start_s: float
    end_s: float
    belts: int
    passed: int = 0
    ejected: int = 0
    suppressed: int = 0
    suppressed_mm: float = 0
    stray_air: int = 0
    unfamiliar: int = 0
    unfamiliar_passed: int = 0
    stretches: int = Field(description="Uninspected ones, gaps in the records included.")
    uninspected_passed_mm: float = Field(description="Uninspected belt that was not ejected.")
    no_verdicts_s: float = Field(description="Summed over its belts.")
