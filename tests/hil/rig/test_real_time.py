"""Real processes. The belt is slow and the limits are wide, so that a loaded host passes."""

import sys

import pytest

from beltgrade_hil.rig import bench, real_time
from beltgrade_hil.rig.checks import judge
from beltgrade_hil.rig.scenario import Scenario, merged

RELAXED_LIMITS = {
    "camera": {"fps": 8},
    "belt": {"speed_mm_s": 153.6},
    "nozzles": [{"pin": 17, "distance_mm": 90, "lead_ms": 8}],
    "ejection": {"watchdog_ms": 700, "max_pulse_ms": 5000, "max_uninspected_mm": 1e5},
}
# A four-second pulse, so that only the surviving process can have ended it early.
LONG_REJECT = [
    {"start_mm": 0, "end_mm": 80, "label": "good"},
    {"start_mm": 80, "end_mm": 700, "label": "reject"},
]


def scenario(seconds, events=(), stretches=(), **expect):
    belt = {"stretches": list(stretches), "lot_frames": 4, "products": {"reject": {"weight": 6}}}
    board = merged(RELAXED_LIMITS, {"simulator": {"belt": belt}})
    return Scenario(summary="", seconds=seconds, board=board, events=events, expect=expect)


def assert_passed(recording, *names):
    result = judge(recording)
    checks = {check.name: check for check in result.checks}
    always = ("valves left open at the end", "frames accounted for", "exit status on SIGTERM")
    assert [checks[name] for name in names + always if not checks[name].passed] == [], result.log


@pytest.mark.parametrize(("signal", "process"), [("SIGSTOP", "nozzle"), ("SIGKILL", "vision")])
def test_the_survivor_shuts_the_valve_and_sorting_resumes(tmp_path, signal, process):
    events = [{"at_s": 0.9, "action": signal, "process": process}]
    events += [{"at_s": 4, "action": "restart"}] * (process == "vision")
    played = scenario(4.1, events, LONG_REJECT, shut_ms=2500, restart_s=120, drops_ready=True)
    assert_passed(
        real_time.play(played, tmp_path),
        f"valve shut after {signal} of the {process} process",
        "times that ready dropped",
        "pulses once it is ready again",
    )


def test_a_hung_camera_is_reopened_on_a_full_disk_with_a_wrong_clock(tmp_path):
    events = [
        {"at_s": 0, "action": "fill_disk", "wall_clock_s": -86_400},
        {"at_s": 0.1, "action": "control", "arguments": ["lot", "B-2"]},
        {"at_s": 0.5, "camera": "hung"},
        {"at_s": 0.8, "camera": "ok"},
    ]
    alarms = [{"code": "camera_hung", "after_s": 0.5, "within_s": 4}]
    recording = real_time.play(scenario(6, events, alarms=alarms, drops_ready=True), tmp_path)
    assert_passed(recording, "alarm camera_hung raised", "gaps or overlaps between verdicts")
    last = recording.records("health")[-1].record
    assert last["counters"]["camera_restarts"] >= 1
    assert last["counters"]["frames"] > 16
    assert "disk" in [alarm["code"] for alarm in last["alarms"]]


def test_a_bench_paces_the_board_and_times_its_outputs(tmp_path):
    settings = bench.Bench(
        shell=["sh", "-c"],
        folder=tmp_path / "the board",
        beltgrade=[sys.executable, "-m", "beltgrade"],
        simulated_wires=tmp_path / "wires",
    )
    stretches = [
        {"start_mm": 0, "end_mm": 2000, "label": "good"},
        {"start_mm": 150, "end_mm": 350, "label": "reject"},
    ]
    events = [{"at_s": 0.5, "speed_mm_s": 120, "ramp_s": 1}]
    played = scenario(6, events, stretches, caught=0.7, good_lost=0.3)
    recording = bench.play(played, tmp_path / "rig", settings)
    assert_passed(recording, "bad product hit", "good product hit", "belt with no verdict")
    assert recording.records("verdict")[0].record["source"] == "000000.png"
    assert list((tmp_path / "the board").iterdir()) == []
