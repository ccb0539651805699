"""Collecting training images: each of a new view of the product, and just as `run` would see it."""

import csv
import io
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.images import encode_png
from beltgrade.io.files import write_atomically
from beltgrade.io.image_files import is_hidden
from beltgrade.io.tables import spreadsheet_safe
from beltgrade.model.geometry import GEOMETRY_FILE, Geometry
from beltgrade_edge.cameras.correction import Correction
from beltgrade_edge.cameras.feed import Feed
from beltgrade_edge.commissioning.camera import frames_of
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.view import split_lanes
from beltgrade_edge.hardware import MS
from beltgrade_edge.vision.image_health import LaneWatch, grey_of, image_stats, is_flat, looks_like

PAUSE_NS = 500 * MS  # a tray must be still for this long, and a belt must have moved on for as long
CHANGED_LEVELS = 25
SMALLEST_PART = 0.002  # of the picture
STILL, NEW = 0.1, 0.5  # shares of the product's pixels that have changed
INDEX_FILE, INDEX_HEADING = "index.csv", "file,group\r\n"


def new_views(
    feed: Feed, calibration: Calibration, lanes: int, moving: bool, patience_s: float
) -> Iterator[list[Pixels]]:
    """The usable tiles of each frame that shows something new."""
    correct, watch = Correction(calibration, feed.shape), LaneWatch(calibration.empty_belt, None)
    saved = steady = None
    since_ns, deadline_s = 0, time.monotonic() + patience_s
    for frame in frames_of(feed):
        if steady is None or not (moving or _change(steady, frame.pixels) < STILL):
            steady, since_ns = frame.pixels, frame.exposed_ns
        if frame.exposed_ns - since_ns < PAUSE_NS:
            reason = "the picture never holds still; for a running belt, add --moving"
        elif saved is not None and _change(saved, frame.pixels) < NEW:
            reason = "the picture has not changed; stir the product or lay out more"
        else:
            reason = "the view is dark or empty; check the lamp and put product under the camera"
            each_stats = [
                (tile, image_stats(tile)) for tile in split_lanes(correct(frame.pixels), lanes)
            ]
            if tiles := [
                tile
                for tile, stats in each_stats
                if not (
                    watch.unlit(stats)
                    or is_flat(stats)
                    or looks_like(calibration.empty_belt, stats)
                )
            ]:
                yield tiles
                saved, deadline_s = frame.pixels, time.monotonic() + patience_s
                since_ns = frame.exposed_ns if moving else since_ns
        if time.monotonic() > deadline_s:
            raise BeltgradeError(f"nothing to save for {patience_s:g} s: {reason}")


def _change(before: Pixels, after: Pixels) -> float:
    """Changed pixels over those that stand out, so one small part counts as much as a full tray."""
    first, second = (grey_of(pixels)[::4, ::4].astype(np.int16) for pixels in (before, after))
    product = float(np.mean(np.abs(first - np.median(first)) > CHANGED_LEVELS))
    return float(np.mean(np.abs(second - first) > CHANGED_LEVELS)) / max(product, SMALLEST_PART)


class Collection:
    """A folder for `train`: one folder for each class, and lots in its index.csv."""

    def __init__(self, root: Path, label: str | None, lot: str | None) -> None:
        if label is not None and not (
            label.strip() and label.isprintable() and "/" not in label and not is_hidden(label)
        ):
            raise BeltgradeError(f"{label!r} cannot name a folder; use a label such as good")
        if lot is not None and not (label and lot.strip() and lot.isprintable()):
            raise BeltgradeError("--lot takes one line of text, and needs --label")
        self._root, self._lot = root, lot
        self.folder = root / label.strip() if label else root
        self._index = root / INDEX_FILE
        heading = INDEX_HEADING.encode()
        if lot and self._index.exists() and not self._index.read_bytes().startswith(heading):
            raise BeltgradeError(
                f"{self._index} has been edited, so lots cannot be added to it; leave out --lot"
            )
        # A Pi may not know the date, so the date alone would not keep names apart.
        self._prefix = f"{datetime.now(UTC):%Y%m%d}-{secrets.token_hex(3)}"
        self.count = 0

    def adopt(self, geometry: Geometry) -> None:
        """Record how the images are taken, for `train` to put in the model."""
        known = Geometry.of_folder(self._root)
        if known not in (Geometry(), geometry):
            raise BeltgradeError(
                f"{self._root} holds images of another size, scale, tone or correction; "
                "use a new folder"
            )
        self._root.mkdir(parents=True, exist_ok=True)
        write_atomically(self._root / GEOMETRY_FILE, geometry.model_dump_json(indent=2).encode())

    def add(self, tile: Pixels) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{self._prefix}-{self.count:04d}.png"
        write_atomically(path, encode_png(tile))
        self.count += 1
        if self._lot:
            row = io.StringIO()
            name = path.relative_to(self._root).as_posix()
            csv.writer(row).writerow([f"./{name}", spreadsheet_safe(self._lot)])
            rows = self._index.read_bytes() if self._index.exists() else INDEX_HEADING.encode()
            write_atomically(self._index, rows.rstrip(b"\r\n") + b"\r\n" + row.getvalue().encode())
        return path
