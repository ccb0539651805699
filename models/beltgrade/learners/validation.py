"""Cross-validation folds that respect groups, and comparing held-out results."""

from collections.abc import Sequence

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.learners.projection import balanced_weights

_FOLDS = 5


def sample_classes(classes: Integers, about: int) -> Integers:
    """At most about so many rows, class after class. A class within its equal share stays whole."""
    members = [np.flatnonzero(classes == k) for k in np.unique(classes)]
    each = about // len(members) + 1
    return np.concatenate([rows[:: 1 + len(rows) // each] for rows in members])


def units(classes: Integers, groups: Sequence[str] | None) -> Integers:
    """Number the sets of rows that must be held out together.

    A class that is all one group has to be split by row, since holding it out would hide the class.
    """
    rows = np.arange(len(classes))
    numbers = rows if groups is None else np.unique(groups, return_inverse=True)[1]
    for k in np.unique(classes):
        if len(set(numbers[classes == k])) == 1:
            numbers = np.where(classes == k, numbers.max() + 1 + rows, numbers)
    return np.unique(numbers, return_inverse=True)[1]


def deal_folds(classes: Integers, groups: Sequence[str] | None) -> Integers:
    """Give each row a fold. Groups stay whole, and every class is spread over the folds."""
    unit_of, count = units(classes, groups), int(classes.max()) + 1
    sizes = np.zeros((unit_of.max() + 1, count))
    np.add.at(sizes, (unit_of, classes), 1)
    sizes /= sizes.sum(axis=0)
    loads, fold_of = np.zeros((_FOLDS, count)), np.zeros(len(sizes), np.int64)
    shuffled = np.random.default_rng(0).permutation(len(sizes))
    for unit in shuffled[np.argsort(-sizes[shuffled].max(axis=1), kind="stable")]:
        fold_of[unit] = np.argmin(loads @ sizes[unit] + 1e-9 * loads.sum(axis=1))
        loads[fold_of[unit]] += sizes[unit]
    return fold_of[unit_of]


def splits(classes: Integers, groups: Sequence[str] | None) -> list[tuple[Integers, Integers]]:
    """(Rows to train on, rows held out) for each fold that leaves every class something."""
    folds = deal_folds(classes, groups)
    pairs = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]
    return [(rest, held) for rest, held in pairs if len(set(classes[rest])) == len(set(classes))]


def balanced_error(scores: Floats, classes: Integers) -> float:
    """The mean over classes of the share of rows whose best score is another class's."""
    return float(np.mean(balanced_weights(classes) * (scores.argmax(axis=1) != classes)))


def standard_errors_worse(losses: Floats, reference: Floats) -> float:
    """How clearly one method's loss on each row exceeds another's."""
    excess = losses - reference
    return float(excess.mean() * np.sqrt(len(excess)) / (excess.std() + 1e-12))
