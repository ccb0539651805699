"""Fitting a quantity to described frames, of which only each bag's value is known.

A dozen bags cannot fix a hundred weights by regression. But they show well enough which way the
quantity moves a vector, and the sub-images show the noise without any label. The index reads that
movement along the direction with least noise. A curve, fitted on bags that were held out, then
turns the index into the lab's number, and its errors on those bags give the interval.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from beltgrade.arrays import Flags, Floats, Integers
from beltgrade.errors import BeltgradeError
from beltgrade.features.changes import evenly
from beltgrade.features.spec import FeatureSpec
from beltgrade.learners.mars_fit import fit_mars
from beltgrade.learners.projection import principal_axes, spreads
from beltgrade.learners.tps import fit_tps
from beltgrade.learners.validation import standard_errors_worse
from beltgrade.quantity.model import Curve, Quantity
from beltgrade.quantity.names import FEWEST_BAGS
from beltgrade.quantity.precision import COVERAGE, Precision

MOST_POOL = 400  # frames; the noise is known well by then

_MOST_FOLDS = 16
_MOST_SCATTER_FRAMES = 1000
_MOST_DIMENSIONS = 256
# (The ridge, in units of each value's noise; the weight of how bags stray from their values.)
# The first is kept unless held-out bags clearly prefer another.
_SETTINGS = ((0.05, 0.0), (0.003, 0.0), (0.5, 0.0), (0.05, 3.0), (0.003, 3.0))
_BACKBONE_SETTINGS = ((1.0, 0.0), (0.1, 0.0))
_SUB_IMAGE_SHARE = 0.8  # of the noise model; the frames' own scatter is the rest
_LEAST_REAL = 0.3
_SLOPE_DOUBT = 0.15  # how far from 1 the slope from index to value is expected to be
_CLEARLY = 1.5  # standard errors
_CURVE_BAGS, _CURVE_POINTS = 10, 17
_TAIL = (1 + COVERAGE) / 2


class Bags(NamedTuple):
    """A bag is the frames of one group that share a value. Groups are held out whole."""

    of_frame: Integers
    values: Floats  # of each bag
    groups: Integers  # of each bag

    @classmethod
    def of(cls, values: Sequence[float], groups: Sequence[str] | None) -> "Bags":
        """Frames that are alone in their groups, and share a value, are taken for one bag."""
        names = list(map(str, range(len(values)))) if groups is None else groups
        sizes = Counter(names)
        pairs = zip(names, values, strict=True)
        keys = [(name if sizes[name] > 1 else float(value), float(value)) for name, value in pairs]
        bags = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        units = {key: number for number, key in enumerate(dict.fromkeys(g for g, _ in bags))}
        return cls(
            np.array([bags[key] for key in keys], np.int64),
            np.array([value for _, value in bags]),
            np.array([units[group] for group, _ in bags], np.int64),
        )

    def repeated(self, counts: Sequence[int]) -> "Bags":
        """For frames that show so many objects each. A bag that shows none is dropped."""
        kept, of_frame = np.unique(self.of_frame.repeat(counts), return_inverse=True)
        groups = np.unique(self.groups[kept], return_inverse=True)[1]
        return Bags(of_frame, self.values[kept], groups)

    def check(self, name: str) -> None:
        if self.shortage:
            raise BeltgradeError(f"learning {name} needs {self.shortage}")

    @property
    def shortage(self) -> str | None:
        """What is lacking, to learn from these."""
        if (count := len(set(self.groups))) < FEWEST_BAGS:
            return f"results of at least {FEWEST_BAGS} bags in different groups, and has {count}"
        if not np.abs(self.values).max() < 1e12:
            return "results that are ordinary numbers"
        if np.ptp(self.values) < 1e-9 * max(np.abs(self.values).max(), 1):
            return "bags with different results"
        return None

    @property
    def folds(self) -> Integers:
        """Of each frame. Dealt in order of value, so that every fold leaves the range covered."""
        means = np.bincount(self.groups, self.values) / np.bincount(self.groups)
        ranks = np.argsort(np.argsort(means, kind="stable"))
        return np.asarray(ranks[self.groups][self.of_frame] % _MOST_FOLDS)

    def means(self, rows: Floats) -> Floats:
        sums = np.zeros((len(self.values), *rows.shape[1:]))
        np.add.at(sums, self.of_frame, rows)
        return np.asarray((sums.T / np.bincount(self.of_frame)).T)


class _Index(NamedTuple):
    """``vector @ weights + offset``, in about the quantity's units."""

    weights: Floats
    offset: float
    held_out: Floats  # of each frame, by weights that were fitted without its group
    unlabelled: int = 0


