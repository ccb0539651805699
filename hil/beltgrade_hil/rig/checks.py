"""Judging a recording. Some things must hold in every scenario, and the rest are its own."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby, pairwise

from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.health.alarms import ALARMS
from beltgrade_edge.nozzle.valve import DUTY_WINDOW_NS
from beltgrade_hil.rig.board import WATCHDOG_S
from beltgrade_hil.rig.diagram import timing_diagram
from beltgrade_hil.rig.object_scoring import tally_objects
from beltgrade_hil.rig.recording import GRACE_NS, Recording
from beltgrade_hil.rig.results import CaseResult, Check, at_least, at_most, equal, none_of
from beltgrade_hil.rig.scenario import SIGNALS
from beltgrade_hil.rig.scoring import (
    Span,
    Tally,
    length,
    overlap,
    p99,
    shrunk,
    tally,
    union,
    without,
)

PULSE_SLACK_MS = 10
HEARTBEAT_S = 1  # twice its period
# Encoder counts and a late wake can each move an edge by this much belt.
AIM_SLACK_MM = 5.0
TWICE_SHARE = 0.05  # a model may see the two ends of a long body as two spots


def judge(recording: Recording) -> CaseResult:
    product = (_sorting, _accounting, _frames, _timing)
    safety = (_valves, _recovery, _alarms, _outputs, _service)
    checks = [check for group in (*product, *safety) for check in group(recording)]
    return CaseResult(checks, timing_diagram(recording), recording.log)


def _sorting(recording: Recording) -> Iterator[Check]:
    belt, expect = recording.belt, recording.scenario.expect
    scored_mm = length(recording.scored_spans)
    yield at_least("belt scored", round(scored_mm), recording.frame_mm, "mm")
    whole = tally(belt, recording.blown, recording.scored_spans)
    if belt.spec.foreign_bodies.any:
        yield from _foreign_bodies(recording, whole)
    if belt.spec.scattered:
        yield from _objects(recording)
        return
    # A frame that shows two products may fairly go either way.
    clear = tally(belt, recording.blown, recording.scored_spans, border_mm=recording.frame_mm)

    def share(part: float, of_mm: float, with_borders: float) -> str:
        return f"{part:.2%} of {of_mm / 1000:.2f} m ({with_borders:.1%} with borders)"

    if whole.bad_mm or not whole.bodies:
        yield Check(
            "bad product hit",
            share(clear.caught, clear.bad_mm, whole.caught),
            f"at least {expect.caught:.1%}",
            clear.caught >= expect.caught,
        )
    yield Check(
        "good product hit",
        share(clear.good_lost, clear.good_mm, whole.good_lost),
        f"at most {expect.good_lost:.1%}",
        clear.good_lost <= expect.good_lost,
    )
    if expect.pulses is not None:
        count = sum(len(overlap(hits, recording.scored_spans)) for _, hits in recording.blown)
        yield equal("pulses", count, expect.pulses)


def _objects(recording: Recording) -> Iterator[Check]:
    expect, scored_mm = recording.scenario.expect, recording.scored_spans
    true = tally_objects(recording.belt, recording.blown, scored_mm)
    counted = [
        verdict
        for span, verdict in recording.verdicts
        if verdict.get("box") and any(s.start <= sum(span) / 2 < s.end for s in scored_mm)
    ]
    fired = sum(verdict["action"] == "fired" for verdict in counted)
    slack = expect.count_error * true.objects
    for name, count, wanted in (
        ("objects counted", len(counted), true.objects),
        ("objects recorded as hit", fired, true.bad_hit + true.good_lost),
    ):
        yield Check(name, str(count), f"{wanted} +/- {int(slack)}", abs(count - wanted) <= slack)
    caught, good_lost = true.bad_hit / max(true.bad, 1), true.good_lost / max(true.good, 1)
    measured, target = f"{caught:.2%} of {true.bad}", f"at least {expect.caught:.1%}"
    yield Check("bad objects hit", measured, target, caught >= expect.caught)
    measured, target = f"{good_lost:.2%} of {true.good}", f"at most {expect.good_lost:.1%}"
    yield Check("good objects hit", measured, target, good_lost <= expect.good_lost)


def _foreign_bodies(recording: Recording, air: Tally) -> Iterator[Check]:
    wanted, hit = recording.scenario.expect.foreign_hit, air.bodies_hit / max(air.bodies, 1)
    measured = f"{hit:.1%} ({air.bodies_hit} of {air.bodies})"
    yield Check("foreign bodies hit", measured, f"at least {wanted:.1%}", hit >= wanted)
    spec, records = recording.belt.spec, Counter[tuple[int, int]]()
    for span, verdict in recording.verdicts:
        if verdict["reason"] == "anomaly" and (box := verdict["box"]):
            left_px = verdict["lane"] * spec.width_px // spec.lanes
            under = [
                (body.first_row, body.left_px)
                for body in recording.belt.bodies(span.start - recording.frame_mm, span.end)
                if body.left_px < left_px + box["right"] and left_px + box["left"] < body.right_px
            ]
            records.update(sorted(under, key=records.__getitem__)[:1])
    twice = sum(count > 1 for count in records.values())
    yield at_most("foreign bodies recorded twice", twice, int(TWICE_SHARE * air.bodies), "bodies")


def _accounting(recording: Recording) -> Iterator[Check]:
    lanes = range(recording.config.belt.lanes)
    lines = sorted(recording.records("verdict"), key=lambda line: (line.boot, line.record["lane"]))
    breaks = sum(
        abs(before.record["end_mm"] - after.record["start_mm"]) > 0.01
        for _, run in groupby(lines, key=lambda line: (line.boot, line.record["lane"]))
        for before, after in pairwise(run)
    )
    yield equal("gaps or overlaps between verdicts", breaks, 0)

    known = [recording.recorded(lane) for lane in lanes]
    due = shrunk(recording.scored_spans, recording.frame_mm)
    missing_mm = sum(length(due) - length(overlap(due, spans)) for spans in known)
    yield at_most("belt with no verdict", round(missing_mm, 1), AIM_SLACK_MM, "mm")

    false_mm = 0.0
    for number, (nozzle, hits) in enumerate(recording.blown):
        claimed = overlap(shrunk(recording.fired(number), AIM_SLACK_MM), recording.scored_spans)
        # Stretches are joined over small gaps, in which a small object may have been fired on.
        others = recording.recorded(nozzle.lane, action="fired")
        passed = without(recording.recorded(nozzle.lane, action="passed"), others)
        passed = shrunk(passed, AIM_SLACK_MM + recording.config.ejection.margin_mm)
        false_mm += length(claimed) - length(overlap(claimed, hits))
        false_mm += length(overlap(overlap(passed, recording.scored_spans), hits))
        # A suppressed stretch may have had some air, but not all the way through.
        inside = shrunk(hits, AIM_SLACK_MM)
        whole = union(
            span
            for span, verdict in recording.verdicts
            if (verdict["action"], verdict["nozzle"]) == ("suppressed", number)
            and overlap([span], inside) == [span]
        )
        false_mm += length(overlap(whole, recording.scored_spans))
    name = "belt where records and pins disagree"
    yield at_most(name, round(false_mm, 1), AIM_SLACK_MM, "mm", timed=True)

    expect = recording.scenario.expect
    for kind, reasons in (("uninspected", expect.uninspected), ("suppressed", expect.suppressed)):
        for reason in reasons:
            given = [line.record for line in lines if line.record[f"{kind}_reason"] == reason]
            total_mm = sum(verdict["end_mm"] - verdict["start_mm"] for verdict in given)
            yield Check(f"recorded as {kind}: {reason}", f"{total_mm:.0f} mm", "some", bool(given))


def _frames(recording: Recording) -> Iterator[Check]:
    summaries = recording.records("summary")
    if not summaries:
        yield Check("closing summary", "none", "one", False)
        return
    totals = summaries[-1].record
    explained = totals["graded"] + totals["unusable"] + totals["skipped"]
    detail = ", ".join(
        f"{totals[key]} {key}" for key in ("graded", "unusable", "skipped", "dropped")
    )
    target = f"{totals['frames']} delivered"
    yield Check("frames accounted for", detail, target, explained == totals["frames"])
    if (wanted := recording.scenario.expect.graded_in_time) is None:
        return
    # The camera's rate says how many frames there were, whatever the board counted.
    exposed = totals["frames"] + totals["dropped"]
    due = int(recording.config.camera.fps * (recording.end_ns - recording.start_ns) / SECOND)
    if recording.on_bench:
        due = int(recording.position_mm(recording.end_ns) / recording.frame_mm)
    yield at_least("frames seen or counted as dropped", exposed, due - 1, "frames")
    in_time = 100 * (totals["graded"] - totals["late"]) / exposed
    yield at_least("frames graded in time", in_time, 100 * wanted, "%", timed=True)


def _timing(recording: Recording) -> Iterator[Check]:
    limit_ms = recording.scenario.expect.edge_error_ms
    if limit_ms is None:
        return
    errors_ms, target = recording.edge_errors_ms, f"under {limit_ms:g} ms"
    p99_ms = p99(errors_ms)
    if bare_ms := recording.timer_errors_ms:
        target += f", or twice a bare timer's {p99(bare_ms):.3f} ms"
        limit_ms = max(limit_ms, 2 * p99(bare_ms))
    measured = f"{p99_ms:.3f} ms ({len(errors_ms)} edges, worst {max(errors_ms, default=0):.3f} ms)"
    yield Check("pulse-edge error, p99", measured, target, p99_ms < limit_ms, timed=True)


def _valves(recording: Recording) -> Iterator[Check]:
    config = recording.config
    left_open = [n.pin for n in config.nozzles if any(e.high for e in recording.edges[n.pin][-1:])]
    yield equal("valves left open at the end", len(left_open), 0)
    pulses = [pulse for nozzle in config.nozzles for pulse in recording.high(nozzle.pin)]
    longest_ms = max((pulse.end - pulse.start for pulse in pulses), default=0) / MS
    limit_ms = config.ejection.max_pulse_ms + PULSE_SLACK_MS
    yield at_most("longest pulse", longest_ms, limit_ms, "ms", timed=True)
    busiest_ns = max(
        (
            length(overlap([Span(pulse.end - DUTY_WINDOW_NS, pulse.end)], own))
            for own in map(recording.high, (nozzle.pin for nozzle in config.nozzles))
            for pulse in own
        ),
        default=0,
    )
    limit_ms = config.ejection.max_duty * DUTY_WINDOW_NS / MS + PULSE_SLACK_MS
    if len(recording.started_ns) <= 1:  # only a restart of the whole board starts a new count
        yield at_most("most air in ten seconds", busiest_ns / MS, limit_ms, "ms", timed=True)
    for from_s, to_s in recording.scenario.expect.shut_s:
        window = [Span(recording.at_ns(from_s), recording.at_ns(to_s))]
        open_ms = length(overlap(recording.any_open, window)) / MS
        yield at_most(f"valve open from {from_s:g} s to {to_s:g} s", open_ms, 0, "ms", timed=True)


def _recovery(recording: Recording) -> Iterator[Check]:
    expect = recording.scenario.expect
    for time_ns, event in recording.actions:
        if event.action in SIGNALS:
            name = f"valve shut after {event.action} of the {event.process} process"
            pulse = overlap(recording.any_open, [Span(time_ns, 2**63)])[:1]
            if pulse and pulse[0].start == time_ns:
                yield at_most(name, (pulse[0].end - time_ns) / MS, expect.shut_ms, "ms", timed=True)
            else:
                yield Check(
                    name, "the signal missed the pulse", "a signal in mid-pulse", False, True
                )
    graded = [line for line in recording.records("verdict") if line.record["judgement"] == "class"]
    for boot, started_ns in list(enumerate(recording.started_ns))[1:]:
        waits_s = ((line.time_ns - started_ns) / SECOND for line in graded if line.boot == boot)
        wait_s = next(waits_s, None)
        yield at_most("restart to first verdict", wait_s, expect.restart_s, "s", wait_s is not None)

    ready = recording.ready
    drops = sum(span.end < recording.end_ns for span in ready)
    target = "some" if expect.drops_ready else "0"
    yield Check("times that ready dropped", str(drops), target, bool(drops) == expect.drops_ready)
    if expect.drops_ready:
        resumed = bool(ready) and ready[-1].end == recording.end_ns
        since = [Span(ready[-1].start, recording.end_ns)] if resumed else []
        count = len(overlap(recording.any_open, since))
        yield Check("pulses once it is ready again", str(count), "some", count > 0)


def _alarms(recording: Recording) -> Iterator[Check]:
    expected = recording.scenario.expect.alarms
    for alarm in expected:
        cause_ns = recording.at_ns(alarm.after_s)
        spans = recording.alarms.get(alarm.code, ())
        raised = [span for span in spans if span.start >= cause_ns]
        delay_s = (raised[0].start - cause_ns) / SECOND if raised else None
        check = at_most(f"alarm {alarm.code} raised", delay_s, alarm.within_s, "s", bool(raised))
        yield check._replace(measured="only before its cause") if spans and not raised else check
        if alarm.clears and raised:
            cleared = raised[-1].end < recording.end_ns
            when = (
                f"at {(raised[-1].end - recording.start_ns) / SECOND:.2f} s" if cleared else "never"
            )
            yield Check(f"alarm {alarm.code} cleared", when, "by the end", cleared)
    faults = {code for code in recording.alarms if ALARMS[code].severity == "fault"}
    if recording.scenario.expect.drops_ready:
        faults -= {"uninspected"}  # it follows from any lasting fault of the camera
    yield none_of("other faults", faults - {alarm.code for alarm in expected})


def _outputs(recording: Recording) -> Iterator[Check]:
    """What a PLC sees, beside "ready". These go low or stand still when a process is lost."""
    pins = recording.config.pins
    if recording.interrupted_ns:
        return
    if pins.fault is not None:
        high = overlap(recording.high(pins.fault), [recording.span_ns])
        faults = [up for code, up in recording.alarms.items() if ALARMS[code].severity == "fault"]
        excused = shrunk(chain(*faults), -GRACE_NS)  # the rig hears of alarms a little late
        words = ("never raised", "raised")
        measured = words[bool(high)] if overlap(high, excused) == high else "high with no fault"
        yield equal("fault output", measured, words[bool(faults)])
    if pins.heartbeat is not None:
        wait_s = _longest_wait_s(
            recording, [edge.time_ns for edge in recording.edges[pins.heartbeat]]
        )
        yield at_most("longest wait for the heartbeat", wait_s, HEARTBEAT_S, "s", timed=True)


def _longest_wait_s(recording: Recording, times_ns: list[int]) -> float:
    start_ns, end_ns = recording.span_ns
    marks_ns = [start_ns, *(ns for ns in times_ns if start_ns < ns < end_ns), end_ns]
    return max(after - before for before, after in pairwise(marks_ns)) / SECOND


def _service(recording: Recording) -> Iterator[Check]:
    if recording.exit_status is not None:
        yield equal("exit status on SIGTERM", recording.exit_status, 0)
    if recording.pings_ns is not None and len(recording.started_ns) == 1:
        longest_s = _longest_wait_s(recording, recording.pings_ns)
        yield at_most("longest wait for a watchdog ping", longest_s, WATCHDOG_S, "s", timed=True)
