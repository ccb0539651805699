"""A folder of photos, laid end to end on the belt."""

import itertools
import logging
import random
import time

from beltgrade.errors import BeltgradeError
from beltgrade.images import of_one_depth, read_image
from beltgrade.io.image_files import find_images
from beltgrade_edge.cameras.threaded import ThreadedCamera
from beltgrade_edge.hardware import SECOND, Sink
from beltgrade_edge.nozzle.odometer import Track

log = logging.getLogger(__name__)

NAP_S = 0.01  # the belt may change speed meanwhile


class FolderCamera(ThreadedCamera):
    _belt: tuple[Track, float] | None = None

    def follow(self, track: Track, length_mm: float) -> None:
        """Show a photo for each length of belt, instead of at a fixed rate."""
        self._belt = track, length_mm

    def open(self) -> tuple[int, ...]:
        bits = self._config.bit_depth
        self._photos = of_one_depth(find_images([self._path]), bits if 8 < bits <= 16 else None)
        if self._config.shuffle:
            random.Random(0).shuffle(self._photos)
        problem = BeltgradeError(f"there are no images in {self._path}; correct camera.path")
        for path in self._photos:
            try:
                return read_image(path).shape
            except BeltgradeError as error:
                problem = error
        raise problem

    def _play(self, sink: Sink) -> None:
        start_ns = time.monotonic_ns()
        start_mm = self._belt[0].position_mm(start_ns) if self._belt else 0
        paths = itertools.cycle(self._photos) if self._config.repeat else self._photos
        for index, path in enumerate(paths):
            try:
                pixels = read_image(path)
                if self._belt:
                    exposed_ns = self._await_belt(start_mm + (index + 0.5) * self._belt[1])
                else:
                    exposed_ns = start_ns + round(index / self.fps * SECOND)
                if self._closing.wait(max(0, exposed_ns - time.monotonic_ns()) / SECOND):
                    return
                sink.deliver(pixels, exposed_ns, str(path.relative_to(self._path)))
            except BeltgradeError as error:
                log.warning("skipped %s: %s", path.name, error)

    def _await_belt(self, position_mm: float) -> int:
        assert self._belt
        track = self._belt[0]
        while track.position_mm(now_ns := time.monotonic_ns()) < position_mm:
            to_go_s = (track.time_ns(position_mm) - now_ns) / SECOND
            if self._closing.wait(to_go_s if 0 <= to_go_s < NAP_S else NAP_S):
                break
        return track.time_ns(position_mm)
