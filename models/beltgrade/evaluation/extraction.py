"""Each kind of feature that an evaluation asks for, extracted once for all its splits."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Flags, Floats, Integers, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.evaluation.textures import TEXTURES
from beltgrade.features.extractor import Extractor, describe_files, map_images, map_labelled
from beltgrade.features.presets import PRESETS, weibull_blocks
from beltgrade.features.spec import FeatureSpec
from beltgrade.features.weibull import TEMPLATES
from beltgrade.handfuls import describe_objects, has_boxes
from beltgrade.io.dataset import Dataset
from beltgrade.training import spec_for


class Features(NamedTuple):
    """Every example's vector, each followed by those of its sub-images.

    An example is an image or, for parts, each of its objects.

    They lie in one array so that worker processes can map it, and template subsets can share it.
    """

    rows: Floats
    starts: Integers  # image i has rows starts[i] up to starts[i + 1]
    columns: Integers
    spec: FeatureSpec | None  # None for features that no model could be trained on
    images: Integers | None = None  # the image that each example is from, if they are objects

    @classmethod
    def stack(cls, described: Sequence[Floats | None], spec: FeatureSpec | None) -> "Features":
        rows = np.concatenate([own for own in described if own is not None])
        starts = np.cumsum([0, *(0 if own is None else len(own) for own in described)])
        return cls(rows, starts, np.arange(rows.shape[1]), spec)

    @property
    def found(self) -> Flags:
        """False for a frame in which no part was found."""
        return np.diff(self.starts) > 0

    def vectors(self, images: Integers) -> Floats:
        return np.asarray(self.rows[np.ix_(self.starts[images], self.columns)])

    def descriptions(self, images: Integers) -> list[Floats]:
        rows = np.asarray(self.rows)
        return [rows[self.starts[i] : self.starts[i + 1], self.columns] for i in images]


def extract_features(dataset: Dataset, names: Sequence[str]) -> dict[str, Features]:
    parts = {name: name.split("+") for name in names}
    wanted = {part for own in parts.values() for part in own}
    blocks = weibull_blocks([template for template in TEMPLATES if template in wanted])
    steered = _describe(dataset, FeatureSpec(blocks=tuple(blocks))) if blocks else None
    textures = {
        name: plain_features(dataset, describe, name).rows
        for name, describe in TEXTURES.items()
        if name in wanted
    }
    features = {}
    for name, own in parts.items():
        if name in PRESETS:
            features[name] = _describe(dataset, spec_for(name, dataset.paths, dataset.labels))
        elif own[0] in TEXTURES:
            joined = np.hstack([textures[part] for part in own])
            features[name] = Features.stack(list(joined[:, None]), None)
        else:
            assert steered and steered.spec
            spec, columns = steered.spec.keep(
                [i for i, b in enumerate(blocks) if b.template in own]
            )
            features[name] = steered._replace(columns=columns, spec=spec)
    return features


def plain_features(dataset: Dataset, describe: Callable[[Pixels], Floats], name: str) -> Features:
    """One vector for each image, with no sub-images."""
    vectors = map_images(describe, dataset.paths, f"Extracting {name}")
    return Features.stack([vector[None] for vector in vectors], None)


def _describe(dataset: Dataset, spec: FeatureSpec) -> Features:
    if not spec.part:
        return Features.stack(describe_files(spec, dataset.paths), spec)
    extractor = Extractor(spec)

    def describe(frame: Pixels, photo: Path) -> Sequence[Floats | None]:
        # A photo with boxes need not hold an object of every class that it is listed for.
        return describe_objects(extractor, frame, photo=photo) or [None] * (not has_boxes(photo))

    each = map_labelled(describe, dataset.paths, "Describing objects", with_image=True)
    described = [rows for objects in each for rows in objects]
    if all(own is None for own in described):
        raise BeltgradeError(f"no image in {dataset.folder} shows a part; try --features bulk")
    images = np.repeat(np.arange(len(each)), list(map(len, each)))
    return Features.stack(described, spec)._replace(images=images)
