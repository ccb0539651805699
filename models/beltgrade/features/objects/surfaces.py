"""What the surfaces of many objects say of them: tones, markings and colour, belt excluded.

Channels are logarithms, so a brighter or more tinted lamp shifts them but changes no contrast.
"""

import math

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import VECTOR_SUMS, inline, kernel, reads, writes
from beltgrade.errors import BeltgradeError
from beltgrade.features.objects.outlines import DEPTH_UNITS
from beltgrade.features.objects.views import Views

_LIFT = 16  # grey levels added before the logarithm, which would otherwise magnify dark noise
_LOGS = np.log(np.arange(256) + _LIFT).astype(np.float32)
_RIM = 1.5 * DEPTH_UNITS  # so near the outline, pixels are partly belt
_LAYERS = 5
_SCALES = 4  # blurs with deviations of about 0.7, 1.6, 3 and 6.5 pixels
_WIDEST_GAP = 2 ** (_SCALES - 1)
_SHARES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
_BINS = 128
_PER_LEVEL = 1 / 128

_LEVELS = 3 + len(_SHARES) + 6
TONE = _LEVELS + _LAYERS
MARKINGS = 8 * _SCALES
_PLAIN = 3 + len(_SHARES)
TINT = 2 * _LEVELS + 6 + 4 * _SCALES + 2 * _PLAIN
HUES = range(2 * _LEVELS + 3, 2 * _LEVELS + 5)  # where they lie among the values of the tint


def measure_surfaces(views: Views, colour: bool) -> Floats:
    """Each view's tone and markings and, with `colour`, its tint."""
    if colour and len(views.pixels) == 1:
        raise BeltgradeError("these features need a colour image, and this one is grey")
    values = np.zeros((len(views), TONE + MARKINGS + colour * TINT))
    _measure(views.pixels, views.outlines[1], views.layout, views.belts, _LOGS, values)
    return values


@inline
def _levels(values: Floats, belt: float, counts: Integers, out: Floats) -> tuple[float, float]:
    """The mean, alone and against the belt; the spread; and quantiles about the mean.

    Where `out` has room, three of the quantiles follow, each alone and against the belt.
    """
    total = squares = np.float32(0)
    for i in range(len(values)):
        offset = values[i] - values[0]
        total, squares = total + offset, squares + offset * offset
    mean = values[0] + total / len(values)
    deviation = (
        math.sqrt(max(float(squares / len(values) - (total / len(values)) ** 2), 0.0)) + 0.003
    )
    out[0], out[1], out[2] = mean, mean - belt, math.log(deviation)
    counts[:] = 0
    scale = np.float32(_BINS / (12 * deviation))
    start = np.float32(_BINS / 2 - mean * scale)
    for i in range(len(values)):
        counts[np.uint64(min(max(int(values[i] * scale + start), 0), _BINS - 1))] += 1
    below = index = 0
    for k, share in enumerate(_SHARES):
        while below + counts[index] < share * len(values):
            below, index = below + counts[index], index + 1
        out[3 + k] = (index + (share * len(values) - below) / counts[index] - _BINS / 2) / scale
    for k in range(3 if len(out) > _PLAIN else 0):
        level = mean + out[4 + 2 * k]
        out[_PLAIN + 2 * k], out[_PLAIN + 2 * k + 1] = level, level - belt
    return float(mean), deviation


@inline
def _blur(
    image: Floats, weights: Floats, gap: int, stride: int, spare: Floats, out: Floats
) -> None:
    """Filter image times weights with [1 2 1] both ways, its taps `gap` apart.

    All are flat. `spare` has zeros for _WIDEST_GAP rows before and after.
    """
    middle, count = spare[_WIDEST_GAP * stride :], len(out)
    for i in range(count):
        out[i] = image[i] * weights[i]
    own, after, inner = out[gap:], out[2 * gap :], middle[gap:]
    for i in range(gap):
        middle[i] = middle[count - 1 - i] = 0
    for i in range(count - 2 * gap):
        inner[i] = out[i] + after[i] + own[i] + own[i]
    above, below = spare[(_WIDEST_GAP - gap) * stride :], middle[gap * stride :]
    for i in range(count):
        out[i] = above[i] + below[i] + middle[i] + middle[i]


