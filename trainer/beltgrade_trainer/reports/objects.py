"""Counts of objects, the share of each class, and the distribution of their sizes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from pydantic import Field

from beltgrade_protocol.measurements import IN_MM, IN_PX, bin_edge
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.store.measurements import Entry, added
from beltgrade_trainer.store.totals import REJECTS

MAX_BARS = 40
AREAS = (IN_MM.area, IN_PX.area)


class ObjectCounts(Answer):
    objects: int
    ejected: int
    suppressed: int = Field(description="Rejects that reached the product.")
    lost: int = Field(description="Good objects that the air hit.")


class ClassShare(ObjectCounts):
    label: str | None = Field(description="Null for objects unlike the training images.")
    by_count: float
    by_area: float


class Distribution(Answer):
    name: str = Field(description='Such as "length_mm".')
    objects: int = Field(description="Fewer than all, if some were measured in another unit.")
    mean: float
    p5: float = Field(description="Percentiles are within 2.2% of the true ones.")
    median: float
    p95: float
    edges: list[float] = Field(description="Of the bars. Each is the same multiple of the last.")
    counts: list[list[int]] = Field(description="For each of `classes`, its objects in each bar.")


class Objects(ObjectCounts):
    per_min: float | None = Field(description="On one belt, while its board ran this recipe.")
    lost_share: float | None = Field(description="Of the good objects.")
    classes: list[ClassShare] = Field(description="The commonest first.")
    sizes: list[Distribution]


def count_objects(entries: Sequence[Entry], outcome: str | None = None) -> int:
    """Each object has one area, in mm or else in pixels."""
    areas = (one for one in entries if one.name in AREAS and outcome in (None, one.outcome))
    return round(sum(one.weight for one in areas))


def describe_objects(entries: Sequence[Entry], running_s: float) -> Objects | None:
    if not (total := count_objects(entries)):
        return None
    by_label: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_label[entry.label].append(entry)
    counts = {label: _counts(own) for label, own in by_label.items() if count_objects(own)}
    labels = sorted(counts, key=lambda label: (-counts[label]["objects"], label or ""))
    # Pixels and millimetres cannot be added, so sizes are those of the commoner unit.
    unit = max(IN_MM, IN_PX, key=lambda unit: count_objects(_named(entries, unit.area)))
    areas = [sum(one.sum for one in _named(by_label[label], unit.area)) for label in labels]
    sizes = (
        _distribution([_named(by_label[label], name) for label in labels])
        for name in (unit.length, unit.width)
    )
    whole = _counts(entries)
    good = total - sum(whole[name] for name in REJECTS)
    return Objects(
        **whole,
        per_min=60 * total / running_s if running_s >= 1 else None,
        lost_share=whole["lost"] / good if good > 0 else None,
        classes=[
            ClassShare(
                label=label,
                **counts[label],
                by_count=counts[label]["objects"] / total,
                by_area=area / (sum(areas) or 1),
            )
            for label, area in zip(labels, areas, strict=True)
        ],
        sizes=[size for size in sizes if size],
    )


def _named(entries: Sequence[Entry], name: str) -> list[Entry]:
    return [one for one in entries if one.name == name]


def _counts(entries: Sequence[Entry]) -> dict[str, int]:
    outcomes = {"objects": None, "lost": "stray_air"} | {name: name for name in REJECTS}
    return {field: count_objects(entries, outcome) for field, outcome in outcomes.items()}


def _distribution(by_class: Sequence[Sequence[Entry]]) -> Distribution | None:
    binned = [entry for own in by_class for entry in own if entry.bins]
    if not binned:
        return None
    whole = added(binned)
    step = math.ceil(len(whole.bins) / MAX_BARS)
    bars = math.ceil(len(whole.bins) / step)
    counts = [[0] * bars for _ in by_class]
    for row, own in zip(counts, by_class, strict=True):
        for entry in own:
            for place, count in enumerate(entry.bins, entry.first_bin - whole.first_bin):
                row[place // step] += count
    return Distribution(
        name=whole.name,
        objects=round(whole.weight),
        mean=whole.sum / whole.weight,
        p5=_percentile(whole, 0.05),
        median=_percentile(whole, 0.5),
        p95=_percentile(whole, 0.95),
        edges=[round(bin_edge(whole.first_bin + step * bar), 4) for bar in range(bars + 1)],
        counts=counts,
    )


def _percentile(entry: Entry, share: float) -> float:
    """As if each bin's objects were spread evenly over it."""
    rank = share * sum(entry.bins)
    place, reached = next(pair for pair in enumerate(accumulate(entry.bins)) if pair[1] >= rank)
    return bin_edge(entry.first_bin + place + 1 - (reached - rank) / entry.bins[place])
