"""Deciding what to eject, with no model and no pixels."""

import json

import pytest

from beltgrade.model.decision import EjectionRules, decide
from beltgrade.model.verdict import Box, Inspection

CLASSES = ("good", "broken", "chalky")


def rules(sensitivity=0.5, rejects=("broken",)):
    return EjectionRules(CLASSES, rejects, sensitivity)


@pytest.mark.parametrize(
    ("sensitivity", "rejects", "expected"),
    [
        (0.5, ("broken",), ("good", 0.6, False, None)),
        (0.66, ("broken",), ("good", 0.6, False, None)),  # 0.3 * 0.66 is just under 0.6 * 0.34
        (0.67, ("broken",), ("broken", 0.3, True, "class")),
        (1.0, ("chalky", "broken"), ("broken", 0.3, True, "class")),
        (0.0, ("good",), ("broken", 0.3, False, None)),
    ],
)
def test_the_sensitivity_weighs_rejects_against_the_rest(sensitivity, rejects, expected):
    verdict = decide(Inspection(probabilities=(0.6, 0.3, 0.1)), rules(sensitivity, rejects))
    assert (verdict.label, verdict.score, verdict.reject, verdict.reason) == expected


@pytest.mark.parametrize("sensitivity", [0, 0.5, 1])
@pytest.mark.parametrize("rejects", [(), ("good",), ("broken",)])
def test_an_unfamiliar_tile_is_ejected_whatever_the_settings(sensitivity, rejects):
    seen = {"probabilities": (0.6, 0.3, 0.1)}
    strange = Inspection(**seen, unfamiliar=True, regions=(Inspection(**seen, unfamiliar=True),))
    verdict = decide(strange, rules(sensitivity, rejects))
    assert {(v.reject, v.reason) for v in (verdict, *verdict.regions)} == {(True, "unfamiliar")}
    assert verdict.label == decide(Inspection(**seen), rules(sensitivity, rejects)).label


def test_an_empty_tile_is_no_reject_at_any_sensitivity():
    verdict = decide(Inspection(judgement="empty"), rules(1.0))
    assert (verdict.label, verdict.empty, verdict.reject) == ("empty", True, False)


def test_each_region_is_decided_and_keeps_what_was_seen():
    region = Inspection(probabilities=(0, 1, 0), box=Box(1, 2, 3, 4), measurements={"area": 4.0})
    verdict = decide(Inspection(probabilities=(0, 1, 0), regions=(region,)), rules())
    [shown] = json.loads(json.dumps(verdict.as_json()))["regions"]
    assert shown["box"] == {"left": 1, "top": 2, "right": 3, "bottom": 4}
    assert (shown["label"], shown["reason"], shown["measurements"]) == (
        "broken",
        "class",
        {"area": 4},
    )
