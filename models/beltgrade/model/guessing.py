"""Whether a model's held-out results show that it has learned anything."""

import math
from collections.abc import Sequence

_CLEARLY = 1.645  # standard errors; guessing gets this far one time in twenty
_USELESS = 0.9  # of guessing's error; many labels can prove a gain that is worth nothing


def is_guessing(confusion: Sequence[Sequence[float]]) -> bool:
    """True unless the balanced error is clearly below that of guessing. Rows are the truth."""
    rows = [(row[k], sum(row)) for k, row in enumerate(confusion) if sum(row)]
    if len(rows) < 2:
        return False
    error = 1 - sum(right / count for right, count in rows) / len(rows)
    chance = 1 - 1 / len(confusion)
    deviation = math.sqrt(sum(chance * (1 - chance) / count for _, count in rows)) / len(rows)
    return error > min(chance - _CLEARLY * deviation, _USELESS * chance)
