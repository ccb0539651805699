"""A frame without its spots, to tell a foreign body from a frame that is strange all over."""

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.spots.detector import Findings

_MOST_COVERED = 0.25  # of the frame; the rest must speak for all of it


def cover_spots(frame: Pixels, found: Findings) -> Pixels | None:
    """A copy in which each rejected spot is hidden by product from beside it.

    None if there is no such spot, or if they fill much of the frame. One that is hemmed in stays.
    """
    (height, width), margin = frame.shape[:2], found.cell_px
    taken, windows = np.zeros((height, width), bool), []
    for box in (spot.box for spot in found.spots if spot.anomaly > 1):
        top, bottom = max(box.top - margin, 0), min(box.bottom + margin, height)
        left, right = max(box.left - margin, 0), min(box.right + margin, width)
        taken[top:bottom, left:right] = True
        windows.append((top, left, bottom - top, right - left))
    if not windows or np.count_nonzero(taken) > _MOST_COVERED * taken.size:
        return None
    covered = frame.copy()
    for top, left, rows, columns in windows:
        # Along the belt first, where the light is the same, and then the nearest place across it.
        beside = [(y, left) for y in _steps(top, rows, height)]
        for y, x in beside + [(top, x) for x in _steps(left, columns, width)]:
            source = np.s_[y : y + rows, x : x + columns]
            if not taken[source].any():
                covered[top : top + rows, left : left + columns] = frame[source]
                break
    return covered


def _steps(start: int, length: int, side: int) -> list[int]:
    """Where else a window may start along a side, whole lengths away, the nearest first."""
    return sorted(range(start % length, side - length + 1, length), key=lambda at: abs(at - start))[
        1:
    ]
