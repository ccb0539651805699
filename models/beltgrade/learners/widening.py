"""Adding local patterns to the bulk preset, where it leaves errors and frames leave time."""

from collections.abc import Callable, Sequence

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.features.presets import LOCAL_PATTERNS
from beltgrade.features.spec import FeatureSpec
from beltgrade.learners.bases import Samples
from beltgrade.learners.space import offer_bases

# With the patterns, a frame of this size takes about as long as one of 2048x128 takes without.
MOST_WIDENED_PX = 200_000
LEAST_ERROR = 0.02  # of held-out labels; less is not worth the time


def with_patterns(spec: FeatureSpec) -> FeatureSpec:
    blocks = (*spec.with_backbone(None).blocks, *LOCAL_PATTERNS)
    return FeatureSpec(blocks=blocks).with_backbone(spec.backbone)


def widen(
    spec: FeatureSpec,
    descriptions: list[Floats],
    labels: Sequence[str],
    groups: Sequence[str] | None,
    describe: Callable[[FeatureSpec], list[Floats]],
) -> tuple[FeatureSpec, list[Floats]]:
    """The spec and its descriptions, or the wider ones if held-out labels do better with those."""
    classes = np.unique(labels, return_inverse=True)[1]
    if not classes.any():
        return spec, descriptions
    error, loss = _held_out(spec, descriptions, classes, groups)
    if error < LEAST_ERROR:
        return spec, descriptions
    wider = with_patterns(spec)
    described = describe(wider)
    if _held_out(wider, described, classes, groups)[1] < loss:
        return wider, described
    return spec, descriptions


def _held_out(
    spec: FeatureSpec,
    descriptions: Sequence[Floats],
    classes: Integers,
    groups: Sequence[str] | None,
) -> tuple[float, float]:
    """The balanced error and the squared miss."""
    offer = offer_bases(Samples.of(descriptions, spec), classes, groups)
    weights = offer.stack.weigh(offer.priors, offer.families)
    return float(offer.stack.mistakes(weights).mean()), float(offer.stack.losses(weights).mean())
