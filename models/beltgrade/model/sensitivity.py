"""How far a sensitivity moves the border between classes, and how well its cost is known."""

import math
from collections.abc import Sequence

import numpy as np

from beltgrade.model.header import Scores

_Z = 1.96  # for 95% ranges
_LEAST_PROBABILITY = 1e-5  # held-out ones are rounded to this
# Classes that part cleanly all get nearly the same odds. Their own spread would make the
# sensitivity idle, so a class's middle is taken to lie no more spreads than this from the border.
_MOST_SPREADS = 2.4


def odds_powers(scores: Scores, is_reject: Sequence[bool]) -> tuple[float, float]:
    """Powers of the sensitivity's odds, below 0.5 and above it.

    With them, 0.1 moves the border one spread of held-out rejects towards those, and 0.9 one spread
    of good product towards that. Plain odds could step over a whole class at once, since a model
    of few labels gives all its frames much the same modest probability.
    """
    rejects = np.array(is_reject)
    bad = rejects[scores.truth]
    if bad.all() or not bad.any():
        return 1.0, 1.0
    logs = np.log(np.maximum(scores.probabilities, _LEAST_PROBABILITY))
    leads = logs[:, rejects].max(axis=1) - logs[:, ~rejects].max(axis=1)
    below, above = (
        float(max(side.std(), abs(np.median(side)) / _MOST_SPREADS, 1e-3)) / math.log(9)
        for side in (leads[bad], leads[~bad])
    )
    return below, above


def likely_range(share: float, count: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share that was seen among so many."""
    centre = count * share + _Z**2 / 2
    margin = _Z * math.sqrt(count * max(share * (1 - share), 0) + _Z**2 / 4)
    low, high = ((centre + sign * margin) / (count + _Z**2) for sign in (-1, 1))
    return max(min(low, share), 0.0), min(max(high, share), 1.0)
