import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beltgrade_edge.config.schema import NozzleConfig
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.fakes.wires import Transition
from beltgrade_hil.rig import scoring
from beltgrade_hil.rig.scoring import Span
from beltgrade_hil.simulator.belt import Belt, BeltSpec, Product

MS = 1_000_000
spans = st.lists(st.builds(Span, st.integers(0, 400), st.integers(0, 400)), max_size=6)


def painted(spans):
    cells = np.zeros(400, bool)
    for start, end in spans:
        cells[int(start) : int(end)] = True
    return cells


@given(spans, spans)
def test_span_arithmetic_matches_painting(first, second):
    shared = scoring.overlap(scoring.union(first), scoring.union(second))
    assert np.array_equal(painted(shared), painted(first) & painted(second))
    assert scoring.length(shared) == painted(shared).sum()


@given(spans, spans, st.integers(0, 50))
def test_the_tally_matches_a_count_millimetre_by_millimetre(general, special, seed):
    products = {name: Product(weight=1) for name in ("good", "reject", "stone")}
    belt = Belt(BeltSpec(seed=seed, height_px=20, mm_per_px=1, lot_frames=1, products=products))
    labels = np.array([belt.label_at(mm + 0.5) for mm in range(400)])
    nozzles = NozzleConfig(pin=17), NozzleConfig(pin=18, classes=["stone"])
    blown = list(zip(nozzles, map(scoring.union, (general, special)), strict=True))
    general, special = painted(general), painted(special)
    assert scoring.tally(belt, blown, [Span(0, 400)]) == scoring.Tally(
        np.sum(labels != "good"),
        np.sum(general & (labels == "reject")) + np.sum(special & (labels == "stone")),
        np.sum(labels == "good"),
        np.sum((general | special) & (labels == "good")),
    )


@pytest.mark.parametrize(
    ("left", "right", "hit"),
    [((90, 110), (90, 110), 1), ((90, 110), (0, 20), 0), ((100, 120), (100, 120), 0)],
)
def test_a_foreign_body_is_hit_if_air_covers_most_of_it(left, right, hit):
    """It lies on the border of two lanes, at 100 mm."""
    bodies = {"placed": [{"at_mm": 100, "size": 0.005}]}
    belt = Belt(BeltSpec(lanes=2, products={"good": {"weight": 1}}, foreign_bodies=bodies))
    blown = [(NozzleConfig(pin=17 + n, lane=n), [Span(*x)]) for n, x in enumerate((left, right))]
    air = scoring.tally(belt, blown, [Span(0, 200)])
    assert (air.bodies, air.bodies_hit) == (1, hit)
    [body] = belt.bodies(0, 200)
    taken_mm = 2 * 0.2 * len(body.opacity)
    assert 400 - air.good_mm == pytest.approx(taken_mm, rel=0.15)
    if hit:
        assert air.lost_mm == pytest.approx(air.good_mm - 360)


def test_air_lands_one_lead_time_after_the_edge():
    timeline = Timeline({"speed_mm_s": 1000})
    nozzle = NozzleConfig(pin=17, distance_mm=300, lead_ms=10)
    edges = [Transition(ms * MS, high) for ms, high in [(1, False), (490, True), (542, False)]]
    pulses = scoring.high_spans([*edges, Transition(900 * MS, True)], 1000 * MS)
    assert scoring.blown_mm(pulses, nozzle, timeline) == [(200, 252), (610, 710)]
    errors_ms = scoring.edge_errors_ms(pulses, [Span(200, 250), Span(400, 420)], nozzle, timeline)
    assert errors_ms == pytest.approx([0, 200, 2, 168])
