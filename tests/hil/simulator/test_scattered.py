from collections import Counter

import numpy as np
import pytest
from scipy import ndimage

from beltgrade_edge.config.schema import NozzleConfig
from beltgrade_hil.rig.object_scoring import ObjectTally, tally_objects
from beltgrade_hil.rig.scoring import Span
from beltgrade_hil.simulator.belt import SINGLE_GRAINS, Belt, BeltSpec


def scattered(per_m=500, touching=0.3, **spec):
    grains = {"per_m": per_m, "touching": touching}
    return Belt(BeltSpec(products=SINGLE_GRAINS, scattered=grains, width_px=1024, **spec))


def test_grains_come_at_their_rate_and_in_their_shares_and_never_overlap():
    grains = scattered().objects(0, 2000)
    assert len(grains) == pytest.approx(1000, rel=0.02)
    assert Counter(one.kind for one in grains)["good"] == pytest.approx(900, rel=0.04)
    layers = np.zeros((10_100, 1024), int)
    for one in grains:
        layers[one.first_row + 40 : one.end_row + 40, one.left_px : one.right_px] += (
            one.opacity > 0.5
        )
    assert layers.max() == 1
    assert 0.7 * len(grains) < ndimage.label(layers)[1] < 0.97 * len(grains), "some touch"


def test_a_frame_shows_the_truth_whichever_rows_were_asked_for_first():
    belt, other = scattered(), scattered()
    other.objects(500, 600)
    frame, solid = belt.frame(512), np.zeros((128 + 80, 1024), bool)
    assert np.array_equal(frame, other.frame(512))
    for one in belt.objects(512, 537.6):
        top = one.first_row - 2560 + 40
        solid[top : top + len(one.opacity), one.left_px : one.right_px] |= one.opacity > 0.5
    solid = solid[40:-40][::-1]
    assert frame[ndimage.binary_erosion(solid)].min() > 55
    assert frame[~ndimage.binary_dilation(solid, iterations=2)].max() < 55


def test_air_is_scored_by_each_objects_own_lane_and_length():
    laid = [{"start_mm": 0, "end_mm": 1000, "label": "empty"}]
    laid += [{"start_mm": 100, "end_mm": 200, "label": "broken", "lane": 0}]
    laid += [{"start_mm": 300, "end_mm": 400, "label": "good", "lane": 0}]
    belt, scored = scattered(lanes=2, stretches=laid), [Span(50, 500)]
    kinds = Counter(one.kind for one in belt.objects(50, 500))
    good, bad, nozzles = (
        kinds["good"],
        kinds["broken"],
        [NozzleConfig(pin=9, lane=n) for n in (0, 1)],
    )
    assert min(good, bad) > 10
    both = [(nozzle, [Span(90, 210)]) for nozzle in nozzles]
    assert tally_objects(belt, both, scored) == ObjectTally(good, 0, bad, bad)
    late = [(nozzle, [Span(290, 410)]) for nozzle in nozzles]
    assert tally_objects(belt, late, scored) == ObjectTally(good, good, bad, 0)
    assert tally_objects(belt, both[1:], scored).bad_hit <= 1