@inline
def _markings(finer: Floats, coarser: Floats, core: Floats, stride: int, out: Floats) -> float:
    """How strong, sparse and dark the detail that a blur removed; edges, ridges and spots left."""
    weights, before = core[stride + 1 :], finer[stride + 1 :]
    above, row, below = coarser, coarser[stride:], coarser[2 * stride :]
    half, zero = np.float32(0.5), np.float32(0)
    area = size = power = dark = peaks = slope = saddle = bulge = dip = zero
    for i in range(len(coarser) - 2 * stride - 2):
        weight, centre = weights[i], row[i + 1]
        detail = weight * (before[i] - centre)
        area, size, power = area + weight, size + abs(detail), power + detail * detail
        dark += detail * (detail if detail < zero else zero)
        peaks += (detail * detail) * (detail * detail)
        dx, dy = row[i + 2] - row[i], below[i + 1] - above[i + 1]
        xx = (row[i + 2] - centre) + (row[i] - centre)
        yy = (below[i + 1] - centre) + (above[i + 1] - centre)
        xy = half * ((below[i + 2] - below[i]) - (above[i + 2] - above[i]))
        slope += weight * np.sqrt(dx * dx + dy * dy)
        saddle += weight * np.sqrt((xx - yy) * (xx - yy) + xy * xy)
        bulge, dip = bulge + weight * abs(xx + yy), dip + weight * (xx + yy)
    count = max(float(area), 1.0)
    strength = math.sqrt(power / count) + 1e-4
    slopes, saddles, bulges = slope / count + 1e-4, saddle / count + 1e-5, bulge / count + 1e-5
    out[0], out[1], out[2] = math.log(strength), size / count / strength, dark / count / strength**2
    out[3], out[4] = math.log(peaks / count / strength**4 + 1), math.log(slopes)
    out[5], out[6], out[7] = (
        math.log(saddles / slopes),
        math.log(bulges / saddles),
        dip / count / saddles,
    )
    return strength


