from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import ndimage

from beltgrade_hil.simulator.belt import OBVIOUS, Belt, BeltSpec, Lighting, PlacedProduct, Product

STILL = {"width_px": 256, "variation": 0, "falloff": 0}


def test_a_seed_fixes_the_belt():
    first, again, other = (Belt(BeltSpec(seed=seed, **STILL)).frame(100) for seed in (1, 1, 2))
    assert first.shape == (128, 256)
    assert first.dtype == np.uint8
    assert np.array_equal(first, again)
    assert np.abs(first - other.astype(int)).mean() > 20


@given(st.integers(-(10**7), 10**7), st.integers(0, 100))
def test_overlapping_frames_differ_only_by_sensor_noise(row, shift):
    belt = Belt(BeltSpec(**STILL))
    first, second = belt.frame(0.2 * row), belt.frame(0.2 * (row + shift), shot=1)
    assert 0 < np.abs(second[shift:].astype(int) - first[: 128 - shift]).max() < 20


def test_the_picture_agrees_with_the_truth():
    bare = PlacedProduct(start_mm=10, end_mm=40, label="empty", lane=1)
    belt = Belt(BeltSpec(lanes=2, stretches=(bare,), **STILL))
    lit = belt.frame(0)[::-1] > 70
    assert (belt.truth(0, 25.6, 1), belt.truth(0, 15, 1)) == ("empty", belt.label_at(0, 1))
    assert not lit[70:, 148:].any()
    assert lit[70:, :110].mean() > 0.5
    assert lit[:30, 148:].mean() > 0.5


@given(st.floats(-1e4, 1e4), st.floats(1, 2000))
def test_stretches_tile_any_interval(start_mm, length_mm):
    belt = Belt(BeltSpec(stretches=(PlacedProduct(start_mm=5, end_mm=300, label="reject"),)))
    found = belt.stretches(start_mm, start_mm + length_mm)
    assert (found[0].start_mm, found[-1].end_mm) == (start_mm, start_mm + length_mm)
    assert all(a.end_mm == b.start_mm and a.label != b.label for a, b in pairwise(found))
    assert all(belt.label_at((s.start_mm + s.end_mm) / 2) == s.label for s in found)


def test_classes_turn_up_by_weight():
    belt = Belt()
    labels = [belt.label_at(lot * belt.spec.lot_mm + 1) for lot in range(2000)]
    assert labels.count("reject") / 2000 == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(("broken", "discoloured"), [(0, 0), (0.5, 0), (0, 0.4)])
def test_shares_match_a_count_of_the_grains(broken, discoloured):
    sparse = Product(weight=1, depth=0.02, broken=broken, discoloured=discoloured)
    spec = BeltSpec(width_px=4096, height_px=1024, variation=0, falloff=0, products={"a": sparse})
    frame = Belt(spec).frame(0)
    blobs, count = ndimage.label(frame > 60)
    index = np.arange(1, count + 1)
    assert np.mean(ndimage.sum(blobs > 0, blobs, index) < 150) == pytest.approx(broken, abs=0.08)
    assert np.mean(ndimage.maximum(frame, blobs, index) < 160) == pytest.approx(
        discoloured, abs=0.08
    )


def test_lighting_dims_and_blurs():
    belt = Belt(BeltSpec(**STILL))
    plain, dim, soft = (belt.frame(0, Lighting(*how)) for how in [(1, 0), (0.5, 0), (1, 3)])
    assert dim.mean() == pytest.approx(plain.mean() / 2, rel=0.05)
    assert (
        ndimage.laplace(soft.astype(float)).std() < ndimage.laplace(plain.astype(float)).std() / 2
    )


def test_samples_are_tiles_of_one_lane_and_stains_are_brown():
    belt = Belt(BeltSpec(lanes=2, colour=True, products=OBVIOUS, **STILL))
    frames, labels = belt.labelled(3)
    assert labels == ["good"] * 3 + ["reject"] * 3
    assert {frame.shape for frame in frames} == {(128, 128, 3)}
    redness = [frame[..., 0].mean() - frame[..., 2].mean() for frame in frames]
    assert min(redness[3:]) > max(redness[:3])


@pytest.mark.parametrize(
    ("stretch", "cause"),
    [({"label": "stones"}, "stones"), ({"end_mm": -1}, "end after"), ({"lane": 1}, "lane 1")],
)
def test_a_wrong_stretch_is_named(stretch, cause):
    with pytest.raises(ValidationError, match=cause):
        BeltSpec(stretches=[{"start_mm": 0, "end_mm": 1, "label": "good"} | stretch])