def fit_quantity(
    name: str,
    spec: FeatureSpec,
    descriptions: Sequence[Floats],
    bags: Bags,
    pool: Sequence[Floats] = (),
    drifts: Sequence[Floats] = (),
) -> Quantity:
    """`descriptions` and `pool` are as `Extractor.describe` gives them.

    Each of `drifts` is how a change in the camera, which is to be ignored, moves a vector.
    """
    bags.check(name)
    index = _best_index(spec, descriptions, evenly(pool, MOST_POOL), bags, drifts)
    curve, misses = _fit_curve(bags.means(index.held_out), bags.values)
    count = len(bags.values)
    return Quantity(
        name=name,
        weights=index.weights.tolist(),
        curve=Curve(indices=[at - index.offset for at in curve.indices], values=curve.values),
        precision=_precision(curve(index.held_out), misses, bags),
        bags=count,
        frames=len(descriptions),
        unlabelled=index.unlabelled,
        error=float(np.abs(misses).mean()),
        guess_error=float(np.abs(bags.values - bags.values.mean()).mean() * count / (count - 1)),
    )


def _best_index(
    spec: FeatureSpec,
    descriptions: Sequence[Floats],
    pool: Sequence[Floats],
    bags: Bags,
    drifts: Sequence[Floats],
) -> _Index:
    vectors = np.array([rows[0] for rows in descriptions], np.float64)
    steady = spec.steady_columns
    fit = partial(_indices, vectors, np.reshape(drifts, (-1, spec.length)), bags)
    own = list(fit(steady, _noise(spec, descriptions), _SETTINGS))
    best = _choose(own, bags)
    if pool:
        noise = _noise(spec, [*evenly(descriptions, _MOST_SCATTER_FRAMES), *pool])
        setting = _SETTINGS[[one is best for one in own].index(True)]
        [helped] = fit(steady, noise, [setting])
        if _losses(helped, bags).mean() < _losses(best, bags).mean():
            best = helped._replace(unlabelled=len(pool))
    if spec.backbone and len(spec.blocks) > 1:
        columns = np.arange(spec.length)[spec.spans[spec.blocks.index(spec.backbone)]]
        other = _choose(list(fit(columns, vectors[:0], _BACKBONE_SETTINGS)), bags)
        best = _blend(best, other, bags)
    return best


def _noise(spec: FeatureSpec, descriptions: Sequence[Floats]) -> Floats:
    """Rows that stray as one vector does. It averages its sub-images, but not an object's views."""
    others = [rows[1:] for rows in evenly(descriptions, _MOST_SCATTER_FRAMES) if len(rows) > 2]
    strays = ((r - r.mean(axis=0)) / (1 if spec.part else np.sqrt(len(r) - 1)) for r in others)
    return np.concatenate([np.empty((0, spec.length)), *strays])


def _indices(
    vectors: Floats,
    drifts: Floats,
    bags: Bags,
    columns: Integers,
    noise: Floats,
    settings: Sequence[tuple[float, float]],
) -> Iterator[_Index]:
    """An index of these columns for each setting."""
    mean, noise = vectors[:, columns].mean(axis=0), noise[:, columns]
    centred = vectors[:, columns] - mean
    scale = spreads(noise) + 0.01 * spreads(centred) if noise.any() else spreads(centred)
    basis = np.diag(1 / scale) if len(scale) <= _MOST_DIMENSIONS else _leading(centred, scale)
    points, noise = centred @ basis, noise @ basis
    known_noise = _SUB_IMAGE_SHARE * noise.T @ noise / max(len(noise), 1)
    drifts = drifts[:, columns] @ basis
    ignored = drifts.T @ drifts
    values, folds = bags.values[bags.of_frame], bags.folds
    bag_points = bags.means(points)[bags.of_frame]

    def fit(seen: Flags) -> tuple[Floats, Floats]:
        """Weights (dimensions, settings) on the points, and an offset for each setting."""
        centre, usual = points[seen].mean(axis=0), values[seen].mean()
        lead = values[seen] - usual
        movement = lead @ (points[seen] - centre) / (lead @ lead or 1)
        expected = centre + np.outer(lead, movement)
        frames, whole_bags = (_covariance(p[seen] - expected) for p in (points, bag_points))
        steady = known_noise + (1 - _SUB_IMAGE_SHARE if noise.any() else 1) * frames
        weights = np.empty((len(steady), len(settings)))
        for k, (ridge, by_bag) in enumerate(settings):
            unwanted = steady + ignored + by_bag * whole_bags
            inverse = np.linalg.inv(unwanted + ridge * np.eye(len(steady)))
            # Part of the movement is the noise of these frames, which new ones will not show.
            read, by_chance = movement @ inverse @ movement, np.sum(inverse * steady)
            real = max(read - by_chance / (lead @ lead or 1), _LEAST_REAL * read, 1e-300)
            weights[:, k] = inverse @ movement / real
        return weights, usual - centre @ weights

    held_out = np.empty((len(points), len(settings)))
    for fold in np.unique(folds):
        weights, offsets = fit(folds != fold)
        held_out[folds == fold] = points[folds == fold] @ weights + offsets
    weights, offsets = fit(folds >= 0)
    for k, on_columns in enumerate((basis @ weights).T):
        whole = np.zeros(vectors.shape[1])
        whole[columns] = on_columns
        yield _Index(whole, float(offsets[k] - mean @ on_columns), held_out[:, k])


