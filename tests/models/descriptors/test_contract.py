"""What every kind of block promises, the Weibull ones included."""

from typing import get_args

import numpy as np
import pytest
from pydantic import ValidationError

from beltgrade.errors import BeltgradeError
from beltgrade.features.block import WHOLE, Tiling
from beltgrade.features.descriptors import (
    Curvature,
    Lqp,
    PartShape,
    PartSurface,
    Pattern,
    catalogue,
)
from beltgrade.features.descriptors.histograms import Descriptor
from beltgrade.features.extractor import Extractor
from beltgrade.features.pyramid import Pyramid
from beltgrade.features.spec import AnyBlock, FeatureSpec
from beltgrade.features.weibull import DirectionalWeibull, Weibull
from beltgrade.io.networks import parse_backbone
from tests.models.descriptors.helpers import describe, texture
from tests.models.helpers import small_network

DESCRIPTORS = [
    *catalogue(colour=False, parts=False, levels=[0]),
    *catalogue(colour=True, parts=False, grid=4, levels=[1], merged=False),
    *catalogue(colour=False, parts=False, grid=8, levels=[5]),
]
BLOCKS = [
    *DESCRIPTORS,
    *(block for block in catalogue(colour=True, parts=True, levels=[]) if block not in DESCRIPTORS),
    *(PartShape(aspect=aspect) for aspect in PartShape.lengths),
    *(PartSurface(aspect=aspect) for aspect in PartSurface.lengths),
    Curvature(strengths=4),
    Curvature(level=5),
    parse_backbone(small_network().SerializeToString(), "a network"),
    Weibull(template="T1", scale_px=1),
    Weibull(template="T6", scale_px=2, level=2),
    DirectionalWeibull(template="T4", scale_px=1),
]
FRAME = texture((64, 96, 3))
AWKWARD = {
    "black": np.zeros((40, 40, 3), np.uint8),
    "flat": np.full((40, 40, 3), 128, np.uint8),
    "saturated": np.full((40, 40, 3), 255, np.uint8),
    "checkered": np.uint8(255 * (np.indices((40, 40, 3))[:2].sum(axis=0) % 2)),
    "tiny": texture((16, 16, 3)),
    "odd": texture((17, 131, 3)),
    "tall": texture((75, 19, 3)),
}


def each(blocks):
    return pytest.mark.parametrize("block", blocks, ids=lambda b: f"{b.kind}-{b.name}")


def learned(block):
    return block.learn([Pyramid(FRAME)])


def test_the_suite_covers_every_kind_of_block():
    assert {type(block) for block in BLOCKS} == set(get_args(get_args(AnyBlock)[0]))


def test_the_catalogue_offers_thirteen_descriptors_under_distinct_names():
    assert len({b.family for b in catalogue(colour=False, parts=False)}) == 13
    names = [block.name for block in catalogue(colour=True, parts=True)]
    assert len(set(names)) == len(names)
    assert not any(block.needs_colour for block in catalogue(colour=False, parts=True))


@each(BLOCKS)
def test_any_frame_gives_finite_rows_of_the_stated_length(block):
    length, block = block.length, learned(block)
    run = block.plan([block])
    for name, frame in AWKWARD.items():
        for tiling, rows in ((WHOLE, 1), (Tiling(2, 3), 7)):
            (values,) = run(Pyramid(frame), tiling)
            assert (values.shape, values.dtype) == ((rows, length), np.float32), name
            assert np.isfinite(values).all(), name


@each(BLOCKS)
def test_any_mask_gives_finite_values(block):
    block = learned(block)
    speck, line = np.zeros((2, 64, 96), bool)
    speck[30, 40], line[7] = True, True
    for mask in (np.zeros_like(speck), speck, line, FRAME[..., 0] > 128):
        assert np.isfinite(describe(block, Pyramid(FRAME, mask))).all()


@each(BLOCKS)
def test_the_whole_frame_is_the_same_with_or_without_tiles(block):
    block, frame = learned(block), texture((67, 101, 3), seed=1)
    # Weibull sums are floats, added in another order; the descriptors count in integers.
    tolerance = 1e-4 if isinstance(block, Weibull | DirectionalWeibull) else 0
    whole, tiled = describe(block, frame), describe(block, frame, Tiling(2, 3))
    np.testing.assert_allclose(tiled[0], whole[0], rtol=tolerance, atol=tolerance)


@each(BLOCKS)
def test_a_block_survives_json_and_reads_any_memory_layout(block):
    spec = FeatureSpec(blocks=(learned(block),))
    beside = {"network": spec.backbone.network.graph} if spec.backbone else None
    copy = FeatureSpec.model_validate_json(spec.model_dump_json(), context=beside)
    awkward = np.asfortranarray(FRAME)
    awkward.flags.writeable = False
    vector = Extractor(spec).vector(FRAME)
    np.testing.assert_array_equal(Extractor(copy).vector(awkward), vector)


@each(BLOCKS)
def test_only_colour_blocks_refuse_grey(block):
    block, grey = learned(block), Pyramid(FRAME).grey()
    if block.needs_colour:
        with pytest.raises(BeltgradeError, match="grey"):
            describe(block, grey)
    elif not block.kind.startswith("part"):  # those compare with the belt, whose colour differs
        np.testing.assert_array_equal(describe(block, grey), describe(block, FRAME))


def test_blocks_give_the_same_values_together_as_alone():
    blocks = [learned(block) for block in BLOCKS]
    np.random.default_rng(0).shuffle(blocks)
    together = Extractor(FeatureSpec(blocks=tuple(blocks))).vector(FRAME)
    alone = np.concatenate([describe(block, FRAME)[0] for block in blocks])
    np.testing.assert_allclose(together, alone, rtol=1e-5, atol=1e-6)


@each([b for b in DESCRIPTORS if isinstance(b, Descriptor) and b.level == 0])
def test_merged_descriptors_ignore_flips_and_quarter_turns(block):
    block, image = learned(block), texture((60, 80))
    others = [np.rot90(image), np.rot90(image, 2)]
    if not block.family.startswith("bgc"):
        others += [image[::-1], image.T]
    for other in others:
        tolerance = 2e-3 if block.family == "gaborlbp" else 0  # rounding decides near-ties
        np.testing.assert_allclose(describe(block, other), describe(block, image), atol=tolerance)
    assert np.linalg.norm(describe(block, image)) == pytest.approx(1, abs=1e-5)
    assert np.abs(describe(block, texture((60, 80), seed=1) // 4) - describe(block, image)).any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Pattern(pattern="lbp", grid=4096),
        lambda: Pattern(pattern="lbp", level=10**6),
        lambda: Pattern(pattern="lbp", level=-1),
        lambda: Lqp(codebook="0" * 16_000),
        lambda: Lqp(codebook="x" * 1600),
    ],
)
def test_absurd_settings_are_refused(make):
    with pytest.raises(ValidationError):
        make()
