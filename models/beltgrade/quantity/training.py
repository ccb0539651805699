"""From images and a lab's results to a model that estimates those results."""

import logging
import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.changes import Change, blurred, evenly, lit
from beltgrade.features.extractor import Extractor, Image, check_frame, map_labelled, map_usable
from beltgrade.features.spec import FeatureSpec
from beltgrade.handfuls import describe_objects
from beltgrade.images import read_image
from beltgrade.io.networks import BackboneSource, read_backbone
from beltgrade.learners.validation import sample_classes
from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Model
from beltgrade.quantity.features import for_quantity
from beltgrade.quantity.fitting import MOST_POOL, Bags, fit_quantity
from beltgrade.quantity.names import quantity_name
from beltgrade.selection.costs import Costs, measure_costs
from beltgrade.spots.learning import learn_spots
from beltgrade.spots.search import FEWEST_GOOD
from beltgrade.training import spec_for, train_frames

CHANGED_FRAMES = 12
# Too slight to make a frame unfamiliar, and each would shift percent broken by a point or more.
_CHANGES: list[Change] = [
    *(partial(blurred, sigma_px=sigma_px) for sigma_px in (0.3, 0.5, 0.7)),
    *(partial(lit, gain=gain) for gain in (0.85, 1.15)),
    partial(lit, gain=1.0, noise=1.5),
]

_log = logging.getLogger(__name__)


def train_quantity(
    frames: Sequence[Image],
    values: Sequence[float],
    name: str,
    *,
    labels: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
    pool: Sequence[Image] = (),
    preset: str | FeatureSpec = "bulk",
    reject_classes: Iterable[str] | None = None,
    geometry: Geometry = Geometry(),  # noqa: B008 - immutable
    spots: bool = True,
    backbone: BackboneSource | None = None,
    budget_ms: float | None = None,
    costs: Costs | None = None,
) -> Model:
    """Like `train_frames`, and each frame has its bag's value, or NaN if that is not known.

    Without `labels`, all of it is good product.
    """
    name = quantity_name(name)
    if len(values) != len(frames):
        raise BeltgradeError(f"there are {len(frames)} frames and {len(values)} values of {name}")
    if budget_ms is not None and not 0 < budget_ms < math.inf:
        raise BeltgradeError(f"the budget must be a positive number of ms, not {budget_ms}")
    known = [row for row, value in enumerate(values) if not math.isnan(value)]
    bags = Bags.of([values[row] for row in known], groups and [groups[row] for row in known])
    bags.check(name)
    block = read_backbone(backbone) if backbone else None
    labels = ["good"] * len(frames) if labels is None else labels
    spec = for_quantity(spec_for(preset, frames, labels))
    spec = spec.with_backbone(block) if block else spec

    def describe(images: Sequence[Image]) -> list[list[Floats]]:
        extractor = Extractor(spec)
        return map_labelled(lambda f: describe_objects(extractor, f), images, f"Reading {name}")

    each = describe([frames[row] for row in known])
    described = [rows for objects in each for rows in objects]
    bags = bags.repeated([len(objects) for objects in each])
    if budget_ms is not None:
        frame = read_image(frames[0]) if isinstance(frames[0], Path) else check_frame(frames[0])
        kept = _within(budget_ms, costs or measure_costs(spec, frame), spec, described, bags)
        spec, columns = spec.keep(kept)
        described = [rows[:, columns] for rows in described]
    model = train_frames(
        frames,
        labels,
        groups=groups,
        pool=pool if len(set(labels)) > 1 else (),
        preset=spec,
        reject_classes=reject_classes,
        geometry=geometry,
        spots=False,
    )
    unknown = [row for row, value in enumerate(values) if math.isnan(value)]
    classes = np.unique([labels[row] for row in unknown], return_inverse=True)[1]
    some = [frames[unknown[k]] for k in sample_classes(classes, MOST_POOL)] if unknown else []
    unmeasured = [rows for objects in describe(some) for rows in objects]
    job = partial(describe_objects, model.extractor)
    found = map_usable(job, evenly(pool, MOST_POOL), "Describing the pool").values()
    unlabelled = [rows for objects in found for rows in objects]
    model = with_quantity(model, name, described, bags, unmeasured, unlabelled, frames)
    if not spots or model.scores.labelled < FEWEST_GOOD:
        return model
    return learn_spots(model, frames, labels, groups)


