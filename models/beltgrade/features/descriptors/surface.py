"""What a part's surface says of it: its tones, its markings and its colour, belt excluded.

Channels are logarithms, so a brighter or more tinted lamp shifts them but changes no contrast.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np

from beltgrade.arrays import Floats, Pixels
from beltgrade.compiled import VECTOR_SUMS, kernel, reads, writes
from beltgrade.features.block import Pass
from beltgrade.features.descriptors.colour import colour_of
from beltgrade.features.descriptors.part_block import PartBlock, part_pass, quantiles
from beltgrade.features.parts.view import PartView

_LIFT = 16  # grey levels added before the logarithm, which would otherwise magnify dark noise
_LOGS = np.log(np.arange(256) + _LIFT).astype(np.float32)
_RIM_PX = 2  # so near the outline, pixels are partly belt
_SAMPLES = 1500  # quantiles read at least so many pixels, evenly spread
_LAYERS = 5
_SCALES = 5  # blurs with deviations of about 1, 2, 5, 9 and 18 pixels
_CURVED_SCALES = 4
_TINTED_SCALES = [1, 2, 4]
_TAILS = (0.02, 0.25, 0.75, 0.98)
_SPAN = (0.05, 0.5, 0.95)
_HUES = range(20, 20 + 2 * len(_SPAN))  # where they lie among the values of the tint

_LENGTHS = {
    "tone": 9 + _LAYERS,
    "markings": 3 * _SCALES + 4 * _CURVED_SCALES,
    "tint": 31 + 4 * len(_TINTED_SCALES),
}


class PartSurface(PartBlock):
    kind: Literal["part_surface"] = "part_surface"
    aspect: Literal["tone", "markings", "tint"]
    lengths = _LENGTHS

    @property
    def needs_colour(self) -> bool:
        return self.aspect == "tint"

    @property
    def angles(self) -> range:
        return _HUES if self.aspect == "tint" else range(0)

    @classmethod
    def plan(cls, blocks: Sequence[Self]) -> Pass:
        colour = any(block.needs_colour for block in blocks)

        def measure(view: PartView) -> list[Floats]:
            surface = _Surface(view, colour)
            aspects = {"tone": surface.tone, "markings": surface.markings, "tint": surface.tint}
            return [aspects[block.aspect]() for block in blocks]

        return part_pass(blocks, measure)


class _Surface:
    def __init__(self, view: PartView, colour: bool) -> None:
        self.view = view
        self.channels = np.empty((3 if colour else 1, *view.inside.shape), np.float32)
        _LOGS.take(view.grey(), out=self.channels[0], mode="clip")
        if colour:
            _log_ratios(colour_of(view), _LOGS, self.channels)
        self.deepest_px = view.depth_px.max()
        self.core = view.depth_px > min(_RIM_PX, self.deepest_px / 2)
        places = np.flatnonzero(self.core)
        places = places[:: max(1, len(places) // _SAMPLES)]
        self.samples = self.channels.reshape(len(self.channels), -1).take(places, axis=1)

    def tone(self) -> Floats:
        """Brightness, alone and against the belt, and how it changes from rim to middle."""
        light = self.samples[0]
        own = quantiles(light, (0.5, *_TAILS, *_SPAN))
        own[-len(_SPAN) :] -= np.log(self.view.belt.mean() + _LIFT)
        sums, counts = layers = np.zeros((2, _LAYERS))
        _sum_layers(self.view.depth_px, 0.999 * _LAYERS / self.deepest_px, self.channels[0], layers)
        profile = (sums - counts * (sums.sum() / counts.sum())) / np.maximum(counts, 1)
        return np.concatenate([own, [np.log(light.std() + 0.01)], profile])

    def markings(self) -> Floats:
        """At each scale: how strong, how sparse and how dark the detail; edges, ridges or spots."""
        size, power, dark_power, slope, saddle, bulge, dip = self._scale_means[:, :7].T
        strength = np.sqrt(power) + 1e-4
        detail = [np.log(strength), size / strength, dark_power / strength**2]
        slope, saddle, bulge = slope + 1e-5, saddle + 1e-6, bulge + 1e-6
        curves = [np.log(slope), np.log(saddle / slope), np.log(bulge / saddle), dip / saddle]
        return np.concatenate([*detail, *(curve[:_CURVED_SCALES] for curve in curves)])

    def tint(self) -> Floats:
        """Red against green and yellow against blue, alone and against the belt, and stains."""
        red, green, blue = np.log(self.view.belt + _LIFT)
        belt = np.array([red - green, (red + green) / 2 - blue])[:, None]
        tints = self.samples[1:]
        means = tints.mean(axis=1, keepdims=True)
        levels = np.hstack([means, [quantiles(tint, _TAILS) for tint in tints]])
        hues = [quantiles(np.arctan2(a, b + 0.02), _SPAN) for a, b in (tints, tints - belt)]
        centred = self.samples - self.samples.mean(axis=1, keepdims=True)
        covariance = centred @ centred.T / centred.shape[1]
        deviations = np.sqrt(covariance.diagonal()) + 0.003
        correlations = (covariance / np.outer(deviations, deviations))[[0, 0, 1], [1, 2, 2]]

        scales = self._scale_means[_TINTED_SCALES]
        strengths = np.sqrt(scales[:, 7::2]) + 1e-4
        with_light = scales[:, 8::2] / (strengths * (np.sqrt(scales[:, 1:2]) + 1e-4))
        whole = [levels, levels - belt, *hues, np.log(deviations[1:]), correlations]
        return np.concatenate([*whole, np.log(strengths), with_light], axis=None)

    @cached_property
    def _scale_means(self) -> Floats:
        """A row for each scale: the means over the core of what `_sum_detail` adds up."""
        count, core = len(self.channels), self.core.astype(np.float32)
        # One allocation: fresh memory for each scale would cost more than the blurs.
        planes = np.empty((3 * count + 1, *core.shape), np.float32)
        spare, weighted = (planes[:count], planes[count : 2 * count]), planes[2 * count :]
        # Blurring the mask too, and dividing by it, keeps the belt out of every scale.
        weighted[-1] = self.view.inside
        np.multiply(self.channels, weighted[-1], out=weighted[:-1])
        finer, sums = self.channels, np.zeros((_SCALES, 11))
        for scale in range(_SCALES):
            coarser = spare[scale % 2]
            _blur(weighted, 2**scale, coarser)
            _sum_detail(finer, coarser, core, sums[scale])
            finer = coarser
        return np.asarray(sums / core.sum())


@kernel(reads("uint8", 3), reads("float32", 1), writes("float32", 3))
def _log_ratios(rgb: Pixels, logs: Floats, channels: Floats) -> None:
    for y, x in np.ndindex(rgb.shape[0], rgb.shape[1]):
        red, green, blue = logs[rgb[y, x, 0]], logs[rgb[y, x, 1]], logs[rgb[y, x, 2]]
        channels[1, y, x] = red - green
        channels[2, y, x] = (red + green) * np.float32(0.5) - blue


@kernel(
    reads("float32", 2), "float32", reads("float32", 2), writes("float64", 2), fastmath=VECTOR_SUMS
)
def _sum_layers(depth_px: Floats, layers_per_px: float, light: Floats, sums: Floats) -> None:
    """Add up the light, and count the pixels, in each layer of the part."""
    one, zero = np.float32(1), np.float32(0)
    for y, layer in np.ndindex(len(light), _LAYERS):
        depths, values = depth_px[y], light[y]
        total = count = zero
        for x in range(len(values)):
            within = (depths[x] > 0) & (np.int32(depths[x] * layers_per_px) == np.int32(layer))
            weight = one if within else zero
            total, count = total + weight * values[x], count + weight
        sums[0, layer] += total
        sums[1, layer] += count


@kernel(writes("float32", 3), "int64", writes("float32", 3))
def _blur(planes: Floats, gap: int, ratios: Floats) -> None:
    """Filter both axes with [1 4 6 4 1] / 16, its taps `gap` apart. Outside is zero.

    `ratios` gets each of the other planes divided by the last.
    """
    _, height, width = planes.shape
    rows = np.zeros((height + 4 * gap, width), np.float32)
    line = np.zeros(width + 4 * gap, np.float32)
    outer, inner, middle = np.float32(1 / 16), np.float32(4 / 16), np.float32(6 / 16)
    for k in range(len(planes)):
        a, b, c, d, e = line[0:], line[gap:], line[2 * gap :], line[3 * gap :], line[4 * gap :]
        for y in range(height):
            source, out = planes[k, y], rows[y + 2 * gap]
            for x in range(width):
                c[x] = source[x]
            for x in range(width):
                out[x] = outer * (a[x] + e[x]) + inner * (b[x] + d[x]) + middle * c[x]
        flat, out, step = rows.reshape(-1), planes[k].reshape(-1), gap * width
        a, b, c, d, e = flat[0:], flat[step:], flat[2 * step :], flat[3 * step :], flat[4 * step :]
        for i in range(len(out)):
            out[i] = outer * (a[i] + e[i]) + inner * (b[i] + d[i]) + middle * c[i]
    last = planes[-1].reshape(-1)
    for k in range(len(ratios)):
        blurred, out = planes[k].reshape(-1), ratios[k].reshape(-1)
        for i in range(len(out)):
            out[i] = blurred[i] / (last[i] + np.float32(1e-9))


@kernel(*[reads("float32", 3)] * 2, reads("float32", 2), writes("float64", 1), fastmath=VECTOR_SUMS)
def _sum_detail(finer: Floats, coarser: Floats, core: Floats, sums: Floats) -> None:
    """Add up the detail that a blur removed, and the slopes and curvatures that it left.

    Rows are run together into one line. The wrapped ends lie in the margin, outside the core.
    """
    width = core.shape[1]
    weights, light = core.reshape(-1)[width + 1 :], coarser[0].reshape(-1)
    above, row, below = light[0:], light[width:], light[2 * width :]
    before = finer[0].reshape(-1)[width + 1 :]
    count = len(light) - 2 * width - 2
    half = np.float32(0.5)
    size = power = dark_power = slope = saddle = bulge = dip = np.float32(0)
    for i in range(count):
        weight, centre = weights[i], row[i + 1]
        detail = weight * (before[i] - centre)
        size += abs(detail)
        power += detail * detail
        dark_power += detail * min(detail, np.float32(0))
        dx, dy = row[i + 2] - row[i], below[i + 1] - above[i + 1]
        xx = (row[i + 2] - centre) + (row[i] - centre)
        yy = (below[i + 1] - centre) + (above[i + 1] - centre)
        xy = half * ((below[i + 2] - below[i]) - (above[i + 2] - above[i]))
        slope += weight * half * np.sqrt(dx * dx + dy * dy)
        saddle += weight * half * np.sqrt((xx - yy) * (xx - yy) + xy * xy)
        bulge += weight * half * abs(xx + yy)
        dip += weight * half * (xx + yy)
    sums[:7] = np.array([size, power, dark_power, slope, saddle, bulge, dip])
    for k in range(1, len(finer)):
        tinted, blurred = finer[k].reshape(-1)[width + 1 :], coarser[k].reshape(-1)[width + 1 :]
        power = shared = np.float32(0)
        for i in range(count):
            detail = weights[i] * (tinted[i] - blurred[i])
            power += detail * detail
            shared += detail * (before[i] - row[i + 1])
        sums[5 + 2 * k], sums[6 + 2 * k] = power, shared
