"""Learning which changes to a picture are harmless, and how to see the harmful ones.

A change such as blur moves every vector much the same way. A meter reads how far a frame has gone
that way, along a direction in which ordinary frames hardly vary.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.learners.familiarity import (
    ChangeCheck,
    Compression,
    Familiarity,
    SlightBlur,
    class_offsets,
    distance_limit,
    distances,
    sample_columns,
)
from beltgrade.learners.lighting import Lighting
from beltgrade.learners.projection import class_means, spreads
from beltgrade.learners.validation import sample_classes

_MAX_FRAMES = 400
_LEAST_COPIES = 120  # with fewer frames than this, each is changed in several ways
_FOLDS = 5
_RIDGE, _LIGHT_RIDGE = 0.05, 0.003  # of each feature's variance
_LIGHT_WAYS = 6
_LIGHT_WIDTH = 2  # light may stray this many times as far as in the copies
_SHIFT_NOISE = 0.15  # how much it counts against a direction that a change moves frames unevenly
_LEAST_SHARE = 0.55  # of a harmful change; less passes, however steady the training frames were
_TRUSTED_STEPS = 1.1  # of 20% more or less light
# These are in deviations of held-out frames' readings.
_CHECK_LIMIT = 4.0
_LIGHT_RANGE = 2.5  # light within it is left as it is
_LIGHT_DOUBT = 2.5  # added to the trusted steps
_CODEC_LIMIT = 4.0

# Compression is undone generously, since a video's codec moves vectors as no copy quite did.
_CODEC_WAYS, _CODEC_WIDTH, _CODEC_RIDGE = 24, 3, 0.0003
_OTHER_CODECS = 0.3  # of each feature's shift, by which it may differ
_MOST_UNDONE = 5000  # values; a longer vector's shifts would fill the model


class Shifts(NamedTuple):
    """How changes moved some frames' vectors. Each array is (frames, d), and may be empty."""

    dimmer: Floats  # by 20%
    brighter: Floats
    harmless: Floats  # by any light between those
    tinted: Floats  # by another white balance, which no meter should read
    compressed: Sequence[Floats]  # by each codec, which must not be taken for blur
    harmful: Sequence[Floats]  # the first is blur


class _Frames(NamedTuple):
    """Ordinary frames. A frame may have several rows, which share its number in `owners`."""

    rows: Floats
    owners: Integers
    classes: Integers  # of each frame
    scatter: Sequence[Floats]  # of each frame: other ways in which it might have strayed


