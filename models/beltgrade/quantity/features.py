"""The features from which a quantity is learned. A board imports this, to time them."""

from beltgrade.features.descriptors import Curvature
from beltgrade.features.spec import FeatureSpec

_OUTLINES = (Curvature(strengths=4), Curvature(level=1))


def for_quantity(spec: FeatureSpec) -> FeatureSpec:
    """A spec of whole frames gains the curvature of outlines. Objects have theirs measured."""
    if spec.part or any(isinstance(block, Curvature) for block in spec.blocks):
        return spec
    blocks = (*spec.with_backbone(None).blocks, *_OUTLINES)
    return FeatureSpec(blocks=blocks).with_backbone(spec.backbone)
