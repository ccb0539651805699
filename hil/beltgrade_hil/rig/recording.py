"""What a scenario recorded: the belt's motion, the board's output, and what the air hit."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from beltgrade_edge.config.schema import Config, NozzleConfig
from beltgrade_edge.hardware import SECOND
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.fakes.wires import Transition
from beltgrade_hil.rig import scoring
from beltgrade_hil.rig.board import OutputLine
from beltgrade_hil.rig.scenario import Event, Scenario
from beltgrade_hil.rig.scoring import Span, overlap, union
from beltgrade_hil.simulator.belt import Belt

# A board has this long to notice a fault and drop "ready".
GRACE_NS = SECOND
# Two stretches this close are one. Their ends come from separately rounded timestamps.
JOIN_MM = 2.0


class TimedAction(NamedTuple):
    time_ns: int
    event: Event


@dataclass
class Recording:
    """Times are on the rig's monotonic clock."""

    scenario: Scenario
    config: Config
    belt: Belt
    timeline: Timeline
    start_ns: int
    end_ns: int  # when the board was asked to stop
    edges: dict[int, list[Transition]]  # of each output pin
    output: list[OutputLine]
    exit_status: int | None = None  # of a board that ran as a process
    actions: list[TimedAction] = field(default_factory=list)
    started_ns: list[int] = field(default_factory=list)
    pings_ns: list[int] | None = None  # to the watchdog, where the rig can hear them
    timer_errors_ms: list[float] = field(default_factory=list)
    on_bench: bool = False  # then the board's clock is not ours, but its odometer is
    log: str = ""

    @property
    def interrupted_ns(self) -> int | None:
        """When the rig first signalled or restarted a process."""
        return next((action.time_ns for action in self.actions if action.event.interrupts), None)

    def records(self, kind: str) -> list[OutputLine]:
        return [line for line in self.output if line.record["type"] == kind]

    def at_ns(self, seconds: float) -> int:
        return self.start_ns + round(seconds * SECOND)

    @property
    def frame_mm(self) -> float:
        return self.belt.spec.frame_mm

    @property
    def span_ns(self) -> Span:
        return Span(self.start_ns, self.end_ns)

    def position_mm(self, time_ns: float) -> float:
        return self.timeline.position_mm(round(time_ns))

    def high(self, pin: int | None) -> list[Span]:
        edges = [] if pin is None else self.edges[pin]
        return scoring.high_spans(edges, self.end_ns + SECOND)

    def pulses(self, nozzle: NozzleConfig) -> list[Span]:
        """Those within the scenario."""
        return overlap(self.high(nozzle.pin), [self.span_ns])

    @cached_property
    def ready(self) -> list[Span]:
        return overlap(self.high(self.config.pins.ready), [self.span_ns])

    @cached_property
    def any_open(self) -> list[Span]:
        return union(span for nozzle in self.config.nozzles for span in self.high(nozzle.pin))

    @cached_property
    def blown(self) -> list[tuple[NozzleConfig, list[Span]]]:
        return [
            (n, scoring.blown_mm(self.pulses(n), n, self.timeline)) for n in self.config.nozzles
        ]

    @cached_property
    def scored_spans(self) -> list[Span]:
        """The belt that went from camera to nozzle while the board said that it was ready."""
        reach_mm = max(nozzle.distance_mm for nozzle in self.config.nozzles) + self.frame_mm
        # On a bench, a restarted process replays from the first frame, or has missed pulses.
        last_ns = (self.on_bench and self.interrupted_ns) or self.end_ns
        spans = []
        for rose_ns, fell_ns in self.ready:
            until_ns = min(fell_ns - GRACE_NS * (fell_ns != self.end_ns), last_ns)
            end_mm = self.position_mm(max(rose_ns, until_ns)) - reach_mm
            spans.append(Span(self.position_mm(rose_ns) + self.frame_mm, end_mm))
        return union(spans)

    @cached_property
    def verdicts(self) -> list[tuple[Span, dict[str, Any]]]:
        """The board's verdicts during the scenario, placed on the true belt."""
        placed = []
        for line in self.records("verdict"):
            verdict = line.record
            span = Span(verdict["start_mm"], verdict["end_mm"])
            if self.on_bench:
                # Lines reach us late, so those of the last belt come after the end.
                if line.time_ns <= (self.interrupted_ns or line.time_ns):
                    placed.append((span, verdict))
            elif self.span_ns.start <= verdict["time_ns"] <= self.span_ns.end:
                middle_mm, half_mm = (
                    self.position_mm(verdict["time_ns"]),
                    (span.end - span.start) / 2,
                )
                placed.append((Span(middle_mm - half_mm, middle_mm + half_mm), verdict))
        return placed

    def recorded(self, lane: int, **fields: object) -> list[Span]:
        """The belt of one lane whose verdicts have these fields."""
        wanted = (fields | {"lane": lane}).items()
        return union(
            (span for span, verdict in self.verdicts if wanted <= verdict.items()), JOIN_MM
        )

    def fired(self, number: int) -> list[Span]:
        return self.recorded(self.config.nozzles[number].lane, action="fired", nozzle=number)

    @cached_property
    def alarms(self) -> dict[str, list[Span]]:
        """When each alarm was up, by the times at which the rig read the board's output."""
        lines = self.records("health")
        codes = [{alarm["code"] for alarm in line.record["alarms"]} for line in lines]
        ends_ns = [*(line.time_ns for line in lines[1:]), self.span_ns.end]
        raised = {
            code: union(
                Span(line.time_ns, end_ns)
                for line, end_ns, up in zip(lines, ends_ns, codes, strict=True)
                if code in up
            )
            for code in sorted(set().union(*codes))
        }
        return {
            code: up for code, spans in raised.items() if (up := overlap(spans, [self.span_ns]))
        }

    @cached_property
    def edge_errors_ms(self) -> list[float]:
        errors_ms, margin_mm = [], self.config.ejection.margin_mm
        for number, nozzle in enumerate(self.config.nozzles):
            # Not what was fired: the record of a late edge follows the edge, and would excuse it.
            meant = self.recorded(nozzle.lane, reject=True, nozzle=number)
            wanted = [
                span
                for span in scoring.shrunk(meant, -margin_mm)
                if overlap([span], self.scored_spans) == [span]
            ]
            errors_ms += scoring.edge_errors_ms(self.pulses(nozzle), wanted, nozzle, self.timeline)
        return errors_ms