def fit_recognition(
    vectors: Floats, classes: Integers, scatter: Sequence[Floats], shifts: Shifts, steady: Integers
) -> tuple[Lighting | None, Familiarity]:
    """The familiarity judges vectors that the lighting, if there is one, has restored.

    Both read only the columns in `steady`.
    """
    if not (len(shifts.dimmer) and len(shifts.brighter)):
        return None, Familiarity.fit(vectors, classes)
    drawn = sample_classes(classes, _MAX_FRAMES)
    vectors, classes = vectors[drawn].astype(np.float64), classes[drawn]
    columns = steady[sample_columns(len(steady))]
    values, scatter = vectors[:, columns], [scatter[frame][:, columns] for frame in drawn]
    frames = _Frames(values, np.arange(len(values)), classes, scatter)
    lighting = _fit_lighting(frames, shifts, columns)

    rng = np.random.default_rng(0)
    owners = np.tile(frames.owners, max(1, _LEAST_COPIES // len(values)))

    def copies(shift: Floats) -> Floats:
        moved = vectors[owners] + shift[rng.integers(len(shift), size=len(owners))]
        return lighting.restore(moved)[0] if lighting else moved

    lit = [copies(shifts.harmless) for _ in range(2)]
    ordinary = np.concatenate([vectors[owners], *lit])[:, columns]
    frames = frames._replace(rows=ordinary, owners=np.tile(owners, 3))
    centres, offsets = class_offsets(values, classes)
    offsets = ordinary + (offsets - values)[frames.owners]
    spread = _spread(offsets, np.concatenate(scatter))
    strayed = distances(offsets / spread)

    checks, blur = [], None
    if whole := [copies(shift) - vectors[owners] for shift in shifts.harmful]:
        harms = [harm[:, columns] for harm in whole]
        means = np.array([harm.mean(axis=0) for harm in harms])
        uneven = [_SHIFT_NOISE * (harm - mean) for harm, mean in zip(harms, means, strict=True)]
        uneven += [rows[:, columns] for rows in (shifts.tinted, *shifts.compressed) if len(rows)]
        meters, deviations = _fit_meters(frames, means, uneven)
        limits = np.maximum(_CHECK_LIMIT * deviations, _LEAST_SHARE)
        checks = [
            ChangeCheck(shift=_short(mean), meter=_short(meter), limit=limit)
            for mean, meter, limit in zip(means, meters, limits, strict=True)
        ]
        if (least := _CHECK_LIMIT * deviations[0]) < limits[0]:
            blur = SlightBlur(shift=_short(whole[0].mean(axis=0)), least=least)
    return lighting, Familiarity(
        columns=columns.tolist(),
        centres=centres.tolist(),
        spreads=spread.tolist(),
        limit=distance_limit(strayed, (len(values) - len(centres)) // 2),
        checks=checks,
        blur=blur,
        compression=_fit_compression(frames, values, shifts, columns),
        usual=float(np.median(strayed)) or 1.0,
    )


def _fit_compression(
    frames: _Frames, values: Floats, shifts: Shifts, columns: Integers
) -> Compression | None:
    """None if no codec moves a vector clearly further than ordinary frames stray."""
    if not shifts.compressed or shifts.harmless.shape[1] > _MOST_UNDONE:
        return None
    means = np.array([codec[:, columns].mean(axis=0) for codec in shifts.compressed])
    others = [rows for rows in (shifts.harmless, shifts.tinted) if len(rows)]
    others += [_LEAST_SHARE * blur for blur in shifts.harmful[:1]]
    meters, deviations = _fit_meters(frames, means, [rows[:, columns] for rows in others])
    checks = [
        ChangeCheck(shift=_short(mean), meter=_short(meter), limit=limit)
        for mean, meter, limit in zip(means, meters, _CODEC_LIMIT * deviations, strict=True)
        if 0 < limit < 1
    ]
    if not checks:
        return None
    # Regression gives the likeliest shift. `moved` is how shifts covary with those of `columns`.
    mean, scatter = values.mean(axis=0), np.concatenate(frames.scatter)
    scale, packed = _spread(values - mean, scatter), np.concatenate(shifts.compressed)
    moved = _CODEC_WIDTH**2 * _covariance(packed, packed[:, columns])
    moved[columns, np.arange(len(columns))] *= 1 + _OTHER_CODECS**2
    moved += sum(_CODEC_WIDTH * _covariance(rows, rows[:, columns]) for rows in others)
    usual = _covariance(values - mean, values - mean) + _covariance(scatter, scatter)
    whiten = np.linalg.inv(np.linalg.cholesky(usual + _CODEC_RIDGE * np.diag(scale**2)))
    strengths, axes = np.linalg.eigh(whiten @ moved[columns] @ whiten.T)
    readers = np.array(list(map(_short, axes[:, -_CODEC_WAYS:].T @ whiten)))
    ways = readers @ moved.T / (1 + strengths[-_CODEC_WAYS:, None])
    return Compression(
        meters=checks,
        shifts=list(map(_short, ways)),
        readers=readers.tolist(),
        origins=(readers @ mean).tolist(),
    )


def _covariance(rows: Floats, others: Floats) -> Floats:
    return rows.T.astype(np.float64) @ others / max(len(rows), 1)


def _fit_lighting(frames: _Frames, shifts: Shifts, columns: Integers) -> Lighting | None:
    """None if the features do not move one way with more light and the other way with less."""
    both = shifts.dimmer[:, columns], shifts.brighter[:, columns]
    dimmer, brighter = (shift.mean(axis=0) for shift in both)
    uneven = [shift - shift.mean(axis=0) for shift in both]
    [meter], [deviation] = _fit_meters(frames, (brighter - dimmer)[None] / 2, uneven)
    steps = np.array([dimmer @ meter, brighter @ meter])  # about -1 and 1
    if min(-steps[0], steps[1]) < 0.25:
        return None
    light = frames.rows @ meter
    middles, reach = class_means(light, frames.classes), _LIGHT_RANGE * deviation
    usual = min(light.min(), middles.min() - reach), max(light.max(), middles.max() + reach)

    # The main ways in which light moves vectors, and the likeliest amount of each in a new one.
    mean, scatter = frames.rows.mean(axis=0), np.concatenate(frames.scatter)
    scale = _spread(frames.rows - mean, scatter)
    amounts = np.linalg.svd(shifts.harmless[:, columns] / scale, full_matrices=False)[0]
    ways = _LIGHT_WIDTH * amounts[:, :_LIGHT_WAYS].T @ shifts.harmless / np.sqrt(len(amounts))
    pulls = _solve([frames.rows - mean, scatter], ways[:, columns], scale, _LIGHT_RIDGE)
    readers = np.linalg.solve(np.eye(len(ways)) + pulls @ ways[:, columns].T, pulls)
    full = np.zeros((1 + len(ways), ways.shape[1]))
    full[:, columns] = [meter, *readers]
    return Lighting(
        meter=full[0].tolist(),
        usual=usual,
        trusted=tuple(usual + steps * (_TRUSTED_STEPS + _LIGHT_DOUBT * deviation)),
        shifts=[_short(way) for way in ways],
        readers=full[1:].tolist(),
        origins=(readers @ mean).tolist(),
    )


def _fit_meters(frames: _Frames, shifts: Floats, noise: Sequence[Floats]) -> tuple[Floats, Floats]:
    """A meter that reads one for each shift, and the deviation of its readings of new frames."""
    classes = frames.classes[frames.owners]

    def fit(taught: Integers) -> tuple[Floats, Floats]:
        """The meters, and every row's offset from its class among the frames taught."""
        own = np.isin(frames.owners, taught)
        rows, scatter = frames.rows[own], np.concatenate([frames.scatter[i] for i in taught])
        offsets = frames.rows - class_means(rows, classes[own])[classes]
        scale = _spread(offsets[own], scatter)
        # The scatter between classes counts too, since a changed frame may be nearest to another.
        sources = [rows - rows.mean(axis=0), offsets[own], scatter, *noise]
        meters = _solve(sources, shifts, scale, _RIDGE)
        return meters / np.maximum((meters * shifts).sum(axis=1, keepdims=True), 1e-12), offsets

    # Dealt out class by class, so that every fold leaves some of each class to learn from.
    order = np.argsort(frames.classes, kind="stable")
    readings = np.zeros((len(frames.rows), len(shifts)))
    for fold in range(_FOLDS):
        held = np.isin(frames.owners, order[fold::_FOLDS])
        meters, offsets = fit(np.setdiff1d(order, order[fold::_FOLDS]))
        readings[held] = offsets[held] @ meters.T
    # A handful of frames shows only part of the normal range.
    deviations = np.sqrt(np.square(readings).mean(axis=0)) * (1 + 6 / len(order))
    return fit(order)[0], deviations


def _solve(sources: Sequence[Floats], shifts: Floats, scale: Floats, ridge: float) -> Floats:
    """Divide the shifts by the sum of the sources' covariances."""
    scaled = np.concatenate([rows / np.sqrt(max(len(rows), 1)) for rows in sources]) / scale
    covariance = scaled.T @ scaled + ridge * np.eye(len(scale))
    return np.asarray(np.linalg.solve(covariance, (shifts / scale).T).T / scale)


def _spread(offsets: Floats, scatter: Floats) -> Floats:
    return np.hypot(spreads(offsets), spreads(scatter)) if scatter.any() else spreads(offsets)


def _short(values: Floats) -> list[Any]:
    """Six digits are plenty, and halve the size of the model's header."""
    return [float(f"{value:.6g}") for value in values]
