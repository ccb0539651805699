"""Random splits that keep each group of near relatives on one side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Flags, Floats, Integers
from beltgrade.errors import BeltgradeError
from beltgrade.io.dataset import Dataset
from beltgrade.io.listing import TRAIN

TEST_SHARE = 0.3
MIN_LABELS = 2  # for each class

_ATTEMPTS = 50


class Split(NamedTuple):
    """Indices of images."""

    labelled: Integers
    pool: Integers
    test: Integers


def class_numbers(dataset: Dataset) -> Integers:
    return np.searchsorted(dataset.classes, dataset.labels)


def draw_split(
    dataset: Dataset, label_rate: float, seed: Sequence[int], test_on_pool: bool = False
) -> Split:
    """Label about `label_rate` of each class, in whole groups.

    One seed holds out the same test groups at every rate. With `test_on_pool`, as in Liu et al.
    (2016), nothing is held out: every unlabelled image is both learnt from and tested.
    A data set that comes with a split is tested on that, and labelled from its training part.
    """
    _, group_of = np.unique(dataset.groups, return_inverse=True)
    counts = np.zeros((group_of.max() + 1, len(dataset.classes)))
    np.add.at(counts, (group_of, class_numbers(dataset)), 1)
    totals = counts.sum(axis=0)
    rng = np.random.default_rng(seed)
    if dataset.splits and not test_on_pool:
        return _within_given_split(dataset, group_of, label_rate, rng)
    for _ in range(_ATTEMPTS):
        order = rng.permutation(len(counts))
        if test_on_pool:
            labelled = _take(counts, order, label_rate * totals, at_least=MIN_LABELS, leave=1)
            pool = test = ~labelled
        else:
            test = _take(counts, order, TEST_SHARE * totals, at_least=1, leave=MIN_LABELS)
            # Groups passed over at the front of the order are the big ones, so shuffle again.
            rest = rng.permutation(np.flatnonzero(~test))
            labelled = _take(counts, rest, label_rate * totals, at_least=MIN_LABELS, leave=0)
            pool = ~test & ~labelled
        short = (counts[labelled].sum(axis=0) < MIN_LABELS) | (counts[test].sum(axis=0) < 1)
        if not short.any():
            return Split(*(np.flatnonzero(side[group_of]) for side in (labelled, pool, test)))
    groups_per_class = np.count_nonzero(counts, axis=0)
    scarcest = np.lexsort((totals, groups_per_class))[0]
    raise BeltgradeError(
        f"{dataset.folder} cannot be split: class {dataset.classes[scarcest]!r} has "
        f"{totals[scarcest]:.0f} image(s) in {groups_per_class[scarcest]} group(s); add images "
        f"so that each class has {MIN_LABELS} to learn from and another group to test on"
    )


def _within_given_split(
    dataset: Dataset, group_of: Integers, label_rate: float, rng: np.random.Generator
) -> Split:
    train = np.array(dataset.rows_of(TRAIN))
    counts = np.zeros((group_of.max() + 1, len(dataset.classes)))
    np.add.at(counts, (group_of[train], class_numbers(dataset)[train]), 1)
    order = rng.permutation(np.unique(group_of[train]))
    labelled = _take(counts, order, label_rate * counts.sum(axis=0), MIN_LABELS, leave=0)
    chosen = labelled[group_of[train]]
    return Split(train[chosen], train[~chosen], np.array(dataset.test_rows()))


def _take(counts: Floats, order: Integers, target: Floats, at_least: int, leave: int) -> Flags:
    """Walk through the groups, taking each that brings the classes' counts nearer the target."""
    taken = np.zeros(len(counts), bool)
    have = np.zeros_like(target)
    most = counts[order].sum(axis=0) - leave
    for group in order:
        after = have + counts[group]
        needed = ((have < at_least) & (counts[group] > 0)).any()
        nearer = (((after - target) ** 2 - (have - target) ** 2) / target).sum() < 0
        if (needed or nearer) and (after <= most).all():
            taken[group], have = True, after
    return taken