@kernel(
    reads("uint8", 2),
    reads("uint8", 1),
    reads("int64", 2),
    reads("float64", 2),
    reads("float32", 1),
    writes("float64", 2),
    fastmath=VECTOR_SUMS,
)
def _measure(
    pixels: Pixels, depths: Pixels, layout: Integers, belts: Floats, logs: Floats, values: Floats
) -> None:
    channels = 3 if values.shape[1] > TONE + MARKINGS else 1
    counts, layers, spreads = np.empty(_BINS, np.int64), np.empty((2, _LAYERS)), np.empty((2, 3))
    for k, row in enumerate(values):
        first, height, width = layout[k, 0], layout[k, 1], layout[k, 2]
        deepest = depths[first : first + height * width].max()
        if not deepest:
            continue
        # Rows are run together into one line, far enough apart that no blur joins them.
        stride = width + _WIDEST_GAP
        size = height * stride + _WIDEST_GAP
        planes = np.zeros((2 * channels + 3, size), np.float32)
        inside, core, weights = planes[-1], planes[-2], planes[-3]
        spare = np.zeros(size + 2 * _WIDEST_GAP * stride, np.float32)
        samples, count = np.empty((5, size), np.float32), 0
        layers[:], rim, per_depth = 0, min(_RIM, deepest / 2), 0.999 * _LAYERS / deepest
        for y in range(height):
            for x in range(width):
                source, at = (
                    np.uint64(first + y * width + x),
                    np.uint64(y * stride + x + _WIDEST_GAP),
                )
                depth = depths[source]
                if not depth:
                    continue
                grey = np.uint64(pixels[0, source])
                if len(pixels) == 3:
                    r, g, b = pixels[0, source], pixels[1, source], pixels[2, source]
                    grey = np.uint64((19595 * r + 38470 * g + 7471 * b + 32768) >> 16)
                    if channels == 3:
                        planes[1, at] = logs[r] - logs[g]
                        planes[2, at] = (logs[r] + logs[g]) * np.float32(0.5) - logs[b]
                        samples[3, np.uint64(count)] = (np.int32(r) - np.int32(g)) * _PER_LEVEL
                        samples[4, np.uint64(count)] = (0.5 * (r + g) - b) * _PER_LEVEL
                planes[0, at], inside[at], layer = logs[grey], 1, np.uint64(depth * per_depth)
                layers[0, layer] += logs[grey]
                layers[1, layer] += 1
                if depth > rim:
                    for channel in range(channels):
                        samples[channel, np.uint64(count)] = planes[channel, at]
                    core[at], count = 1, count + 1

        tint = row[TONE + MARKINGS :]
        for channel in range(channels):
            belt = math.log(belts[k].sum() / belts.shape[1] + _LIFT)
            if channel:
                red, green = math.log(belts[k, 0] + _LIFT), math.log(belts[k, 1] + _LIFT)
                belt = (
                    red - green
                    if channel == 1
                    else (red + green) / 2 - math.log(belts[k, 2] + _LIFT)
                )
            out = tint[(channel - 1) * _LEVELS :] if channel else row
            spreads[0, channel], spreads[1, channel] = _levels(
                samples[channel, :count], belt, counts, out
            )
        mean = layers[0].sum() / layers[1].sum()
        for ring in range(_LAYERS):
            row[_LEVELS + ring] = (layers[0, ring] - mean * layers[1, ring]) / max(
                layers[1, ring], 1
            )
        if channels == 3:
            mixed = tint[2 * _LEVELS :]
            for column, (a, b) in enumerate(((0, 1), (0, 2), (1, 2))):
                one, other, product = samples[a], samples[b], 0.0
                for i in range(count):
                    product += (one[i] - spreads[0, a]) * (other[i] - spreads[0, b])
                mixed[column] = product / (count * spreads[1, a] * spreads[1, b])
            # Plain differences of the channels too: in them, a dark stain is a weak one.
            red, green, blue = belts[k, 0], belts[k, 1], belts[k, 2]
            for column, belt in enumerate((red - green, (red + green) / 2 - blue)):
                out = tint[TINT - (2 - column) * _PLAIN :][:_PLAIN]
                _levels(samples[3 + column, :count], belt * _PER_LEVEL, counts, out)
            mixed[3] = math.atan2(tint[0], tint[_LEVELS] + 0.02)
            mixed[4] = math.atan2(tint[1], tint[_LEVELS + 1] + 0.02)
            mixed[5] = math.log(math.hypot(tint[1], tint[_LEVELS + 1]) + 0.02)

        for scale in range(_SCALES):
            finer, coarser = planes[scale % 2 * channels :], planes[(scale + 1) % 2 * channels :]
            # Blurring the mask too, and dividing by it, keeps the belt out of every scale.
            for channel in range(-1, channels):
                blurred = weights if channel < 0 else coarser[channel]
                _blur(
                    inside if channel < 0 else finer[channel],
                    inside,
                    2**scale,
                    stride,
                    spare,
                    blurred,
                )
                for i in range(0 if channel < 0 else size):
                    blurred[i] /= weights[i] + np.float32(1e-9)
            light, smooth = finer[0], coarser[0]
            strength = _markings(light, smooth, core, stride, row[TONE + 8 * scale :])
            for channel in range(1, channels):
                before, after = finer[channel], coarser[channel]
                power = shared = np.float32(0)
                for i in range(size):
                    detail = core[i] * (before[i] - after[i])
                    power, shared = (
                        power + detail * detail,
                        shared + detail * (light[i] - smooth[i]),
                    )
                stains, column = (
                    math.sqrt(power / count) + 1e-4,
                    2 * _LEVELS + 4 + 4 * scale + 2 * channel,
                )
                tint[column], tint[column + 1] = (
                    math.log(stains),
                    shared / (count * stains * strength),
                )
