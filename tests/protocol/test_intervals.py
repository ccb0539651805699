"""Intervals against sets of whole numbers."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from beltgrade_protocol.intervals import difference, merge, union

SPANS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)).map(sorted).map(tuple))


def cells(spans):
    return {cell for start, end in spans for cell in range(start, end)}


@given(SPANS, SPANS)
def test_union_and_difference_cover_what_sets_do(spans, cuts):
    assert cells(union(spans)) == cells(spans)
    assert cells(difference(spans, cuts)) == cells(spans) - cells(cuts)


@given(SPANS, st.integers(0, 3))
def test_groups_hold_every_item_and_lie_further_apart_than_the_gap(spans, gap):
    groups = list(merge(range(len(spans)), spans.__getitem__, gap))
    assert sorted(item for *_, items in groups for item in items) == list(range(len(spans)))
    assert all(after[0] - before[1] > gap for before, after in pairwise(groups))
    for start, end, items in groups:
        assert cells([(start, end)]) <= cells((spans[i][0], spans[i][1] + gap) for i in items)
