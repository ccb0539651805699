"""Telling which of the boxes that somebody drew is meant for which object."""

import numpy as np
from numpy.typing import ArrayLike

_INSIDE = 0.5  # of the smaller of a drawn box and an object's, which must lie in the other


def pair_boxes(found: ArrayLike, drawn: ArrayLike, least_overlap: float = 0) -> list[int | None]:
    """For each object's box, the index of its drawn one. Rows are left, top, right and bottom.

    A box names one object, whether it is loose or round a flaw on it. A pair must also share
    `least_overlap` of the area that the two cover.
    """
    objects, given = np.reshape(found, (-1, 1, 4)), np.reshape(drawn, (-1, 4))
    if not (len(objects) and len(given)):
        return [None] * len(objects)
    sides = np.minimum(objects[..., 2:], given[:, 2:]) - np.maximum(objects[..., :2], given[:, :2])
    shared = sides.clip(0).prod(axis=-1)
    own, theirs = ((box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (objects, given))
    fit = shared / np.maximum(own + theirs - shared, 1e-12)
    fit *= (shared >= _INSIDE * np.minimum(own, theirs)) & (fit >= least_overlap)
    fit *= fit == fit.max(axis=0)
    return [int(row.argmax()) if row.any() else None for row in fit]
