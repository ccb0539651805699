"""Choosing which frames are most worth a label."""

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.learners.projection import components
from beltgrade.model.grading import Model

_UNFAMILIAR_EVERY = 5  # so that junk cannot take over the queue
_MAX_SHAPING_ROWS = 2000  # with long vectors, the components cost the cube of their number


def choose_to_label(model: Model | None, vectors: Floats, count: int, seed: int = 0) -> list[int]:
    """Rows that the model is unsure of and that differ from each other, best first.

    Each is drawn with a chance that grows with the model's doubt and with its distance from those
    already chosen. Up to one in five is an unfamiliar frame. With no model, only variety counts.
    """
    count = min(count, len(vectors))
    if count < 1:
        return []
    rng = np.random.default_rng(seed)
    doubt, odd = np.ones(len(vectors)), np.zeros(len(vectors), bool)
    if model is not None:
        verdicts = model.grade_vectors(vectors)
        ranked = np.sort([verdict.probabilities for verdict in verdicts], axis=1)
        doubt = ranked[:, -2] / ranked[:, -1] if len(model.classes) > 1 else doubt
        odd = np.array([verdict.unfamiliar for verdict in verdicts])
    usual = np.flatnonzero(~odd | odd.all())
    project = components(vectors[usual[:: 1 + len(usual) // _MAX_SHAPING_ROWS]])
    points = project(vectors)

    gaps, free = np.full(len(points), np.inf), np.ones(len(points), bool)
    chosen: list[int] = []
    for turn in range(1, count + 1):
        wanted = free & (odd == (turn % _UNFAMILIAR_EVERY == 0))
        # Capped at the typical gap, so that an outlier is no better than any new kind of frame.
        worth = (wanted if wanted.any() else free) * (doubt**2 * np.minimum(gaps, 2) + 1e-12)
        pick = int(rng.choice(len(points), p=worth / worth.sum()))
        chosen.append(pick)
        free[pick] = False
        gaps = np.minimum(gaps, np.square(points - points[pick]).sum(axis=1))
    return chosen
