import json
import time
from pathlib import Path

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.features.descriptors import Pattern
from beltgrade.features.presets import preset
from beltgrade.features.spec import FeatureSpec
from beltgrade.model.synthetic import synthetic_frame, synthetic_model
from beltgrade.selection.costs import Costs, PassCost, measure_costs


def test_a_shared_pass_is_exact_for_one_block_and_for_all_and_grows_between():
    shared = PassCost(alone_ms={"a": 3, "b": 4, "c": 5}, together_ms=8)
    assert [shared.of(names) for names in ("", "x", "a", "c", "abc")] == [0, 0, 3, 5, 8]
    assert 5 < shared.of("ac") < shared.of("bc") < 8


def test_measuring_finds_what_blocks_share(monkeypatch):
    """On a simulated clock, a level's pass takes 4 ms and each of its blocks 1 ms more."""
    now_s = [0.0]

    def plan(blocks):
        def run(*_):
            now_s[0] += (4 * len({block.level for block in blocks}) + len(blocks)) / 1000

        return run

    monkeypatch.setattr(time, "thread_time", lambda: now_s[0])
    monkeypatch.setattr(Pattern, "plan", plan)
    blocks = [Pattern(pattern=p, level=level) for p in ("lbp", "mts", "wld") for level in (0, 1)]
    costs = measure_costs(FeatureSpec(blocks=tuple(blocks)), synthetic_frame(32, 48, False, False))
    assert costs.frame_size_px == (32, 48)
    for names, expected_ms in (("lbp@0", 5), ("lbp@0 wld@0", 6), ("lbp@0 wld@1", 10)):
        assert costs.features_ms(names.split()) - costs.view_ms == pytest.approx(expected_ms)


@pytest.mark.parametrize("colour", [False, True])
def test_the_model_that_stands_in_for_a_preset_has_its_features(colour, monkeypatch):
    monkeypatch.setattr("beltgrade.training.widen", lambda *_: pytest.fail("it was widened"))
    assert synthetic_model("bulk", colour).spec == preset("bulk", colour)


def test_a_stored_cost_file_of_format_1_prices_as_it_did():
    costs = Costs.read(Path(__file__).parents[1] / "stored/costs-1.json")
    assert costs.features_ms(["T5:1@0", "T1:1@1"]) == pytest.approx(0.0034 + 0.0191 + 0.011)


def test_a_cost_file_survives_an_editor(price_list, tmp_path):
    costs, path = price_list("T"), tmp_path / "costs.json"
    path.write_text(costs.model_dump_json(indent=1), "utf-8-sig", newline="\r\n")
    assert Costs.read(path) == costs


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda fields: json.dumps({"version": 2, "other": 1}), "version 2.*upgrade beltgrade"),
        (lambda fields: json.dumps(fields)[:-20], "not a cost file"),
        (lambda fields: json.dumps(fields | {"view_ms": -1}), "view_ms"),
        (lambda fields: json.dumps(fields | {"view_ms": float("nan")}), "view_ms"),
        (lambda fields: json.dumps(fields | {"view_ms": 1e308}), "view_ms"),
        (lambda fields: "[" * 10_000, "not a cost file"),
        (lambda fields: "", "not a cost file"),
    ],
)
def test_a_bad_cost_file_gets_one_line(price_list, tmp_path, spoil, message):
    path = tmp_path / "costs.json"
    path.write_text(spoil(price_list("T").model_dump()))
    with pytest.raises(BeltgradeError, match=message) as raised:
        Costs.read(path)
    assert "\n" not in str(raised.value)
