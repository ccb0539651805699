"""The classifier that a model holds: a thin-plate spline and MARS, averaged, on a projection."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from beltgrade.arrays import Floats, Integers
from beltgrade.learners.mars import Mars, Shape
from beltgrade.learners.tps import ThinPlateSpline

_FLOATS = (np.float16, np.float32, np.float64)
_LARGEST = 1e30  # products of a few such numbers still fit a float64
UNBOUNDED = _LARGEST / 10

# Each stored array with its axes. Axes of one name must agree in length.
_AXES = {
    "mean": ("features",),
    "projection": ("features", "dimensions"),
    "low": ("dimensions",),
    "high": ("dimensions",),
    "tps.centres": ("centres", "dimensions"),
    "tps.bends": ("centres", "outputs"),
    "tps.slopes": ("dimensions", "outputs"),
    "tps.intercept": ("outputs",),
    "mars.variables": ("terms", "factors"),
    "mars.shapes": ("terms", "factors"),
    "mars.knots": ("terms", "factors"),
    "mars.coefficients": ("terms", "outputs"),
}
_RADIAL_AXES = {
    "columns": ("columns",),
    "bounds": ("sides", "columns"),
    "projection": ("columns", "components"),
    "centres": ("bumps", "components"),
    "weights": ("bumps", "dimensions"),
    "power": ("one",),
}
_FIXED_LENGTHS = {"sides": 2, "one": 1}


@dataclass(frozen=True, eq=False)
class Radial:
    """Weighted sums of bumps around training rows, for classes that no plane separates."""

    columns: Integers  # the features that it reads
    bounds: Floats  # (2, columns): they are clipped to these
    projection: Floats  # (columns, components)
    centres: Floats  # (m, components)
    weights: Floats  # (m, k)
    power: int  # of the distance: 2 gives Gaussian bumps, and 1 pointed ones

    @cached_property
    def _exact(self) -> tuple[Floats, Floats, Floats]:
        centres = self.centres.astype(np.float64)
        return 2 * centres.T, np.square(centres).sum(axis=1), self.projection.astype(np.float64)

    def bumps(self, points: Floats) -> Floats:
        """exp(-|point - centre|^power) for every point and centre."""
        doubled, squares, _ = self._exact
        falls = squares + np.square(points).sum(axis=1)[:, None] - points @ doubled
        heights: Floats = np.exp(-(falls if self.power == 2 else np.sqrt(np.abs(falls))))
        return heights

    def __call__(self, offsets: Floats) -> Floats:
        """Map vectors (n, d), less their mean, to (n, k)."""
        inside = np.minimum(np.maximum(offsets[:, self.columns], self.bounds[0]), self.bounds[1])
        return self.bumps(inside @ self._exact[2]) @ self.weights


@dataclass(frozen=True, eq=False)
class Splines:
    mean: Floats  # (d,)
    projection: Floats  # (d, k)
    # The training range. Beyond it a spline may turn round and pass the worst product of all.
    low: Floats  # (k,)
    high: Floats
    tps: ThinPlateSpline
    mars: Mars
    radials: tuple[Radial, ...] = ()  # each adds to the projection

    @property
    def inputs(self) -> int:
        return len(self.mean)

    @property
    def outputs(self) -> int:
        return len(self.tps.intercept)

    def project(self, vectors: Floats) -> Floats:
        """Map feature vectors (n, d) to the points (n, k) that both splines read."""
        offsets = np.asarray(vectors, np.float64) - self.mean
        points: Floats = offsets @ self.projection
        for radial in self.radials:
            points += radial(offsets)
        return np.minimum(np.maximum(points, self.low), self.high)

    def decide(self, vectors: Floats) -> Floats:
        """Map feature vectors (n, d) to one score per class (n, c)."""
        points = self.project(vectors)
        return (self.tps.predict(points) + self.mars.predict(points)) / 2

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: attrgetter(name)(self) for name in _AXES} | {
            f"radial.{number}.{name}": np.atleast_1d(getattr(radial, name))
            for number, radial in enumerate(self.radials)
            for name in _RADIAL_AXES
        }

    @classmethod
    def constant(cls, inputs: int) -> Self:
        """For a model of one class, which every vector is given."""
        arrays = {
            name: np.zeros(
                [inputs if axis == "features" else 1 for axis in axes],
                np.int64 if name in ("mars.variables", "mars.shapes") else np.float32,
            )
            for name, axes in _AXES.items()
        }
        return cls.from_arrays(arrays)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """The inverse of `to_arrays`; other keys are ignored. Raises ValueError for damage."""
        if "radial.centres" in arrays:
            arrays = _from_format_1(arrays)
        lengths: dict[str, int] = {}
        own = _checked(arrays, "", _AXES, lengths)
        if (own["low"] > own["high"]).any():
            raise ValueError("the array low exceeds the array high")
        radials: list[Radial] = []
        for number in range(sum(n.startswith("radial.") and n.endswith("centres") for n in arrays)):
            shared = {axis: lengths[axis] for axis in ("features", "dimensions")}
            read = _checked(arrays, f"radial.{number}.", _RADIAL_AXES, shared | _FIXED_LENGTHS)
            power = int(read.pop("power")[0])
            radials.append(Radial(**read, power=power))

        def fields(prefix: str) -> dict[str, NDArray[Any]]:
            return {n.removeprefix(prefix): own[n] for n in own if n.startswith(prefix)}

        tps, mars = ThinPlateSpline(**fields("tps.")), Mars(**fields("mars."))
        mean, projection, low, high = (own[n] for n in ("mean", "projection", "low", "high"))
        return cls(mean, projection, low, high, tps, mars, tuple(radials))


def _checked(
    arrays: Mapping[str, NDArray[Any]],
    prefix: str,
    layout: Mapping[str, tuple[str, ...]],
    lengths: dict[str, int],
) -> dict[str, NDArray[Any]]:
    """The arrays of this layout. `lengths` holds the axes known so far, and gains the rest."""
    for name, axes in layout.items():
        if (array := arrays.get(prefix + name)) is None:
            raise ValueError(f"the array {prefix}{name} is missing")
        if array.ndim != len(axes) or not all(
            0 < length == lengths.setdefault(axis, length)
            for axis, length in zip(axes, array.shape, strict=True)
        ):
            raise ValueError(f"the array {prefix}{name} has the wrong shape")
        allowed = {
            "mars.variables": range(lengths.get("dimensions", 0)),
            "mars.shapes": range(len(Shape)),
            "columns": range(lengths["features"]),
            "power": range(1, 3),
        }.get(name)
        if allowed is not None:
            if array.dtype.kind != "i" or not (
                allowed.start <= array.min() and array.max() < allowed.stop
            ):
                raise ValueError(f"the array {prefix}{name} holds an index out of range")
        elif array.dtype not in _FLOATS or not float(np.abs(array).max()) < _LARGEST:
            raise ValueError(f"the array {prefix}{name} does not hold finite numbers")
    return {name: arrays[prefix + name] for name in layout}


def _from_format_1(arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """There, the projection led to one set of Gaussian bumps, and they alone to the splines."""
    renamed = {name.replace("radial.", "radial.0."): array for name, array in arrays.items()}
    features, dimensions = (np.size(arrays.get(name, ())) for name in ("mean", "low"))
    return renamed | {
        "projection": np.zeros((features, dimensions), np.float32),
        "radial.0.columns": np.arange(features),
        "radial.0.bounds": np.outer([-UNBOUNDED, UNBOUNDED], np.ones(features)),
        "radial.0.projection": arrays.get("projection", np.zeros(0)),
        "radial.0.power": np.array([2]),
    }
