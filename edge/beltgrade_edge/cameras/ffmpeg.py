"""What USB cameras and video files share: both are read by PyAV."""

from typing import Any, cast

import av

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.threaded import ThreadedCamera


class PyAvCamera(ThreadedCamera):
    _container: Any = None

    def _open(self, **arguments: Any) -> None:
        try:
            self._container = av.open(str(self._path), **arguments)
        except av.FFmpegError as error:
            raise BeltgradeError(
                f"{self._path} cannot be read as video ({error.strerror}); correct camera.path"
            ) from error
        if not self._container.streams.video:
            raise BeltgradeError(f"{self._path} holds no video; correct camera.path")
        self._stream = self._container.streams.video[0]

    def _pixels(self, frame: Any) -> Pixels:
        return cast(Pixels, frame.to_ndarray(format="rgb24" if self._config.colour else "gray"))

    def _release(self) -> None:
        if self._container is not None:
            self._container.close()
            self._container = None
