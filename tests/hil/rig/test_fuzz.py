"""A damaged scenario is refused in one line, or its belt can be set up and photographed."""

import tomllib

import pytest

from beltgrade_edge.hardware import SECOND
from beltgrade_edge.nozzle.wiring import simulator_options
from beltgrade_hil.fakes.sensor import photograph
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.rig.board import write_config
from beltgrade_hil.rig.preparation import belt_of
from beltgrade_hil.rig.scenario import BUILT_IN, Scenario, read_document
from tests.edge.test_fuzz import as_toml
from tests.fuzzing import fuzz, mutate_value

NAMES = ("air-loss", "belt-stop", "dirty-lens", "host-stall", "lanes", "sigstop-vision")


@pytest.mark.parametrize("by_value", [False, True])
def test_scenario_files(tmp_path, by_value):
    def set_up(content):
        (tmp_path / "mine.toml").write_bytes(as_toml(content) if by_value else content)
        scenario = read_document(tmp_path / "mine.toml", Scenario)
        assert all(event.at_s <= scenario.seconds for event in scenario.actions)
        config = write_config(tmp_path, scenario.board_table)
        belt, timeline = belt_of(config), Timeline(simulator_options(config))
        for event in sorted(scenario.events, key=lambda event: event.at_s):
            timeline.change(round(event.at_s * SECOND), event.conditions, event.ramp_s)
        photograph(belt, timeline, round(scenario.seconds * SECOND))
        belt.stretches(0, 100)

    samples = [(BUILT_IN / f"{name}.toml").read_bytes() for name in NAMES]
    if by_value:
        samples = [tomllib.loads(sample.decode()) for sample in samples]
    assert fuzz(set_up, samples, mutate_value if by_value else None, cases=150)
