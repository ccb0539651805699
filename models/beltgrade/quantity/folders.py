"""Training on a folder whose index has a column of lab results, and testing on its own split."""

import logging
import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beltgrade.errors import BeltgradeError
from beltgrade.features.extractor import try_images
from beltgrade.io.dataset import Dataset
from beltgrade.model.grading import Model
from beltgrade.quantity.fitting import Bags
from beltgrade.quantity.names import FEWEST_BAGS
from beltgrade.training import choose_rejects

_log = logging.getLogger(__name__)


def folders_as_bags(dataset: Dataset, column: str) -> Dataset:
    """If each of many folders has one result, they are bags of good product, and not classes."""
    results: dict[str, set[float]] = defaultdict(set)
    for label, value in zip(dataset.labels, dataset.numbers(column), strict=True):
        results[label] |= set() if math.isnan(value) else {value}
    if len(results) < FEWEST_BAGS or any(len(own) > 1 for own in results.values()):
        return dataset
    if choose_rejects(dataset.rejects, dataset.classes):
        return dataset
    _log.warning("Each folder has one result, so the folders are taken for bags, not classes.")
    is_grouped = len(set(dataset.groups)) <= len(results)
    groups = dataset.groups if is_grouped else dataset.labels
    return replace(dataset, labels=["good"] * len(groups), groups=groups, rejects=None)


class BagScore(NamedTuple):
    """How a model's quantity did on bags that it had not seen."""

    name: str
    bags: int
    error: float | None  # the mean miss of a bag's estimate
    within: int  # bags whose result lay in their interval

    def __str__(self) -> str:
        if self.error is None:
            return f"None of the test images has both an estimate and a result of {self.name}."
        return (
            f"On the {self.bags:,} bags of the test images, {self.name} missed by "
            f"{self.error:.3g} on average, and {self.within:,} were within their interval."
        )


def score_bags(model: Model, dataset: Dataset, column: str) -> BagScore:
    assert model.quantity
    name, precision = model.quantity.name, model.quantity.precision
    verdicts = try_images(model.grade, dataset.paths, "Testing")
    rows = [
        (verdict.measurements[name], value, group)
        for verdict, value, group in zip(
            verdicts, dataset.numbers(column), dataset.groups, strict=True
        )
        if not (isinstance(verdict, BeltgradeError) or math.isnan(value))
        and name in verdict.measurements
    ]
    if not rows:
        return BagScore(name, 0, None, 0)
    estimates, values, groups = zip(*rows, strict=True)
    bags = Bags.of(values, groups)
    means = bags.means(np.array(estimates))
    misses = np.abs(means - bags.values)
    within = sum(misses <= list(map(precision.margin, means, np.bincount(bags.of_frame))))
    return BagScore(name, len(misses), float(misses.mean()), int(within))
