"""The named feature specs."""

from collections.abc import Sequence

from beltgrade.errors import BeltgradeError
from beltgrade.features.descriptors import ColourStatistics, Pattern, parts_blocks
from beltgrade.features.descriptors.patterns import PatternName
from beltgrade.features.objects import ObjectFinder
from beltgrade.features.spec import AnyBlock, FeatureSpec
from beltgrade.features.weibull import TEMPLATES, DirectionalWeibull, Template, Weibull

PRESETS = ("bulk", "parts", "paper")
PAPER_SCALES_PX = (0.5, 0.5**0.5, 1.0, 2**0.5, 2.0)

# The fewest at which the pooled kurtosis no longer depends on how the grains happen to lie.
_DIRECTIONS: dict[Template, int] = {"T1": 3, "T2": 4, "T3": 4, "T4": 4, "T5": 4, "T6": 7}
# Edges, ridges and corners in full detail; then coarser views, for larger grain.
_BULK_LEVELS: tuple[tuple[Template, ...], ...] = (
    ("T1", "T5", "T6"),
    ("T1", "T3", "T6"),
    ("T1", "T4"),
)
_PATTERNS: tuple[PatternName, ...] = ("lbp", "ltp", "wld")
# What `bulk` may be widened by. They share one pass over each level, so they cost little.
LOCAL_PATTERNS = tuple(
    Pattern(pattern=pattern, level=level, merged=True)
    for level in (0, 1, 2)
    for pattern in _PATTERNS
)


def preset(name: str = "bulk", colour: bool = False) -> FeatureSpec:
    """`colour` says whether the frames have any."""
    if name == "parts":
        return FeatureSpec(blocks=parts_blocks(colour), part=ObjectFinder())
    if name == "paper":
        blocks = [
            DirectionalWeibull(template=template, scale_px=scale_px)
            for template in TEMPLATES
            for scale_px in PAPER_SCALES_PX
        ]
        return FeatureSpec(blocks=tuple(blocks))
    if name != "bulk":
        raise BeltgradeError(f"there is no preset {name!r}; choose {', '.join(PRESETS)}")
    bulk: list[AnyBlock] = [
        block
        for level, templates in enumerate(_BULK_LEVELS)
        for block in weibull_blocks(templates, [level])
    ]
    return FeatureSpec(blocks=(*bulk, ColourStatistics()) if colour else tuple(bulk))


def weibull_blocks(
    templates: Sequence[Template] = TEMPLATES, levels: Sequence[int] = (0, 1, 2)
) -> list[Weibull]:
    """Direction-pooled blocks at a scale of one pixel of each pyramid level."""
    return [
        Weibull(template=template, scale_px=1, level=level, directions=_DIRECTIONS[template])
        for level in levels
        for template in templates
    ]
