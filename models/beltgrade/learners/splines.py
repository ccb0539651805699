"""The classifier that a model holds: a thin-plate spline and MARS, averaged, on a projection."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from beltgrade.arrays import Floats
from beltgrade.learners.mars import Mars, Shape
from beltgrade.learners.tps import ThinPlateSpline

_FLOATS = (np.float16, np.float32, np.float64)
_LARGEST = 1e30  # products of a few such numbers still fit a float64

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
# With a radial stage, the projection leads to its centres and its weights lead to the splines.
_RADIAL_AXES = _AXES | {
    "projection": ("features", "components"),
    "radial.centres": ("bumps", "components"),
    "radial.weights": ("bumps", "dimensions"),
}


@dataclass(frozen=True, eq=False)
class Radial:
    """Weighted sums of Gaussian bumps, for classes that no plane separates."""

    centres: Floats  # (m, components)
    weights: Floats  # (m, k)

    @cached_property
    def _exact(self) -> tuple[Floats, Floats]:
        centres = self.centres.astype(np.float64)
        return 2 * centres.T, np.square(centres).sum(axis=1)

    def bumps(self, points: Floats) -> Floats:
        """exp(-|point - centre|^2) for every point and centre."""
        doubled, squares = self._exact
        heights: Floats = np.exp(points @ doubled - squares - np.square(points).sum(1)[:, None])
        return heights

    def __call__(self, points: Floats) -> Floats:
        return self.bumps(points) @ self.weights


@dataclass(frozen=True, eq=False)
class Splines:
    mean: Floats  # (d,)
    projection: Floats  # (d, k)
    # The training range. Beyond it a spline may turn round and pass the worst product of all.
    low: Floats  # (k,)
    high: Floats
    tps: ThinPlateSpline
    mars: Mars
    radial: Radial | None = None  # comes between the projection and the range

    @property
    def inputs(self) -> int:
        return len(self.mean)

    @property
    def outputs(self) -> int:
        return len(self.tps.intercept)

    def project(self, vectors: Floats) -> Floats:
        """Map feature vectors (n, d) to the points (n, k) that both splines read."""
        points: Floats = (np.asarray(vectors, np.float64) - self.mean) @ self.projection
        if self.radial is not None:
            points = self.radial(points)
        return np.minimum(np.maximum(points, self.low), self.high)

    def decide(self, vectors: Floats) -> Floats:
        """Map feature vectors (n, d) to one score per class (n, c)."""
        points = self.project(vectors)
        return (self.tps.predict(points) + self.mars.predict(points)) / 2

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        names = _AXES if self.radial is None else _RADIAL_AXES
        return {name: attrgetter(name)(self) for name in names}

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
        lengths: dict[str, int] = {}
        layout = _RADIAL_AXES if "radial.centres" in arrays else _AXES
        for name, axes in layout.items():
            if name not in arrays:
                raise ValueError(f"the array {name} is missing")
            array = arrays[name]
            if array.ndim != len(axes) or not all(
                0 < length == lengths.setdefault(axis, length)
                for axis, length in zip(axes, array.shape, strict=True)
            ):
                raise ValueError(f"the array {name} has the wrong shape")
            limits = {"mars.variables": lengths.get("dimensions", 0), "mars.shapes": len(Shape)}
            if name in limits:
                if array.dtype.kind != "i" or array.min() < 0 or array.max() >= limits[name]:
                    raise ValueError(f"the array {name} holds an index out of range")
            elif array.dtype not in _FLOATS or not float(np.abs(array).max()) < _LARGEST:
                raise ValueError(f"the array {name} does not hold finite numbers")
        if (arrays["low"] > arrays["high"]).any():
            raise ValueError("the array low exceeds the array high")

        def fields(prefix: str) -> dict[str, NDArray[Any]]:
            return {n.removeprefix(prefix): arrays[n] for n in layout if n.startswith(prefix)}

        tps, mars = ThinPlateSpline(**fields("tps.")), Mars(**fields("mars."))
        radial = Radial(**fields("radial.")) if layout is _RADIAL_AXES else None
        mean, projection, low, high = (arrays[n] for n in ("mean", "projection", "low", "high"))
        return cls(mean, projection, low, high, tps, mars, radial)
