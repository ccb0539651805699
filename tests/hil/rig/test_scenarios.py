"""The board's logic in every scenario, on a simulated clock; and that the rig can see it fail."""

from dataclasses import replace

import pytest

from beltgrade_edge.config.schema import EjectionConfig
from beltgrade_hil.rig import simulated_clock
from beltgrade_hil.rig.checks import judge
from beltgrade_hil.rig.recording import TimedAction
from beltgrade_hil.rig.scenario import Event, Expect, built_in, merged

SCENARIOS = built_in()
MS = 1_000_000


@pytest.mark.parametrize(
    "name", [n for n, s in SCENARIOS.items() if not simulated_clock.unplayable(s)]
)
def test_scenario(name, tmp_path):
    scenario = SCENARIOS[name]
    if scenario.long or name == "scattered-500":
        scenario = scenario.model_copy(update={"seconds": 2})
    recording = simulated_clock.play(scenario, tmp_path)
    assert judge(recording).failures == []
    if not scenario.expect.alarms:
        assert recording.alarms == {}, "not even a warning"


@pytest.mark.parametrize("name", ["default-limits", "reject-flood"])
def test_scenarios_that_must_run_at_the_default_pulse_and_duty_limits(name):
    assert EjectionConfig(**SCENARIOS[name].board_table["ejection"]) == EjectionConfig()


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    return simulated_clock.play(SCENARIOS["steady"], tmp_path_factory.mktemp("steady"))


def failed(recording):
    return {check.name for check in judge(recording).failures}


def with_valve(recording, edges):
    return replace(recording, edges=recording.edges | {17: edges})


def delayed(recording, ms):
    edges = [edge._replace(time_ns=edge.time_ns + ms * MS) for edge in recording.edges[17]]
    return with_valve(recording, edges)


def test_late_edges_are_seen(steady):
    assert failed(delayed(steady, 2)) == {"pulse-edge error, p99"}
    assert failed(delayed(steady, 80)) > {"bad product hit", "good product hit"}


def test_a_noisy_host_excuses_only_twice_its_own_error(steady):
    assert not failed(replace(delayed(steady, 2), timer_errors_ms=[1.1] * 100))
    assert failed(replace(delayed(steady, 2), timer_errors_ms=[0.9] * 100))


def test_a_pulse_that_was_recorded_but_never_made_is_seen(steady):
    edges = steady.edges[17]
    missed = with_valve(steady, edges[:-6] + edges[-4:])
    assert failed(missed) > {"bad product hit", "belt where records and pins disagree"}


def rewritten(recording, wanted, **fields):
    output = [
        line._replace(record=line.record | fields)
        if wanted.items() <= line.record.items()
        else line
        for line in recording.output
    ]
    return replace(recording, output=output)


def test_records_that_deny_the_air_are_seen(steady, tmp_path):
    name = "belt where records and pins disagree"
    assert name in failed(rewritten(steady, {"action": "fired"}, action="suppressed"))
    stalled = simulated_clock.play(
        SCENARIOS["host-stall"].model_copy(update={"seconds": 4}), tmp_path
    )
    assert name not in failed(stalled)
    assert name in failed(rewritten(stalled, {"reject": False}, action="passed"))


def test_objects_that_are_miscounted_or_missed_are_seen(tmp_path):
    scenario = SCENARIOS["scattered-500"].model_copy(update={"seconds": 1})
    recording = simulated_clock.play(scenario, tmp_path)
    assert "objects counted" in failed(rewritten(recording, {"label": "stained"}, box=None))
    dead = replace(recording, edges=recording.edges | {9: [], 10: [], 11: []})
    assert failed(dead) >= {"bad objects hit", "objects recorded as hit"}
    assert "objects recorded as hit" in failed(
        rewritten(recording, {"reject": False}, action="passed")
    )


def test_a_valve_left_open_is_seen(steady):
    stuck = with_valve(steady, steady.edges[17][:-7])
    assert failed(stuck) > {"valves left open at the end", "longest pulse"}


