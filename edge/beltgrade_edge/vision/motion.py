"""Whether a picture has texture, and whether that moved between two pictures."""

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.compiled import kernel, reads

SHIFT_PX = 8
SAMPLED_ROWS, SAMPLED_COLUMNS = 32, 96
LEAST_TEXTURE = 10.0  # grey levels, well above sensor noise
STILL, MOVED = 0.3, 0.7  # shares of the texture


def has_moved(before: Pixels, after: Pixels) -> bool | None:
    """None if the pictures do not show it, as on a plain, empty belt.

    The change is compared with the texture: the change that a shift of a few rows would make.
    Side rails and uneven light have none, so they never make a belt seem to stand.
    """
    if before.shape != after.shape:
        return None
    rows = len(after)
    change, texture, count = _squared_differences(
        np.ascontiguousarray(before).reshape(rows, -1),
        np.ascontiguousarray(after).reshape(rows, -1),
    )
    if texture < count * LEAST_TEXTURE**2 or not change:  # a frozen camera shows nothing either
        return None
    if change > MOVED**2 * texture:
        return True
    return False if change < STILL**2 * texture else None


def line_has_moved(before: Pixels, after: Pixels) -> bool | None:
    """The same for two lines of a line-scan camera, whose texture lies across the belt."""
    levels = after.astype(np.float32)
    texture = float(np.mean((levels[SHIFT_PX:] - levels[:-SHIFT_PX]) ** 2))
    change = float(np.mean((levels - before) ** 2))
    if max(texture, change) < LEAST_TEXTURE**2:
        return None
    if change > MOVED**2 * texture:
        return True
    return False if change < STILL**2 * texture else None


def is_plain(pixels: Pixels) -> bool:
    """Whether it has no texture along the belt. Fog leaves only uneven light and soft patches."""
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    _, texture, count = _squared_differences(rows, rows)
    return texture < count * LEAST_TEXTURE**2


@kernel(reads("uint8", 2), reads("uint8", 2))
def _squared_differences(before: Pixels, after: Pixels) -> tuple[int, int, int]:
    """Sums over a grid of samples: between the pictures, and within the later one; and a count."""
    height, width = after.shape
    change = texture = count = 0
    for y in range(0, height - SHIFT_PX, max(4, height // SAMPLED_ROWS)):
        for x in range(0, width, max(4, width // SAMPLED_COLUMNS)):
            level = np.int64(after[y, x])
            change += int((level - np.int64(before[y, x])) ** 2)
            texture += int((level - np.int64(after[y + SHIFT_PX, x])) ** 2)
            count += 1
    return change, texture, count