def with_quantity(
    model: Model,
    name: str,
    descriptions: Sequence[Floats],
    bags: Bags,
    unmeasured: Sequence[Floats] = (),
    pool: Sequence[Floats] = (),
    frames: Sequence[Image] = (),
) -> Model:
    """The model with a quantity. Descriptions are what its extractor's `describe` gives.

    `unmeasured` are of frames that have a class and no value, which must stay familiar.
    `frames` are some of the pictures. From them it learns to ignore focus, noise and light.
    """
    pool = evenly([*unmeasured, *pool], MOST_POOL)
    if pool:  # an empty belt or a blurred frame has other noise than the product
        _, familiar = model.restore(np.array([rows[0] for rows in pool]))
        pool = [rows for rows, ok in zip(pool, familiar, strict=True) if ok]
    pool = [rows for rows in pool if np.isfinite(rows).all()]
    restored, _ = model.restore(np.array([rows[0] for rows in descriptions]))
    as_graded = [rows + (new - rows[0]) for rows, new in zip(descriptions, restored, strict=True)]
    quantity = fit_quantity(name, model.spec, as_graded, bags, pool, _drifts(model, frames))
    if unmeasured:
        seen = quantity.estimate(model.restore(np.array([rows[0] for rows in unmeasured]))[0])
        also_seen = float(seen.min()), float(seen.max())
        quantity = quantity.model_copy(update={"also_seen": also_seen})
    header = model.header.model_copy(update={"quantity": quantity})
    return Model(header, model.classifier, model.threads)


def _drifts(model: Model, frames: Sequence[Image]) -> list[Floats]:
    """How each of `_CHANGES` moves a frame's vector. An object's other views already show that."""
    if model.spec.part or not len(frames):
        return []

    def shifts(frame: Pixels) -> Floats:
        piece = frame[:512, :2048]  # moves as the whole does
        copies = (piece, *(change(piece) for change in _CHANGES))
        vectors = np.array([model.extractor.vector(copy) for copy in copies])
        return np.asarray(vectors[1:] - vectors[0])

    each = map_labelled(shifts, evenly(frames, CHANGED_FRAMES), "Changing light and focus")
    return list(np.mean(each, axis=0))


def _within(
    budget_ms: float, costs: Costs, spec: FeatureSpec, described: Sequence[Floats], bags: Bags
) -> list[int]:
    """The blocks to keep. While they take too long, the one that adds least for its time goes."""
    if not costs.covers(spec):
        raise BeltgradeError(
            "the costs are for other features; make them again with `beltgrade bench -o FILE`, "
            "and the same --preset, --colour and --backbone"
        )

    def time_ms(kept: Sequence[int]) -> float:
        names = [spec.blocks[block].name for block in kept]
        return costs.features_ms(names) + costs.verdict_ms + costs.spots_ms

    def error(kept: Sequence[int]) -> float:
        smaller, columns = spec.keep(kept)
        return fit_quantity("trial", smaller, [rows[:, columns] for rows in described], bags).error

    blocks = range(len(spec.blocks))
    if not (kept := [block for block in blocks if time_ms([block]) <= budget_ms]):
        raise BeltgradeError(
            f"nothing fits {budget_ms:g} ms: the cheapest block, the estimate and spots take "
            f"{min(time_ms([block]) for block in blocks):.3g} ms at {costs.setting}; "
            "raise the budget or use smaller frames"
        )
    while (taken_ms := time_ms(kept)) > budget_ms:
        before, fewer = error(kept), [[b for b in kept if b != gone] for gone in kept]
        kept = min(fewer, key=lambda k: (error(k) - before) / max(taken_ms - time_ms(k), 1e-3))
    if left := [spec.blocks[block].name for block in blocks if block not in kept]:
        _log.warning("Left out, to fit %g ms at %s: %s.", budget_ms, costs.setting, " ".join(left))
    return kept
