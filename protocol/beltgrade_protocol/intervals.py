"""Intervals of time, of belt or of record numbers, as pairs of start and end."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import TypeVar

Item = TypeVar("Item")
Number = TypeVar("Number", int, float)


def merge(
    items: Iterable[Item], interval: Callable[[Item], tuple[Number, Number]], gap: float = 0
) -> Iterator[tuple[Number, Number, list[Item]]]:
    """Group the items that overlap or lie within `gap`. Yield each group's start, end and items."""
    ordered = sorted(((interval(item), item) for item in items), key=itemgetter(0))
    if not ordered:
        return
    start, end = ordered[0][0]
    group: list[Item] = []
    for (low, high), item in ordered:
        if group and low > end + gap:
            yield start, end, group
            start, end, group = low, high, []
        end = max(end, high)
        group.append(item)
    yield start, end, group


def union(spans: Iterable[tuple[Number, Number]], gap: float = 0) -> list[tuple[Number, Number]]:
    """In order, and apart by more than `gap`."""
    return [(start, end) for start, end, _ in merge(spans, lambda span: span, gap)]


def difference(
    spans: Iterable[tuple[float, float]],
    cuts: Iterable[tuple[float, float]],
    longer_than: float = 0,
) -> list[tuple[float, float]]:
    """The parts of the spans that lie outside the cuts."""
    left, cuts = [], union(cuts)
    for start, end in spans:
        first = bisect_right(cuts, start, key=itemgetter(1))
        for low, high in cuts[first : bisect_left(cuts, end, key=itemgetter(0))]:
            left.append((start, low))
            start = high
        left.append((start, end))
    return [(start, end) for start, end in left if end - start > longer_than]
