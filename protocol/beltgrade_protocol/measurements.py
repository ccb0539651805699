"""Summaries of verdicts' measurements. They can be added up, and do not grow with the verdicts.

An object's sizes count once for each object. A quantity of bulk product, such as its percent
broken, counts for the length of belt that it was measured on.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from beltgrade.quantity.names import interval_names, quantities_in
from beltgrade_protocol.verdict import MAX_MEASUREMENTS, REMAINDER, BeltVerdict, Summary
from beltgrade_protocol.wire import name

LARGEST = 1e9  # a measurement beyond this is left out, as is one that is not a number
# Bin k holds the sizes from 2 ** (k / 32) up to 2 ** ((k + 1) / 32), so each is 2.2% wide.
BINS_PER_DOUBLING = 32
LOWEST_BIN, HIGHEST_BIN = -10 * BINS_PER_DOUBLING, 16 * BINS_PER_DOUBLING


class Sizes(NamedTuple):
    """The names of an object's measurements, in one unit."""

    length: str
    width: str
    area: str


IN_MM = Sizes("length_mm", "width_mm", "area_mm2")
IN_PX = Sizes("length_px", "width_px", "area_px")
_BINNED = {IN_MM.length, IN_MM.width, IN_PX.length, IN_PX.width}


def is_object(verdict: BeltVerdict) -> bool:
    """Whether it is the one verdict that an object has."""
    measured = verdict.measurements
    return (
        (IN_PX.area in measured or IN_MM.area in measured)
        and verdict.judgement == "graded"
        and verdict.reason != REMAINDER
    )


def weighted(verdict: BeltVerdict) -> Iterator[tuple[str, float, float]]:
    """The name, value and weight of each measurement that counts."""
    if verdict.judgement != "graded" or verdict.reason == REMAINDER:
        return
    measured, weight = verdict.measurements, verdict.length_mm
    names: list[str] = []
    if is_object(verdict):
        names, weight = [*(IN_MM if IN_MM.area in measured else IN_PX)], 1
    if not verdict.unfamiliar:  # or else an estimate is a guess, and its interval does not hold
        names += (key for quantity in quantities_in(measured) for key in interval_names(quantity))
    for key in names:
        if weight > 0 and abs(value := measured.get(key, math.nan)) < LARGEST:
            yield key, value, weight


def summarise(verdicts: Iterable[BeltVerdict]) -> dict[str, Summary]:
    by_name: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.measurements:
            for key, value, weight in weighted(verdict):
                by_name[key].append((value, weight))
    return {name(key): _summary(key, by_name[key]) for key in list(by_name)[:MAX_MEASUREMENTS]}


def _summary(key: str, measured: Sequence[tuple[float, float]]) -> Summary:
    values, weights = zip(*measured, strict=True)
    weight, total = _short(sum(weights)), _short(sum(map(operator.mul, values, weights)))
    if key not in _BINNED:
        return Summary(weight=weight, sum=total)
    counts = Counter(map(bin_of, values))
    bins = [counts[number] for number in range(min(counts), max(counts) + 1)]
    return Summary(weight=weight, sum=total, first_bin=min(counts), bins=bins)


def _short(number: float) -> float:
    return float(f"{number:.7g}")


def bin_of(size: float) -> int:
    """The outermost bins also take whatever lies beyond them."""
    number = math.floor(BINS_PER_DOUBLING * math.log2(max(size, bin_edge(LOWEST_BIN))))
    return min(number, HIGHEST_BIN)


def bin_edge(number: float) -> float:
    """The size at which a bin starts."""
    return float(2 ** (number / BINS_PER_DOUBLING))
