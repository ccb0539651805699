"""Dark and flat-field correction. Frames saved for training pass through it too."""

import numpy as np
from numpy.typing import NDArray

from beltgrade.arrays import Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.calibration import Calibration, unpack_image

MAX_GAIN = 8  # a pixel dimmer than this shows only noise


class Correction:
    """(frame - dark) * mean(flat - dark) / (flat - dark), which keeps the overall brightness."""

    def __init__(self, calibration: Calibration, shape: tuple[int, ...]) -> None:
        self._active = calibration.correction != "none"
        if not self._active:
            return
        dark = _reference(calibration.dark_png, shape)
        lit = np.maximum(_reference(calibration.flat_png, shape) - dark, 1)
        gain = np.minimum(lit.mean(axis=(0, 1), dtype=np.float64) / lit, MAX_GAIN)
        self._dark = dark.astype(np.uint8).ravel()
        self._gain = gain.astype(np.float32).ravel()
        self._shape = shape
        self(np.zeros(shape, np.uint8))  # loads the kernel now rather than at the first frame

    def __call__(self, pixels: Pixels) -> Pixels:
        if not self._active:
            return pixels
        if pixels.shape != self._shape:
            raise _other_size(self._shape, pixels.shape)
        corrected = np.empty(pixels.shape, np.uint8)
        _correct(pixels.ravel(), self._dark, self._gain, corrected.ravel())
        return corrected


def _reference(packed: str | None, shape: tuple[int, ...]) -> NDArray[np.float32]:
    pixels = unpack_image(packed) if packed else np.zeros(shape, np.uint8)
    if pixels.shape != shape:
        raise _other_size(pixels.shape, shape)
    return pixels.astype(np.float32)


def _other_size(measured: tuple[int, ...], now: tuple[int, ...]) -> BeltgradeError:
    return BeltgradeError(
        f"the flat field was measured on pictures of shape {measured}, and they are now {now}; "
        "measure it again with `beltgrade calibrate`"
    )


@kernel(reads("uint8", 1), reads("uint8", 1), reads("float32", 1), writes("uint8", 1))
def _correct(pixels: Pixels, dark: Pixels, gain: NDArray[np.float32], out: Pixels) -> None:
    for i in range(len(pixels)):
        value = (np.float32(pixels[i]) - np.float32(dark[i])) * gain[i] + np.float32(0.5)
        out[i] = np.int32(min(max(value, np.float32(0)), np.float32(255)))