def _leading(centred: Floats, scale: Floats) -> Floats:
    """A basis of a long vector's main ways of varying. No value is read, so none is given away."""
    axes = principal_axes(np.array(evenly(list(centred), _MOST_SCATTER_FRAMES)) / scale)[1]
    return np.asarray(axes[:, :_MOST_DIMENSIONS] / scale[:, None])


def _covariance(rows: Floats) -> Floats:
    return rows.T @ rows / len(rows)


def _choose(indices: Sequence[_Index], bags: Bags) -> _Index:
    losses = [_losses(index, bags) for index in indices]
    best = int(np.argmin(np.mean(losses, axis=1)))
    return indices[best if standard_errors_worse(losses[0], losses[best]) > _CLEARLY else 0]


def _blend(first: _Index, second: _Index, bags: Bags) -> _Index:
    """Each counts by how little it errs, so a much worse one does no harm."""
    losses = np.array([_losses(index, bags).mean() for index in (first, second)]) + 1e-300
    share = 1 / (1 + min(losses[1] / losses[0], 1e9) ** 2)
    return first._replace(
        weights=(1 - share) * first.weights + share * second.weights,
        offset=(1 - share) * first.offset + share * second.offset,
        held_out=(1 - share) * first.held_out + share * second.held_out,
    )


def _losses(index: _Index, bags: Bags) -> Floats:
    return np.square(_fit_line(bags.means(index.held_out), bags.values)[1])


def _fit_line(indices: Floats, values: Floats) -> tuple[Curve, Floats]:
    """Also each bag's miss by a line through the others.

    A few bags fix a slope poorly, so it is drawn towards 1, unless the index tells nothing.
    """
    middle, usual = indices.mean(), values.mean()
    lead, wanted, spread = indices - middle, values - usual, float(np.ptp(values))
    doubt = float(np.square(wanted - lead).mean())
    prior = doubt / _SLOPE_DOUBT**2 if doubt < wanted.var() else 0
    total = lead @ lead + prior + 1e-18 * spread**2
    slope = max((lead @ wanted + prior) / total, 0)
    # The indices are held out, so their offset has already been fitted without each bag.
    leverages = lead**2 / total if slope else 1 / len(values)
    misses = (wanted - slope * lead) / np.maximum(1 - leverages, 0.05)
    ends = np.array([-spread, spread])
    return Curve(indices=(middle + ends).tolist(), values=(usual + slope * ends).tolist()), misses


def _fit_curve(indices: Floats, values: Floats) -> tuple[Curve, Floats]:
    """A line, or the mean of a thin-plate spline and MARS if that is clearly better."""
    line, misses = _fit_line(indices, values)
    if len(values) < _CURVE_BAGS or line.values[0] == line.values[-1]:
        return line, misses
    fits = [fit(indices[:, None], values[:, None]) for fit in (fit_tps, fit_mars)]
    curved_misses = values - np.mean([held_out[:, 0] for _, held_out in fits], axis=0)
    if standard_errors_worse(np.abs(misses), np.abs(curved_misses)) < 2 * _CLEARLY:
        return line, misses
    at = np.linspace(indices.min(), indices.max(), _CURVE_POINTS)
    heights = np.mean([spline.predict(at[:, None])[:, 0] for spline, _ in fits], axis=0)
    return Curve(indices=at.tolist(), values=np.maximum.accumulate(heights).tolist()), curved_misses


def _precision(estimates: Floats, misses: Floats, bags: Bags) -> Precision:
    """From each frame's held-out estimate, and each bag's miss."""
    lowest, highest = float(bags.values.min()), float(bags.values.max())
    sizes = np.bincount(bags.of_frame)
    shares = (bags.values - lowest) / (highest - lowest)
    squares = bags.means(np.square(estimates - bags.means(estimates)[bags.of_frame]))
    # With bags of one frame, a frame's own scatter cannot be told from the rest of the error.
    ends = np.zeros(2)
    if (freedom := sizes - 1).sum() >= FEWEST_BAGS:
        variances = squares * sizes / np.maximum(freedom, 1)
        usual, middle = (np.average(each, weights=freedom) for each in (variances, shares))
        lead = shares - middle
        # The 1 draws the slope towards none when there are few frames.
        slope = (freedom * lead) @ variances / ((freedom * lead) @ lead + 1)
        ends = np.clip(usual + slope * (np.array([0, 1]) - middle), 0.3 * usual, 3 * usual)
        ends *= stdtrit(freedom.sum(), _TAIL) ** 2
    averaged_out = np.mean(np.interp(shares, [0, 1], ends) / sizes)
    whole = stdtrit(len(set(bags.groups)) - 2, _TAIL) ** 2 * np.square(misses).mean()
    # Even a perfect lab leaves the error of fitting to so few frames.
    least = 3 * ends.mean() / sizes.sum()
    return Precision(
        lowest=lowest,
        highest=highest,
        frame_margins=tuple(np.sqrt(ends).tolist()),
        bag_margin=float(np.sqrt(max(whole - averaged_out, least))),
    )
