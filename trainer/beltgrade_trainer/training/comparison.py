"""Scoring a candidate and the live model on the same held-out frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

DRAWS = 4000


def score(classes: Sequence[str], truth: Sequence[str], answers: Sequence[str]) -> dict[str, Any]:
    """The confusion matrix (rows are the truth), and the balanced error with a 95% interval.

    Each class's error rate gets a Jeffreys posterior, which treats frames as independent.
    An answer outside `classes`, such as "empty", is a mistake that has no column.
    """
    confusion = np.zeros((len(classes), len(classes)), int)
    for true, answer in zip(truth, answers, strict=True):
        if answer in classes:
            confusion[classes.index(true), classes.index(answer)] += 1
    totals = np.array([truth.count(name) for name in classes])
    present = totals > 0
    right, totals = confusion.diagonal()[present], totals[present]
    error = float(np.mean(1 - right / totals))
    draws = np.random.default_rng(0).beta(totals - right + 0.5, right + 0.5, (DRAWS, len(right)))
    low, high = np.quantile(draws.mean(axis=1), [0.025, 0.975])
    return {
        "confusion": confusion.tolist(),
        "balanced_error": error,
        "interval": [min(float(low), error), max(float(high), error)],
    }
