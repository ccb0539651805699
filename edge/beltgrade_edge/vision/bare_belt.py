"""The evidence that a picture with nothing in it shows bare belt, rather than fog."""

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.model.verdict import Box
from beltgrade_edge.config.calibration import ImageStats
from beltgrade_edge.vision.image_health import BLACK, grey_of, image_stats, looks_like

PART_MARGIN_PX = 8
LEAST_GAPS = 0.03  # of a picture
DARKEST_SHARE = 0.4  # of the highlights: gaps that are any brighter may be product


class BareBelt:
    """One lane's belt as `calibrate empty` measured it, or else as seen beside sharp product."""

    def __init__(self, measured: ImageStats | None, seen: ImageStats | None) -> None:
        self._measured = measured
        self._product: tuple[Pixels, Box | None] | None = None
        self._looked = seen is not None
        self.seen = seen
        # Gaps in bulk product may lie in shadow, so they cannot prove that a picture is not belt.
        self.certain = measured is not None

    def note_product(self, pixels: Pixels, part: Box | None) -> None:
        """A picture that is known to be good. The belt in it is looked for only when needed."""
        if self._measured is None:
            self._product = pixels, part
            if not self._looked:
                self._look()

    def matches(self, stats: ImageStats) -> bool:
        if self._product and not looks_like(self.seen, stats):
            self._look()
        found = looks_like(self._measured or self.seen, stats)
        self.certain |= found
        return found

    def _look(self) -> None:
        assert self._product
        (pixels, part), self._product, self._looked = self._product, None, True
        grey = grey_of(pixels)
        belt = _beside(grey, part) if part else _in_gaps(grey)
        # A dead lamp would look like a black belt.
        if belt and belt.brightness > 2 * BLACK:
            self.seen = belt
            self.certain |= part is not None


def _beside(grey: Pixels, part: Box) -> ImageStats | None:
    rows = slice(max(0, part.top - PART_MARGIN_PX), part.bottom + PART_MARGIN_PX)
    columns = slice(max(0, part.left - PART_MARGIN_PX), part.right + PART_MARGIN_PX)
    rest = max(np.delete(grey, rows, 0), np.delete(grey, columns, 1), key=lambda x: x.size)
    return image_stats(rest) if min(rest.shape) >= PART_MARGIN_PX else None


def _in_gaps(grey: Pixels) -> ImageStats | None:
    """The 4x4 blocks that lie wholly at the picture's darkest level."""
    rows, columns = grey.shape[0] // 4, grey.shape[1] // 4
    step = max(1, rows // 32)  # enough to judge by, and quick in a large picture
    blocks = grey[: 4 * rows, : 4 * columns].reshape(rows, 4, columns, 4)[::step]
    means, highest = blocks.mean(axis=(1, 3)), blocks.max(axis=(1, 3))
    darkest = np.percentile(means, 100 * LEAST_GAPS / 2)
    gaps = means[highest <= 1.1 * darkest + BLACK]
    if gaps.size < LEAST_GAPS * means.size or darkest > DARKEST_SHARE * means.max():
        return None
    return ImageStats(brightness=float(gaps.mean()), contrast=float(gaps.std()), sharpness=0)
