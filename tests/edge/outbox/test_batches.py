from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beltgrade_edge.outbox.batches import batch_fields
from beltgrade_protocol.records import VerdictRecord
from tests.edge.outbox.helpers import BOOT, CLOCK, belt_verdict, make_controls


def sent(verdicts):
    identity = {"board": "b1", "boot": BOOT, "clock": CLOCK, "seq": 0, "wall_s": 0, "run": 0}
    return VerdictRecord.decode(
        VerdictRecord(**identity, **batch_fields(verdicts, 1000)).encode(), "b1"
    )


@given(
    st.lists(
        st.tuples(st.floats(0.2, 60), st.sampled_from(["good", "reject", "late", "gap"])),
        min_size=1,
    )
)
def test_a_batch_accounts_for_every_millimetre(pieces):
    verdicts, at_mm = [], 12_345.6
    for length_mm, what in pieces:
        reason = what if what in ("late", "gap") else None
        verdicts.append(belt_verdict(at_mm, at_mm + length_mm, label=what, reason=reason))
        at_mm += length_mm
    record = sent(verdicts)
    each = record.verdicts
    outcomes = [record.outcomes[index] for index in each.outcome]
    assert [outcome.label or outcome.reason for outcome in outcomes] == [w for _, w in pieces]
    assert [b - a for a, b in pairwise(each.start_mm)] == each.length_mm[:-1]
    assert sum(o.length_mm for o in record.outcomes) == pytest.approx(at_mm - 12_345.6, abs=0.05)
    unseen_mm = sum(length_mm for length_mm, what in pieces if what in ("late", "gap"))
    assert sum(s.end_mm - s.start_mm for s in record.uninspected) == pytest.approx(
        unseen_mm, abs=0.5
    )
    assert (record.start_s, record.at_s) == pytest.approx((112.3456, 100 + at_mm / 1000), abs=0.001)


def test_an_uninspected_stretch_across_lanes_is_one_stretch():
    record = sent(
        [belt_verdict(mm, mm + 20, lane, reason="late") for mm in (0, 20, 60) for lane in (0, 1)]
    )
    spans = [(s.start_mm, s.end_mm, s.start_s, s.end_s) for s in record.uninspected]
    assert spans == [(0, 40, 100, 100.04), (60, 80, 100.06, 100.08)]


def test_an_unusual_name_does_not_lose_the_batch(tmp_path):
    settings = make_controls(tmp_path, {"recipe": "r" * 300}).settings
    record = sent([belt_verdict(0, 20, label="bad\udce9", settings=settings)])
    assert (record.outcomes[0].label, len(record.settings.recipe)) == ("bad?", 200)


def test_a_batch_tells_rejects_unfamiliar_product_and_stray_air_apart():
    good = belt_verdict(0, 20)
    verdicts = [good, replace(good, unfamiliar=True), replace(good, action="fired")]
    record = sent([*verdicts, belt_verdict(20, 40, label="reject")])
    assert [(o.action, o.reject, o.reason, o.unfamiliar) for o in record.outcomes] == [
        ("passed", False, None, False),
        ("passed", False, None, True),
        ("fired", False, None, False),
        ("fired", True, "class", False),
    ]
