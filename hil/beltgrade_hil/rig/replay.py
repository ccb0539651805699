"""A recording, read as belt: what was where, what the board said of it, and what the air hit."""

from functools import cached_property
from typing import Any

from beltgrade_edge.config.schema import NozzleConfig
from beltgrade_edge.hardware import SECOND
from beltgrade_hil.rig import scoring
from beltgrade_hil.rig.scoring import Span, overlap, union
from beltgrade_hil.rig.stage import Recording

# A board has this long to notice a fault and drop "ready".
GRACE_NS = SECOND
# Two stretches this close are one. Their ends come from separately rounded timestamps.
SEAM_MM = 2.0


class Replay:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.config = recording.config
        self.frame_mm = recording.belt.spec.frame_mm
        self.span_ns = Span(recording.start_ns, recording.end_ns)
        # On a bench, a restarted process replays from the first frame, or has missed pulses.
        self.trusted_ns = (recording.on_bench and recording.interrupted_ns) or recording.end_ns

    def position_mm(self, time_ns: float) -> float:
        return self.recording.timeline.position_mm(round(time_ns))

    def high(self, pin: int | None) -> list[Span]:
        edges = [] if pin is None else self.recording.edges[pin]
        return scoring.high_spans(edges, self.recording.end_ns + SECOND)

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
        timeline = self.recording.timeline
        return [(n, scoring.blown_mm(self.pulses(n), n, timeline)) for n in self.config.nozzles]

    @cached_property
    def answerable_mm(self) -> list[Span]:
        """The belt that went from camera to nozzle while the board said that it was ready."""
        reach_mm = max(nozzle.distance_mm for nozzle in self.config.nozzles) + self.frame_mm
        return union(
            Span(
                self.position_mm(rose_ns) + self.frame_mm,
                self.position_mm(max(rose_ns, min(self._vouched_ns(fell_ns), self.trusted_ns)))
                - reach_mm,
            )
            for rose_ns, fell_ns in self.ready
        )

    @cached_property
    def verdicts(self) -> list[tuple[Span, dict[str, Any]]]:
        """The board's verdicts during the scenario, placed on the true belt."""
        placed = []
        for line in self.recording.records("verdict"):
            verdict = line.record
            span = Span(verdict["start_mm"], verdict["end_mm"])
            if self.recording.on_bench:
                # Lines reach us late, so those of the last belt come after the end.
                if line.time_ns <= (self.recording.interrupted_ns or line.time_ns):
                    placed.append((span, verdict))
            elif self.span_ns.start <= verdict["time_ns"] <= self.span_ns.end:
                middle_mm, half_mm = (
                    self.position_mm(verdict["time_ns"]),
                    (span.end - span.start) / 2,
                )
                placed.append((Span(middle_mm - half_mm, middle_mm + half_mm), verdict))
        return placed

    def said(self, lane: int, **fields: object) -> list[Span]:
        """The belt of one lane whose verdicts have these fields."""
        wanted = (fields | {"lane": lane}).items()
        return union(
            (span for span, verdict in self.verdicts if wanted <= verdict.items()), SEAM_MM
        )

    def fired(self, number: int) -> list[Span]:
        return self.said(self.config.nozzles[number].lane, action="fired", nozzle=number)

    @cached_property
    def alarms(self) -> dict[str, list[Span]]:
        """When the rig heard each alarm to be up."""
        lines = self.recording.records("health")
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
            meant = self.said(nozzle.lane, reject=True, nozzle=number)
            wanted = [
                span
                for span in scoring.shrunk(meant, -margin_mm)
                if overlap([span], self.answerable_mm) == [span]
            ]
            timeline = self.recording.timeline
            errors_ms += scoring.edge_errors_ms(self.pulses(nozzle), wanted, nozzle, timeline)
        return errors_ms

    def _vouched_ns(self, fell_ns: float) -> float:
        return fell_ns if fell_ns == self.span_ns.end else fell_ns - GRACE_NS
