import math
import random
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beltgrade_edge.outbox.batches import batch_fields, takes_room
from beltgrade_protocol.records import VerdictRecord
from beltgrade_protocol.verdict import REMAINDER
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


def scattered(count, seed=0):
    """Objects with bare belt between them."""
    chance, verdicts = random.Random(seed), []
    for number in range(count):
        size = {"length_mm": chance.uniform(3, 7), "width_mm": chance.uniform(1.8, 2.2)}
        one = belt_verdict(number, number + 0.5, label=chance.choice(["good", "reject"]))
        bare = replace(belt_verdict(number + 0.5, number + 1), judgement="empty", per_object=True)
        verdicts += [replace(one, measurements=size | {"area_mm2": 9.0}), bare]
    return verdicts


def test_a_record_counts_every_object_and_does_not_grow_with_them():
    few, many, most = (sent(scattered(count)) for count in (100, 400, 4000))
    assert (len(few.verdicts.lane), few.verdicts.unlisted) == (200, None)
    assert (len(most.verdicts.lane), most.verdicts.unlisted) == (25, 7975)
    assert len(most.encode()) < 1.2 * len(many.encode()) < 3000
    lengths = [o.measurements["length_mm"] for o in most.outcomes if o.measurements]
    assert sum(sum(one.bins) for one in lengths) == sum(one.weight for one in lengths) == 4000
    assert not any(map(takes_room, scattered(10)))
    assert takes_room(belt_verdict(0, 1)) and takes_room(belt_verdict(0, 1, reason="cut_off"))


def test_a_quantity_counts_for_its_belt_and_only_where_it_can_be_trusted():
    def tile(length_mm, value, **fields):
        measured = {"fat": value, "fat_low": value - 1, "fat_high": value + 1}
        return replace(belt_verdict(0, length_mm), measurements=measured, **fields)

    strange = [tile(10, 99, unfamiliar=True), tile(10, 99, reason=REMAINDER), tile(10, math.nan)]
    first, *others = sent([tile(30, 2), tile(10, 6), *strange]).outcomes
    assert (first.measurements["fat"].weight, first.measurements["fat"].sum) == (40, 120)
    assert [one.measurements for one in others] == [None, None]
