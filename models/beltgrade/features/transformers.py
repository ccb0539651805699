"""The feature pipeline as a scikit-learn transformer."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.extractor import Extractor, Image, map_images
from beltgrade.features.spec import FeatureSpec
from beltgrade.training import spec_for

Images: TypeAlias = Sequence[Pixels | str | PathLike[str]] | Pixels


class FrameFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns frames or image files, of any sizes, into one row each.

    `spec` is a `FeatureSpec` or a preset's name. Fitting decides whether a preset reads colour and
    learns any codebooks; `spec_` is the result. A frame with no part in it gives a row of NaN.
    """

    def __init__(self, spec: FeatureSpec | str = "bulk") -> None:
        self.spec = spec

    def fit(self, X: Images, y: object = None) -> Self:
        images = _as_images(X)
        if not images:
            raise BeltgradeError("there are no images to fit to")
        self.spec_ = spec_for(self.spec, images)
        return self

    def transform(self, X: Images) -> Floats:
        check_is_fitted(self)
        images = _as_images(X)
        rows = np.full((len(images), self.spec_.length), np.nan, np.float32)
        vectors = map_images(Extractor(self.spec_).vector, images, "Describing images")
        for row, vector in zip(rows, vectors, strict=True):
            if vector is not None:
                row[:] = vector
        return rows

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        check_is_fitted(self)
        return np.array(self.spec_.column_names, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.string = True
        return tags


def _as_images(images: Images) -> list[Image]:
    if isinstance(images, str | PathLike):
        raise BeltgradeError("pass a list of frames or image files, not one path")
    return [Path(image) if isinstance(image, str | PathLike) else image for image in images]
