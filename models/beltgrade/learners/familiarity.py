"""Telling vectors like the training frames from those that are like nothing seen before."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from beltgrade.arrays import Flags, Floats, Integers
from beltgrade.learners.projection import class_means, spreads

_MAX_COLUMNS = 256  # an even sample of a longer vector says as much
# Multiples of the distance that nine in ten training frames stay within.
_MARGIN = 2.5


class ChangeCheck(BaseModel):
    """Looks for one harmful change, such as blur, in a frame's offset from the nearest class."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    shift: list[float]  # how the change moves a vector
    meter: list[float]  # `offset @ meter` is the share of the change that a frame shows
    limit: PositiveFloat  # the share that ordinary frames stay within


class SlightBlur(BaseModel):
    """Blur that is too slight for its check can still change a class, so it is undone."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    shift: list[float]  # as in the first check, but of the whole vector
    least: NonNegativeFloat  # a smaller share may be the product's own variation


class Compression(BaseModel):
    """JPEG and video wipe out the sensor's noise, which can move a vector further than a class.

    Where a meter shows that, `readers @ vector[columns] - origins` says how much of each of
    `shifts` to take away. Other frames are left as they are, and so lose no accuracy.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    meters: list[ChangeCheck]  # one for each codec
    shifts: list[list[float]]  # of the whole vector
    readers: list[list[float]]
    origins: list[float]

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if not 0 < len(self.shifts) == len(self.readers) == len(self.origins):
            raise ValueError("the compression's rows differ in number")
        return self


class Familiarity(BaseModel):
    """A familiar frame is near a class, and shows none of the changes in `checks`.

    The distance is a root mean square, in units of each feature's spread.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    columns: list[NonNegativeInt]
    centres: list[list[float]]
    spreads: list[PositiveFloat]
    limit: PositiveFloat
    checks: list[ChangeCheck] = []
    blur: SlightBlur | None = None
    compression: Compression | None = None
    usual: PositiveFloat = 1.0  # the median distance of the training frames

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        rows = [row for check in self.checks for row in (check.shift, check.meter)]
        if undone := self.compression:
            rows += [*undone.readers, *(check.meter for check in undone.meters)]
        lengths = {len(self.spreads), *map(len, self.centres + rows)}
        if not self.columns or not self.centres or lengths != {len(self.columns)}:
            raise ValueError("columns, centres, spreads and checks differ in length")
        if self.blur and not self.checks:
            raise ValueError("blur needs a check to measure it")
        return self

    @classmethod
    def fit(cls, vectors: Floats, classes: Integers) -> Self:
        """The distance alone. `fit_recognition` also allows for light, and adds the checks."""
        columns = sample_columns(vectors.shape[1])
        centres, offsets = class_offsets(vectors[:, columns].astype(np.float64), classes)
        spread = spreads(offsets)
        limit = distance_limit(distances(offsets / spread), len(vectors) - len(centres))
        return cls(
            columns=columns.tolist(), centres=centres.tolist(), spreads=spread.tolist(), limit=limit
        )

    @cached_property
    def knows(self) -> "_Judge":
        """Which vectors (n, d) are familiar. Cached as bare arrays, they would break `==`."""
        return _Judge(self)


class _Judge:
    """Works in coordinates in which the limit of distance is one."""

    def __init__(self, known: Familiarity) -> None:
        self._columns = np.array(known.columns)
        self._scale = 1 / (np.array(known.spreads) * known.limit * np.sqrt(len(known.columns)))
        self._centres = np.array(known.centres) * self._scale
        undone = known.compression
        codecs = undone.meters if undone else []
        checks = known.checks + codecs  # read together, since every step counts at grading
        shape = len(checks), len(known.columns)
        self._meters = (np.reshape([c.meter for c in checks], shape) / self._scale).T
        self._harms = count = len(known.checks)
        self._shifts = np.reshape([c.shift for c in known.checks], (count, shape[1])) * self._scale
        self._limits = np.array([check.limit for check in known.checks] + [np.inf] * len(codecs))
        self._usual = known.usual / known.limit
        self._blur = np.array(known.blur.shift if known.blur else ())
        # Beyond these shares, a change is undone.
        self._least = np.array([np.inf] * count + [check.limit for check in codecs])
        if known.blur:
            self._least[0] = known.blur.least
        parts = (undone.readers, undone.origins, undone.shifts) if undone else ((), (), ())
        self._readers, self._origins, self._codec_shifts = map(np.array, parts)

    def __call__(self, vectors: Floats) -> Flags:
        return self.restore(vectors)[1]

    def restore(self, vectors: Floats) -> tuple[Floats, Flags]:
        """The vectors with slight blur and compression undone, and which are familiar."""
        offsets = (vectors[:, self._columns] * self._scale)[:, None] - self._centres
        squares = np.square(offsets).sum(axis=2)
        nearest = np.arange(len(vectors)), squares.argmin(axis=1)
        known: Flags = squares[nearest] <= 1
        shares = offsets[nearest] @ self._meters
        if (shares > self._limits).any():
            # An odd frame strays in every direction, so the limit grows with the part of its
            # offset that the change does not explain.
            harms, limits = shares[:, : self._harms], self._limits[: self._harms]
            rest = offsets[nearest][:, None] - harms[..., None] * self._shifts
            oddness = np.maximum(np.linalg.norm(rest, axis=2) / self._usual, 1)
            known &= (harms <= limits * np.sqrt(oddness)).all(axis=1)
        if (shown := shares > self._least).any():
            # What is unfamiliar keeps its vector, since the meters were not made for it.
            vectors = self._undo(vectors, shares, shown & known[:, None])
        return vectors, known

    def _undo(self, vectors: Floats, shares: Floats, shown: Flags) -> Floats:
        if len(self._blur):
            vectors = vectors - (shares[:, :1] * shown[:, :1] * self._blur).astype(vectors.dtype)
        if (compressed := shown[:, self._harms :].any(axis=1, keepdims=True)).any():
            amounts = (vectors[:, self._columns] @ self._readers.T - self._origins) * compressed
            vectors = vectors - (amounts @ self._codec_shifts).astype(vectors.dtype)
        return vectors


def sample_columns(length: int) -> Integers:
    return np.linspace(0, length - 1, min(length, _MAX_COLUMNS)).astype(int)


def class_offsets(values: Floats, classes: Integers) -> tuple[Floats, Floats]:
    """Each class's centre, and each row as seen from the centre of the others, as a new one is."""
    _, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    centres = class_means(values, classes)
    stretch = counts / np.maximum(counts - 1, 1)
    return centres, (values - centres[classes]) * stretch[classes, None]


def distances(scaled_offsets: Floats) -> Floats:
    return np.asarray(np.sqrt(np.square(scaled_offsets).mean(axis=1)))


def distance_limit(training_distances: Floats, spare_frames: int) -> float:
    """`spare_frames` counts those beyond one a class. A handful shows only part of the range."""
    usual = float(np.quantile(training_distances, 0.9))
    return _MARGIN * max(usual, 1) * (1 + 2 / max(spare_frames, 1))
