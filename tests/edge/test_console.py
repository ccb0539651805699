"""The lines of `run --json`, which other programs read."""

from beltgrade_edge.health.console import verdict_json
from beltgrade_protocol.verdict import BeltVerdict, Settings

BELT = {"settings": Settings(recipe="rice", model="a" * 64), "lane": 1}


def test_a_graded_verdict_has_the_documented_spellings():
    verdict = BeltVerdict(
        label="bad", score=0.9, reject=True, reason="class", suppressed_by="disarmed", **BELT
    )
    expected = {"judgement": "class", "label": "bad", "reason": "class", "uninspected_reason": None}
    expected |= {"suppressed_reason": "disarmed", "model_id": "a" * 64, "lot": "", "lane": 1}
    assert expected.items() <= verdict_json(verdict).items()


def test_uninspected_belt_has_no_label_or_score():
    line = verdict_json(BeltVerdict.ungraded("uninspected", True, reason="late", **BELT))
    expected = {"label": None, "score": None, "reason": None, "uninspected_reason": "late"}
    assert expected.items() <= line.items()
