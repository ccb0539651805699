"""A scenario's timing diagram, as SVG."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from beltgrade_edge.config.schema import NozzleConfig
from beltgrade_edge.hardware import SECOND
from beltgrade_edge.health.alarms import ALARMS
from beltgrade_hil.rig.recording import Recording
from beltgrade_hil.rig.scenario import SIGNALS, Event
from beltgrade_hil.rig.scoring import GOOD, Span, edge_due_ns, overlap, union
from beltgrade_hil.simulator.belt import EMPTY

LONGEST_NS = 20 * SECOND  # beyond this, pulses would be too thin to see
WIDTH, LEFT, RIGHT, ROW, NOTE = 1100, 190, 20, 24, 15


class DiagramRow(NamedTuple):
    name: str
    spans: Sequence[Span]
    style: str  # a CSS class; "pin" is drawn as a waveform


def timing_diagram(recording: Recording) -> str:
    shown = Span(recording.start_ns, min(recording.end_ns, recording.start_ns + LONGEST_NS))
    notes = [
        (recording.at_ns(e.at_s), _change(e)) for e in recording.scenario.events if e.conditions
    ]
    notes += [(action.time_ns, _action(action.event)) for action in recording.actions]
    notes = sorted(note for note in notes if note[0] <= shown.end)
    rows = list(_rows(recording, shown))
    top = NOTE * len(notes) + 8
    bottom = top + ROW * len(rows)

    def x(time_ns: float) -> float:
        share = (time_ns - shown.start) / (shown.end - shown.start)
        return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)

    # Until position 0 gets there, the nozzles work on product from before the scenario.
    reach_mm = max(nozzle.distance_mm for nozzle in recording.config.nozzles)
    origin_mm = recording.timeline.value("origin_mm", recording.start_ns)
    arrives_ns = min(recording.timeline.reaches_ns(origin_mm + reach_mm) or shown.end, shown.end)
    parts = [f'<path class="before" d="M{LEFT} {top}H{x(arrives_ns)}V{bottom}H{LEFT}z"/>']
    for second in range(int((shown.end - shown.start) / SECOND) + 1):
        at = x(recording.at_ns(second))
        parts.append(f'<path class="grid" d="M{at} {top}V{bottom}"/>')
        parts.append(f'<text x="{at}" y="{bottom + 16}" text-anchor="middle">{second} s</text>')
    for index, row in enumerate(rows):
        high, low = top + ROW * index + 5, top + ROW * index + ROW - 5
        ends = [(x(span.start), x(span.end)) for span in overlap(row.spans, [shown])]
        parts.append(
            f'<text x="{LEFT - 10}" y="{low - 2}" text-anchor="end">{escape(row.name)}</text>'
        )
        if row.style == "pin":
            steps = "".join(f"H{start}V{high}H{end}V{low}" for start, end in ends)
            path = f"M{LEFT} {low}{steps}H{WIDTH - RIGHT}"
        else:
            path = "".join(
                f"M{start} {low}V{high}H{max(end, start + 1)}V{low}z" for start, end in ends
            )
        parts.append(f'<path class="{row.style}" d="{path}"/>')
    for index, (time_ns, text) in enumerate(notes):
        at, line = x(time_ns), NOTE * (index + 1)
        side, shift = ("end", -4) if at > 0.75 * WIDTH else ("start", 4)
        parts.append(f'<path class="event" d="M{at} {line - 10}V{bottom}"/>')
        parts.append(
            f'<text x="{at + shift}" y="{line}" text-anchor="{side}">{escape(text)}</text>'
        )
    box = f"0 0 {WIDTH} {bottom + 24}"
    return f'<svg viewBox="{box}" role="img" aria-label="Timing diagram">{"".join(parts)}</svg>'


def _rows(recording: Recording, shown: Span) -> Iterator[DiagramRow]:
    pins = recording.config.pins

    def when(spans: Sequence[Span], nozzle: NozzleConfig) -> list[Span]:
        """When the pin must be high to hit these pieces of belt."""
        return [Span(*(edge_due_ns(mm, nozzle, recording.timeline) for mm in s)) for s in spans]

    for nozzle in recording.config.nozzles:
        bad = union(
            span
            for span, label in _product(recording, recording.position_mm(shown.end), nozzle.lane)
            if label in nozzle.classes or not (nozzle.classes or label in (GOOD, EMPTY))
        )
        yield DiagramRow(f"bad product at pin {nozzle.pin}", when(bad, nozzle), "bad")
        yield DiagramRow(f"valve on pin {nozzle.pin}", recording.high(nozzle.pin), "pin")
        for name, key in (("uninspected", "judgement"), ("suppressed", "action")):
            if spans := overlap(
                when(recording.recorded(nozzle.lane, **{key: name}), nozzle), [shown]
            ):
                yield DiagramRow(f"recorded as {name}", spans, "warning")
    for name in ("ready", "fault", "heartbeat"):
        yield DiagramRow(name, recording.high(getattr(pins, name)), "pin")
    for code, spans in recording.alarms.items():
        yield DiagramRow(f"alarm: {code}", spans, ALARMS[code].severity)


def _product(recording: Recording, end_mm: float, lane: int) -> list[tuple[Span, str]]:
    belt, spec = recording.belt, recording.belt.spec
    if not spec.scattered:
        return [(Span(s.start_mm, s.end_mm), s.label) for s in belt.stretches(0, end_mm, lane)]
    return [
        (Span(one.first_row * spec.mm_per_px, one.end_row * spec.mm_per_px), one.kind)
        for one in belt.objects(0, end_mm)
        if one.left_px < (lane + 1) * spec.width_px / spec.lanes
        and one.right_px > lane * spec.width_px / spec.lanes
    ]


def _change(event: Event) -> str:
    text = ", ".join(f"{name} = {value}".lower() for name, value in event.conditions.items())
    return f"{text} over {event.ramp_s:g} s" if event.ramp_s else text


def _action(event: Event) -> str:
    subject = [event.process] if event.action in SIGNALS else event.arguments
    return " ".join([str(event.action), *subject])
