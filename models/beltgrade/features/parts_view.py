"""A part that has been found, cropped and turned so that its long axis lies along the rows."""

import math

import numpy as np

from beltgrade.arrays import Flags, Floats, Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.features.parts_belt import Belt, Window
from beltgrade.features.pyramid import Pyramid

_MARGIN_PX = 4


class Part:
    def __init__(
        self, pixels: Pixels, belt: Belt, window: Window, cover: Floats, cut_off: bool
    ) -> None:
        self.cut_off = cut_off
        self._pixels, self._window, self._cover = pixels, window, cover
        rows, columns = np.nonzero(cover > 0.5)
        ys_px, xs_px = window.centres_px()
        ys, xs = ys_px[rows], xs_px[columns]
        self.centre_px = (float(ys.mean()), float(xs.mean()))
        self._offsets = (xs - self.centre_px[1]) + 1j * (ys - self.centre_px[0])
        self.belt = belt.colour(np.array(self.centre_px[:1]), np.array(self.centre_px[1:])).ravel()
        self._angle = float(np.angle(self._offsets @ self._offsets)) / 2

    def view(self) -> Pyramid:
        return self._render(self._angle)

    def other_views(self) -> list[Pyramid]:
        return [self._render(self._angle + turn) for turn in (0.1, math.pi - 0.1)]

    def _render(self, angle: float, level: float = 0.5) -> Pyramid:
        turned = self._offsets * np.exp(-1j * angle)
        margin = _MARGIN_PX + self._window.step
        left, top = math.floor(turned.real.min()) - margin, math.floor(turned.imag.min()) - margin
        width = math.ceil(turned.real.max()) + margin + 1 - left
        height = math.ceil(turned.imag.max()) + margin + 1 - top
        cos, sin = math.cos(angle), math.sin(angle)
        y, x = self.centre_px
        to_frame = np.array(
            [[cos, sin, y + top * cos + left * sin], [-sin, cos, x - top * sin + left * cos]]
        )
        pixels = np.empty((height, width, self._pixels.shape[2]), np.uint8)
        _warp(self._pixels, to_frame, pixels)
        w = self._window
        to_window = to_frame.copy()
        to_window[:, 2] -= np.array([w.top, w.left]) + (w.step - 1) / 2 - w.step
        cover = np.empty((height, width, 1), np.uint8)
        _warp(np.pad((self._cover * 255).astype(np.uint8), 1)[..., None], to_window / w.step, cover)
        return Pyramid(
            pixels if pixels.shape[2] == 3 else pixels[..., 0], cover[..., 0] > 255 * level
        )


@kernel(reads("uint8", 3), reads("float64", 2), writes("uint8", 3))
def _warp(source: Pixels, to_source: Floats, out: Pixels) -> None:
    """Sample bilinearly at ``to_source @ (y, x, 1)``, repeating the source's edge."""
    height, width, channels = source.shape
    flat = source.reshape(-1)
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            v = to_source[0, 0] * y + to_source[0, 1] * x + to_source[0, 2]
            u = to_source[1, 0] * y + to_source[1, 1] * x + to_source[1, 2]
            v256 = min(max(int(256 * v + 0.5), 0), 256 * (height - 1))
            u256 = min(max(int(256 * u + 0.5), 0), 256 * (width - 1))
            down, across = v256 & 255, u256 & 255
            first = ((v256 >> 8) * width + (u256 >> 8)) * channels
            right = channels if across else 0
            below = width * channels if down else 0
            for channel in range(channels):
                i = first + channel
                upper = flat[i] * (256 - across) + flat[i + right] * across
                lower = flat[i + below] * (256 - across) + flat[i + below + right] * across
                out[y, x, channel] = (upper * (256 - down) + lower * down + 32768) >> 16
