import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from beltgrade_hil.simulator.belt import Belt, BeltSpec


def belts(colour=False, **bodies):
    """A belt with foreign bodies, and the same belt without."""
    spec = BeltSpec(width_px=512, colour=colour, variation=0, foreign_bodies=bodies)
    return Belt(spec), Belt(spec.unscripted())


@pytest.mark.parametrize("kind", ["stone", "shard", "scrap"])
@pytest.mark.parametrize("colour", [False, True])
def test_a_placed_body_has_its_place_and_its_share_of_the_frame(kind, colour):
    place = {"at_mm": 10, "across": 0.25, "size": 0.01, "kind": kind, "tone": 0}
    belt, plain = belts(colour, placed=[place])
    changed = np.atleast_3d(belt.frame(0) != plain.frame(0)).any(axis=2)[::-1]
    black = np.atleast_3d(belt.frame(0)).max(axis=2) < 25
    assert black.mean() == pytest.approx(0.01, rel=0.2)
    [body] = belt.bodies(0, 25.6)
    rows, columns = np.nonzero(changed)
    box = rows.min(), rows.max() + 1, columns.min(), columns.max() + 1
    assert box == pytest.approx((body.first_row, body.end_row, body.left_px, body.right_px), abs=1)
    assert ((box[0] + box[1]) / 2, (box[2] + box[3]) / 2) == pytest.approx((50, 128), abs=1.5)


@given(st.integers(-(10**6), 10**6), st.integers(0, 100))
def test_overlapping_frames_show_the_same_bodies(row, shift):
    belt, _ = belts(per_m=200, size=(0.003, 0.1))
    first, second = belt.frame(0.2 * row), belt.frame(0.2 * (row + shift), shot=1)
    assert np.abs(second[shift:].astype(int) - first[: 128 - shift]).max() < 20


def test_random_bodies_come_at_their_rate_and_vary():
    bodies = belts(per_m=10)[0].bodies(0, 30_000)
    assert len(bodies) == pytest.approx(300, rel=0.15)
    assert {body.kind for body in bodies} == {"stone", "shard", "scrap"}
    shares = [body.opacity.sum() / (512 * 128) for body in bodies]
    assert (min(shares), max(shares)) == pytest.approx((0.003, 0.01), rel=0.12)
    tones = [body.shade.mean() for body in bodies]
    assert min(tones) < 40 and max(tones) > 200


def test_training_samples_hold_none():
    belt, plain = belts(per_m=500)
    assert np.array_equal(belt.labelled(2)[0], plain.labelled(2)[0])


def test_a_foreign_sample_differs_from_the_belt_in_its_box():
    products = {"good": {"weight": 1, "depth": 0}}
    for frame, _, box in Belt(BeltSpec(products=products, falloff=0)).foreign_samples("good", 6):
        odd = np.abs(frame - np.median(frame)) > 12
        inside = odd[box.top : box.bottom, box.left : box.right]
        assert inside.sum() == odd.sum()
        assert 0.003 < inside.size / frame.size < 0.04


def test_sizes_out_of_order_are_refused():
    with pytest.raises(ValidationError, match="smaller size first"):
        belts(size=(0.01, 0.003))