def test_a_dead_heartbeat_a_false_fault_output_and_too_much_air_are_seen(steady):
    edges = steady.edges
    assert failed(replace(steady, edges=edges | {24: edges[24][:5]})) == {
        "longest wait for the heartbeat"
    }
    assert failed(replace(steady, edges=edges | {23: edges[17]})) == {"fault output"}
    strict = steady.config.ejection.model_copy(update={"max_duty": 0.05})
    config = steady.config.model_copy(update={"ejection": strict})
    assert failed(replace(steady, config=config)) == {"most air in ten seconds"}


def test_a_board_that_is_never_ready_passes_nothing_by_default(steady):
    lax = steady.scenario.model_copy(update={"expect": Expect(caught=0, good_lost=1)})
    assert failed(replace(steady, scenario=lax, edges=steady.edges | {22: []})) == {"belt scored"}


def test_a_valve_that_outlasts_a_signal_is_seen(steady):
    rose_ns, fell_ns = (edge.time_ns for edge in steady.edges[17][-4:-2])
    name = "valve shut after SIGKILL of the vision process"

    def killed_at(time_ns):
        return failed(
            replace(steady, actions=[TimedAction(time_ns, Event(at_s=0, action="SIGKILL"))])
        )

    assert killed_at(fell_ns - 99 * MS) == set()
    assert killed_at(fell_ns - 101 * MS) == {name}
    assert killed_at(rose_ns - MS) == {name}, "a signal between pulses proves nothing"


def test_belt_with_no_verdict_is_seen(steady):
    lost = steady.records("verdict")[120]
    output = [line for line in steady.output if line is not lost]
    expected = {"gaps or overlaps between verdicts", "belt with no verdict"}
    assert failed(replace(steady, output=output)) >= expected


def test_a_board_with_the_wrong_speed_hits_the_wrong_product(tmp_path):
    board = merged(SCENARIOS["steady"].board, {"simulator": {"speed_mm_s": 600}})
    scenario = SCENARIOS["steady"].model_copy(update={"board": board})
    assert failed(simulated_clock.play(scenario, tmp_path)) > {
        "bad product hit",
        "good product hit",
    }


def test_a_fault_that_nobody_expected_and_one_that_never_came(steady, tmp_path):
    surprise = SCENARIOS["air-loss"].model_copy(update={"expect": Expect()})
    assert failed(simulated_clock.play(surprise, tmp_path)) == {
        "other faults",
        "times that ready dropped",
    }
    assert failed(replace(steady, scenario=SCENARIOS["air-loss"])) > {"alarm air_pressure raised"}


def test_an_alarm_that_came_before_its_cause_fails_and_says_so(tmp_path):
    recording = simulated_clock.play(scenario := SCENARIOS["air-loss"], tmp_path)
    [alarm] = scenario.expect.alarms
    later = [alarm.model_copy(update={"after_s": alarm.after_s + alarm.within_s + 0.5})]
    moved = scenario.model_copy(
        update={"expect": scenario.expect.model_copy(update={"alarms": later})}
    )
    [failure] = judge(replace(recording, scenario=moved)).failures
    assert failure[:2] == ("alarm air_pressure raised", "only before its cause")


def test_on_a_bench_verdicts_that_are_read_after_the_end_still_count(steady):
    late = [line._replace(time_ns=steady.end_ns + MS) for line in steady.records("verdict")]
    assert len(replace(steady, on_bench=True, output=late).verdicts) == len(late)


def test_a_fault_output_that_stays_high_after_its_fault_is_seen(tmp_path):
    recording = simulated_clock.play(SCENARIOS["air-loss"], tmp_path)
    *before, fall = recording.edges[23]
    assert not fall.high
    assert failed(replace(recording, edges=recording.edges | {23: before})) == {"fault output"}


def test_a_missed_watchdog_ping_and_a_bad_exit_are_seen(steady):
    pings_ns = list(range(steady.start_ns, steady.end_ns, 1000 * MS))
    assert not failed(replace(steady, started_ns=[0], pings_ns=pings_ns, exit_status=0))
    assert failed(replace(steady, started_ns=[0], pings_ns=pings_ns[:2], exit_status=1)) == {
        "longest wait for a watchdog ping",
        "exit status on SIGTERM",
    }
