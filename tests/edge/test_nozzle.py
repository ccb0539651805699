"""When valves open and shut, on a simulated clock. The belt moves 1 mm a millisecond."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beltgrade_edge.hardware import MS, Edge
from beltgrade_edge.nozzle.air import SLACK_MM
from beltgrade_edge.nozzle.messages import Intent, Pulse
from beltgrade_edge.nozzle.odometer import EncoderWheel
from tests.edge.helpers import NozzleBench, make_config

WIRED = {"enable": 5, "air_ok": 6, "bin_full": 12, "ready": 22, "fault": 23, "heartbeat": 24}
ENCODER = {"pins": {"encoder": 16}, "belt": {"encoder_mm_per_pulse": 0.5}}


@pytest.fixture
def bench(tmp_path):
    return lambda travel_mm=None, **tables: NozzleBench(make_config(tmp_path, **tables), travel_mm)


def about(pulses, ms=0.01):
    return [pytest.approx(pulse, abs=ms) for pulse in pulses]


def ejections(bench):
    return [(o.action, o.reason) for o in bench.outcomes if o.nozzle is not None and not o.stray]


def strays(bench):
    return [(o.start_mm, o.end_mm) for o in bench.outcomes if o.stray]


def test_a_shot_allows_for_distance_lead_time_and_margin(bench):
    b = bench(nozzles=[{"pin": 17, "distance_mm": 400, "lead_ms": 8}], ejection={"margin_mm": 3})
    b.lay((100, 125))
    b.run_to(1000)
    assert b.pulses() == about([(100 + 400 - 8 - 3, 125 + 400 - 8 + 3)])
    assert ejections(b) == [("fired", None)]
    assert b.status.late_pulses == 0


def test_adjacent_and_nearly_adjacent_rejects_are_one_pulse(bench):
    b = bench()
    b.lay((100, 125), (125, 150), (152, 175), (200, 225))
    b.run_to(1000)
    assert b.pulses() == about([(400, 475), (500, 525)])
    assert ejections(b) == [("fired", None)] * 4
    assert strays(b) == [(150, 152)]


def test_a_sliver_gets_the_shortest_pulse_that_moves_a_valve(bench):
    b = bench()
    b.lay((100, 100.2))
    b.run_to(500)
    assert b.pulses() == about([(400, 405)])


def test_lanes_and_nozzles_fire_on_their_own(bench):
    nozzles = [{"pin": 17}, {"pin": 18, "distance_mm": 350}, {"pin": 19, "lane": 1}]
    b = bench(nozzles=nozzles, belt={"lanes": 2})
    b.order(0, 20, nozzle=1)
    b.order(20, 40, nozzle=0)
    b.order(40, 9999)
    b.order(0, 10, lane=1)
    b.order(10, 30, lane=1, nozzle=2)
    b.order(30, 9999, lane=1)
    b.run_to(500)
    assert [b.pulses(pin) for pin in (17, 18, 19)] == [
        about([pulse]) for pulse in ((320, 340), (350, 370), (310, 330))
    ]
    assert [o.start_mm for o in b.outcomes if o.lane == 0] == [0, 20]


def test_nothing_fires_before_the_first_order(bench):
    b = bench(pins=WIRED)
    b.run_to(2000)
    assert b.pulses() == [] and b.outcomes == []


@pytest.mark.parametrize(
    ("intent", "dry_run", "reason"),
    [
        (Intent(armed=False, started=True), False, "disarmed"),
        (Intent(armed=True, started=True), True, "dry_run"),
        (Intent(armed=True, started=True, fault="camera_hung"), False, "camera_hung"),
    ],
)
def test_a_blocked_shot_is_recorded_with_its_reason(bench, intent, dry_run, reason):
    b = bench(ejection={"dry_run": dry_run}, pins=WIRED)
    b.intent = intent
    b.lay((100, 125))
    b.run_to(500)
    assert b.pulses() == []
    assert ejections(b) == [("suppressed", reason)]
    assert b.high(22) == dry_run


@pytest.mark.parametrize(
    ("name", "bad", "code", "within_ms"),
    [
        ("enable", False, "enable", 5),
        ("air_ok", False, "air_pressure", 105),
        ("bin_full", True, "bin_full", 105),
    ],
)
def test_an_input_shuts_the_valve_in_mid_pulse_and_drops_ready(bench, name, bad, code, within_ms):
    b = bench(pins=WIRED)
    b.lay((0, 300), (700, 720))
    b.run_to(350)
    assert b.high(17) and b.high(22) and not b.high(23)
    b.inputs[name] = bad
    b.run_to(350 + within_ms + 0.1)
    assert not b.high(17) and not b.high(22) and b.high(23)
    b.run_to(700)
    assert b.status.faults == (code,)
    b.inputs[name] = not bad
    b.run_to(1100)
    assert ejections(b) == [("suppressed", code), ("fired", None)]
    assert b.high(22) and not b.high(23)


def test_a_dip_in_pressure_is_no_fault(bench):
    b = bench(pins=WIRED)
    b.lay((0, 200))
    b.run_to(320)
    b.inputs["air_ok"] = False
    b.run_to(380)
    b.inputs["air_ok"] = True
    b.run_to(600)
    assert b.pulses() == about([(300, 500)])


def test_a_silent_vision_process_shuts_the_valve_within_100_ms(bench):
    b = bench(pins=WIRED)
    b.lay((0, 400))
    b.run_to(350)
    b.beating = False
    b.run_to(2000)
    [(_, shut_ms)] = b.pulses()
    assert 350 < shut_ms < 420
    assert ejections(b) == [("suppressed", "vision_silent")]
    assert not b.high(22) and b.high(23)
    assert b.changes[24][-1] < 900 and not b.high(24)


def test_the_heartbeat_toggles_twice_a_second(bench):
    b = bench(pins=WIRED)
    b.run_to(2100)
    assert b.changes[24] == pytest.approx([0, 500, 1000, 1500, 2000], abs=5)


def test_a_late_order_counts_only_for_what_has_not_reached_the_nozzle(bench):
    b = bench()
    b.order(0, 100)
    b.run_to(422)
    b.order(100, 9999)
    b.run_to(11_000)
    assert b.pulses()[0] == pytest.approx((400, 425), abs=0.1)
    first, overdue, rest = b.outcomes[:3]
    assert (first.action, overdue.action, overdue.order, rest.action) == (
        "passed",
        "fired",
        None,
        "passed",
    )
    assert overdue.end_mm == rest.start_mm


@pytest.mark.parametrize("policy", ["eject", "pass"])
def test_uninspected_belt_is_a_fault_past_the_limit_and_clears_by_itself(bench, policy):
    b = bench(pins=WIRED, ejection={"uninspected": policy, "max_uninspected_mm": 120})
    b.order(0, 100)
    b.run_to(2000)
    assert b.pulses() == (about([(400, 522)], ms=3) if policy == "eject" else [])
    assert b.status.faults == ("uninspected",) and not b.high(22)
    if policy == "eject":
        fired_mm = sum(o.end_mm - o.start_mm for o in b.outcomes if o.action == "fired")
        assert 100 <= fired_mm <= 125
    for ms in range(2000, 3000, 25):
        b.order(ms, ms + 25)
        b.run_to(ms + 25)
    assert b.status.faults == () and b.high(22)
    assert len(b.pulses()) == (policy == "eject")


def test_losing_every_other_frame_is_a_lasting_fault_but_one_in_ten_is_not(bench):
    for every, faults in ((2, ("uninspected",)), (10, ())):
        b = bench()
        for index in range(200):
            lost = index % every == 0
            b.order(25 * index, 25 * index + 25, nozzle=0 if lost else None, blind=lost)
            b.run_to(25 * index + 25)
        assert b.status.faults == faults


def test_the_fault_clears_on_a_belt_that_it_has_stopped(bench):
    b = bench(pins=WIRED | {"belt_running": 13})
    b.order(0, 100)
    b.run_to(1000)
    b.inputs["belt_running"] = False
    b.order(700, 1000, nozzle=0, blind=True)
    for ms in range(1025, 1500, 25):
        b.run_to(ms)
        b.order(1000, 1000)
    assert b.high(22)


def test_a_stalled_process_owns_up_to_the_shots_that_it_missed(bench):
    b = bench()
    b.lay((100, 120), (140, 170), (170, 200))
    b.run_to(390)
    b.now_ns += 55 * MS
    b.run_to(600)
    assert b.pulses() == about([(445, 500)])
    assert ejections(b) == [("suppressed", "late"), ("suppressed", "late"), ("fired", None)]
    assert b.status.late_pulses == 1


@pytest.mark.parametrize("stall", ["asleep", "before the write"])
def test_good_belt_that_a_late_close_blows_is_recorded_as_fired(bench, stall):
    b = bench()
    b.lay((100, 120), (200, 200.2), (300, 320))
    b.run_to(415)
    if stall == "asleep":
        b.now_ns += 13 * MS
    else:
        b.write_stall_ns = 8 * MS
    b.run_to(700)
    assert b.pulses() == about([(400, 428), (500, 505), (600, 620)])
    assert strays(b) == about([(120, 128), (200.2, 205)])
    assert b.status.late_pulses == 1


def test_a_test_pulse_on_a_running_belt_is_in_the_record(bench):
    b = bench()
    b.order(0, 500)
    b.order(500, 9999)
    b.run_to(400)
    b.tell(Pulse(7, 0, 30 * MS, b.now_ns))
    b.run_to(900)
    assert strays(b) == about([(100, 130)])


@settings(max_examples=100)
@given(
    pieces=st.lists(st.tuples(st.floats(1, 60), st.booleans()), min_size=5, max_size=40),
    stalls=st.lists(st.tuples(st.floats(1, 60), st.floats(1, 80), st.booleans()), max_size=20),
    margin_mm=st.sampled_from([0, 4]),
)
def test_after_any_stalls_the_record_is_what_the_pin_did(
    tmp_path_factory, pieces, stalls, margin_mm
):
    ejection = {"margin_mm": margin_mm}
    b = NozzleBench(make_config(tmp_path_factory.mktemp("board"), ejection=ejection))
    at_mm = 0
    for length_mm, reject in [*pieces, (9999, False)]:
        b.order(at_mm, at_mm := at_mm + length_mm, nozzle=0 if reject else None)
    b.run_to(290)
    for calm_ms, stall_ms, asleep in stalls:
        b.run_to(b.ms + calm_ms)
        if asleep:
            b.now_ns += round(stall_ms * MS)
        else:
            b.write_stall_ns = round(stall_ms * MS)
    b.run_to(max(b.ms, at_mm - 9999) + 500)
    blown = np.array(b.pulses()).reshape(-1, 2) - 300
    assert [o.start_mm for o in b.outcomes[1:]] == [o.end_mm for o in b.outcomes[:-1]]
    assert b.outcomes[-1].end_mm == pytest.approx(at_mm - 9999)
    for o in b.outcomes:
        hits_mm = np.ptp(blown.clip(o.start_mm, o.end_mm), axis=1)
        missed_mm = o.end_mm - o.start_mm - hits_mm.sum()
        if o.action == "passed":
            inner = (blown + np.array([margin_mm, -margin_mm])).clip(o.start_mm, o.end_mm)
            assert np.diff(inner).max(initial=0) <= SLACK_MM + 0.01
        elif o.action == "fired":
            assert missed_mm <= SLACK_MM + 0.01
        else:
            assert missed_mm > 0


def test_the_guard_hears_of_a_valve_before_it_opens(bench):
    b = bench()
    b.lay((100, 120))
    b.run_to(600)
    busy_ms = [(s.time_ns - b.statuses[0].time_ns) / MS for s in b.statuses if s.busy]
    assert 375 <= min(busy_ms) < 400 and max(busy_ms) <= 425


@pytest.mark.parametrize(
    ("trouble", "refusal"),
    [(None, None), ("enable", "enable"), ("stale", "late"), ("dry_run", "dry_run")],
)
def test_a_test_pulse_works_disarmed_but_not_when_blocked(bench, trouble, refusal):
    b = bench(pins=WIRED, ejection={"dry_run": trouble == "dry_run"})
    b.intent = Intent()
    b.inputs["enable"] = trouble != "enable"
    b.run_to(100)
    b.tell(Pulse(7, 0, 30 * MS, b.now_ns + (-1 if trouble == "stale" else MS)))
    b.run_to(110)
    b.inputs["enable"] = True  # a blocked pulse must not be waiting for this
    b.run_to(300)
    assert b.answers == [(7, refusal)]
    assert b.pulses() == ([] if refusal else about([(100, 130)]))


@given(
    lengths=st.lists(st.floats(0.1, 900), min_size=2, max_size=40),
    max_pulse_ms=st.integers(20, 600),
    max_duty=st.floats(0.05, 0.9),
)
def test_no_pattern_of_rejects_breaks_the_limits(tmp_path_factory, lengths, max_pulse_ms, max_duty):
    limits = {"max_pulse_ms": max_pulse_ms, "max_duty": max_duty}
    b = NozzleBench(make_config(tmp_path_factory.mktemp("board"), ejection=limits))
    marks = np.cumsum(lengths[: len(lengths) // 2 * 2]).reshape(-1, 2).tolist()
    b.lay(*marks)
    b.run_to(marks[-1][1] + 400)
    pulses = np.array(b.pulses())
    assert np.ptp(pulses, axis=1).max() <= max_pulse_ms + 1e-6
    for end in pulses[:, 1]:
        assert np.ptp(pulses.clip(end - 10_000, end), axis=1).sum() <= 10_000 * max_duty + 1e-3
    assert [o.start_mm for o in b.outcomes[1:]] == [o.end_mm for o in b.outcomes[:-1]]
    rejects = [o for o in b.outcomes if o.nozzle is not None and not o.stray]
    assert len(rejects) == len(marks)
    for o in rejects:
        blown = np.ptp((pulses - 300).clip(o.start_mm, o.end_mm), axis=1).sum()
        whole = blown >= o.end_mm - o.start_mm - 1e-3
        assert (o.action, o.reason is None) == (("fired", True) if whole else ("suppressed", False))


def test_shots_follow_the_encoder_through_a_ramp(bench):
    def travel_mm(ms):
        return 0.2 * ms + 0.0002 * ms**2

    b = bench(travel_mm, **ENCODER, nozzles=[{"pin": 17, "lead_ms": 10}])
    b.lay((100, 125), (600, 650))
    b.run_to(2000)
    blown = [(travel_mm(on + 10) - 300, travel_mm(off + 10) - 300) for on, off in b.pulses()]
    assert blown == about([(100, 125), (600, 650)], ms=0.3)


def test_a_belt_that_stops_in_mid_pulse_shuts_the_valve_and_finishes_afterwards(bench):
    def travel_mm(ms):
        return ms - np.clip(ms - 450, 0, 3000)

    b = bench(travel_mm, **ENCODER)
    b.lay((100, 300), (400, 420))
    b.run_to(4000)
    assert b.pulses() == about([(400, 512), (3452, 3600), (3700, 3720)], ms=4)
    assert ejections(b) == [("fired", None)] * 2


def test_a_belt_that_sets_off_gets_air_from_its_first_pulse(bench):
    def travel_mm(ms):
        return min(ms, 451) + 0.001 * max(0, ms - 2000) ** 2

    b = bench(travel_mm, pins={"encoder": 16}, belt={"encoder_mm_per_pulse": 2})
    b.lay((100, 300))
    b.run_to(2600)
    assert 452 <= travel_mm(b.pulses()[1][0]) < 452.2


@pytest.mark.parametrize(("fault", "lasting_ms"), [("lossy", 40), ("lossy", 200), ("silent", 40)])
def test_missing_encoder_pulses_do_not_move_a_shot(bench, fault, lasting_ms):
    b = bench(**ENCODER)
    b.lay((100, 125))
    b.run_to(120)
    b.encoder_fault = fault
    b.run_to(120 + lasting_ms)
    b.encoder_fault = None
    b.run_to(600)
    assert b.pulses() == about([(400, 425)], ms=0.5)
    assert b.status.encoder_missed == pytest.approx(2 * lasting_ms, abs=10)


def test_edges_that_are_stamped_late_do_not_shift_the_odometer():
    wheel, held_until_ms = EncoderWheel(1, 1000, 0), 0
    holds_ms = np.random.default_rng(0).uniform(0, 25, 100)
    for number in range(1, 2010):
        if number % 20 == 0:
            held_until_ms = 3 * number + holds_ms[number // 20 - 1] * (number < 2000)
        time_ns = round(max(3 * number, held_until_ms) * MS)
        wheel.update(time_ns, [Edge(time_ns, number)], running=True)
    assert (wheel.position_mm, wheel.missed) == (2009, 0)


def test_a_contact_that_bounces_as_the_belt_sets_off_does_not_throw_the_aim(bench):
    b = bench(lambda ms: 0, **ENCODER, nozzles=[{"pin": 17, "lead_ms": 8}])
    b.lay((100, 125))
    b.run_to(100)
    bounce = [Edge(b.now_ns - 20_000, 1), Edge(b.now_ns, 2)]
    b.edges = lambda: [bounce.pop(0) for _ in bounce[:]]
    b.run_to(500)
    assert b.changes[17] == [] and b.outcomes == []
    assert max(status.position_mm for status in b.statuses) < 65


def test_edges_newer_than_the_clock_reading_do_not_move_the_belt_ahead():
    wheel = EncoderWheel(1, 1000, 0)
    wheel.update(100 * MS, [Edge(number * MS, number) for number in range(1, 166)], running=True)
    assert wheel.position_mm == pytest.approx(100)


def test_a_dead_encoder_on_a_running_belt_is_a_fault(bench):
    b = bench(belt=ENCODER["belt"], pins={"encoder": 16, "belt_running": 13})
    b.run_to(200)
    b.encoder_fault = "silent"
    b.run_to(1400)
    assert b.status.faults == ("encoder",)


def test_a_new_process_carries_on_the_odometer_and_the_counts(bench):
    b = bench()
    b.lay((0, 20), (300, 320))
    b.run_to(400)
    b.now_ns += 150 * MS
    b.start_controller(previous=b.status)
    b.run_to(1000)
    assert b.track.position_mm(b.now_ns) == pytest.approx(1000)
    assert b.track.time_ns(700) == pytest.approx(b.now_ns - 300 * MS, abs=10)
    assert b.status.pulses == len(b.pulses()) == 1


def test_a_flood_drops_ready_while_the_valve_does_what_it_may(bench):
    b = bench(pins=WIRED)
    b.lay(*((mm, mm + 25) for mm in range(0, 9000, 25)))
    b.run_to(9300)
    assert b.status.faults == ("reject_flood",) and b.changes[22][1] < 2000 and not b.high(22)
    assert sum(off - on for on, off in b.pulses()) == pytest.approx(6000, abs=5)
    b.run_to(12_000)
    assert b.status.faults == () and len(b.changes[22]) == 3


def test_one_rest_after_a_long_pulse_is_no_flood(bench):
    b = bench(pins=WIRED)
    b.lay((0, 800))
    b.run_to(1500)
    assert len(b.pulses()) == 2 and b.changes[22] == [0]


def test_short_rejects_that_use_up_the_duty_are_a_flood(bench):
    b = bench(pins=WIRED)
    b.lay(*((mm, mm + 70) for mm in range(0, 12_000, 100)))
    b.run_to(10_000)
    assert b.status.faults == ("reject_flood",)


def test_restarts_neither_renew_the_duty_nor_use_it_up(bench):
    b = bench()
    for _ in range(15):
        b.order(b.ms - 300, b.ms + 5000, nozzle=0)
        b.run_to(b.ms + 1990)
        b.kill_controller()
        b.start_controller(previous=b.status)
    pulses = np.array(b.pulses())
    for end in pulses[:, 1]:
        assert np.ptp(pulses.clip(end - 10_000, end), axis=1).sum() <= 6000.01
    assert np.ptp(pulses, axis=1).sum() > 16_000


@pytest.mark.parametrize(
    ("speed_after", "fate"), [(1, ("fired", None)), (0.8, ("suppressed", "encoder"))]
)
def test_a_silence_is_bridged_while_the_belt_runs_and_trusted_at_the_same_speed(
    bench, speed_after, fate
):
    def travel_mm(ms):
        return min(ms, 300) + speed_after * max(0, ms - 300)

    b = bench(travel_mm, belt=ENCODER["belt"], pins={"encoder": 16, "belt_running": 13})
    b.lay((100, 125), (500, 525))
    b.run_to(200)
    b.encoder_fault = "silent"
    b.run_to(700)
    b.encoder_fault = None
    b.run_to(1200)
    assert ejections(b) == [fate] * 2 and b.status.faults == ()
    assert speed_after != 1 or b.pulses() == about([(400, 425), (800, 825)], ms=0.6)


def test_a_cut_belt_running_wire_beside_a_working_encoder_is_a_fault(bench):
    b = bench(belt=ENCODER["belt"] | {"speed_mm_s": 100}, pins={"encoder": 16, "belt_running": 13})
    b.inputs["belt_running"] = False
    b.run_to(10_200)
    assert b.status.faults == ("belt_running",)


def test_without_an_encoder_no_shot_around_a_stop_is_vouched_for(bench):
    b = bench(pins={"belt_running": 13})
    b.lay((100, 125), length_mm=3000)
    b.run_to(200)
    b.inputs["belt_running"] = False
    b.run_to(700)
    b.inputs["belt_running"] = True
    b.run_to(3400)
    b.order(3000, 3025, nozzle=0)
    b.order(3025, 9999)
    b.run_to(4000)
    assert len(b.pulses()) == 2
    assert ejections(b) == [("suppressed", "belt_ramp"), ("fired", None)]
