"""What `run` prints. A slow or absent reader loses lines; it never holds up the belt."""

import json
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from beltgrade_edge.health.alarms import Alarm
from beltgrade_edge.health.monitor import Monitor
from beltgrade_edge.vision.observer import Health, Observer
from beltgrade_protocol.verdict import BeltVerdict, Settings

log = logging.getLogger(__name__)

MAX_LINES = 20_000
WRITE_EVERY_S = 0.05
LAST_WORDS_S = 5.0


class LineWriter:
    """Writes to a file descriptor from a thread. Beyond a limit, the oldest lines are dropped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: deque[str] = deque(maxlen=MAX_LINES)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._drain, name="printer", daemon=True)
        self._thread.start()
        self.dropped = 0

    def write(self, line: str) -> None:
        self.dropped += len(self._lines) == MAX_LINES
        self._lines.append(line)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(LAST_WORDS_S)

    def _drain(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(WRITE_EVERY_S)
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            data = memoryview("".join(f"{line}\n" for line in lines).encode(errors="replace"))
            with suppress(OSError):  # a closed pipe or a full disk
                while data:
                    data = data[os.write(self._descriptor, data) :]


class EventLog(Observer):
    """Tells a person of each change of state, settings and alarms."""

    def __init__(self) -> None:
        self._alarms: tuple[Alarm, ...] = ()
        self._headline = ""

    def health(self, health: Health) -> None:
        for alarm in health.alarms:
            if alarm not in self._alarms:
                log.warning("%s %s: %s", alarm.severity, alarm.code, alarm.message)
        for alarm in self._alarms:
            if alarm not in health.alarms:
                log.info("cleared: %s", alarm.code)
        self._alarms = health.alarms
        if (line := headline(health)) != self._headline and health.state != "starting":
            self._headline = line
            log.info("%s", line)


def headline(health: Health) -> str:
    settings = health.settings
    if health.state == "stopped":
        return "stopped, valves shut"
    line = f"{health.state.replace('_', ' ')}: recipe {settings.recipe}"
    if settings.model:
        rejected = (*settings.reject_classes, *(settings.limits or ()))
        line += f", rejecting {', '.join(rejected) or 'all but good product'}"
        line += f" at sensitivity {settings.sensitivity:g}"
    if settings.lot:
        line += f", lot {settings.lot}"
    if health.state == "disarmed":
        line += "; no valve opens until `run --arm` or `beltgrade control CONFIG arm`"
    return line


class JsonLines(Observer):
    def __init__(self, writer: LineWriter, process_ids: Callable[[], dict[str, int]]) -> None:
        self._writer, self._process_ids = writer, process_ids

    def settled(self, verdicts: Sequence[BeltVerdict]) -> None:
        for verdict in verdicts:
            self._writer.write(json.dumps({"type": "verdict"} | verdict_json(verdict)))

    def health(self, health: Health) -> None:
        line = {"type": "health"} | health_json(health) | self._process_ids()
        self._writer.write(json.dumps(line))


def verdict_json(verdict: BeltVerdict) -> dict[str, Any]:
    """The verdict's fields, and the spellings that `run --json` has for some of them."""
    line = verdict.as_json() | settings_json(verdict.settings)
    del line["settings"]
    line |= {"suppressed_reason": line.pop("suppressed_by"), "uninspected_reason": None}
    if verdict.judgement == "graded":
        return line | {"judgement": "class"}
    return (
        line | dict.fromkeys(("label", "score", "reason")) | {"uninspected_reason": verdict.reason}
    )


def health_json(health: Health) -> dict[str, Any]:
    return asdict(health) | {"settings": settings_json(health.settings)}


def settings_json(settings: Settings) -> dict[str, Any]:
    shown = vars(settings) | {"lot": settings.lot or "", "limits": settings.limits or ()}
    shown["model_id"] = shown.pop("model")
    return shown


def summary(health: Health, monitor: Monitor, seconds: float) -> dict[str, Any]:
    return {
        "type": "summary",
        **asdict(health.counters),
        "labels": dict(sorted(monitor.labels.items())),
        "uninspected": monitor.uninspected_mm,
        "suppressed_reasons": dict(monitor.suppressed_reasons),
        "seconds": seconds,
        "fps": health.counters.frames / seconds if seconds else 0,
        "grade_ms": health.grade_ms,
        "latency_ms": health.latency_ms,
        "latency_p99_ms": health.latency_p99_ms,
        "deadline_ms": health.deadline_ms,
    }


def summary_text(totals: dict[str, Any]) -> str:
    def listed(counts: dict[str, float], unit: str = "") -> str:
        return ", ".join(f"{name} {count:.0f}{unit}" for name, count in counts.items()) or "none"

    def picked(*names: str) -> str:
        return ", ".join(f"{totals[name]} {name}" for name in names)

    suppressed = f" ({listed(totals['suppressed_reasons'])})" if totals["suppressed"] else ""
    rows = {
        "Frames": f"{totals['frames']} in {totals['seconds']:.1f} s ({totals['fps']:.1f}/s): "
        + picked("graded", "unusable", "skipped", "late", "dropped"),
        "Time": f"{totals['grade_ms']:.1f} ms a frame; exposure to verdict "
        f"{totals['latency_ms']:.1f} ms (p99 {totals['latency_p99_ms']:.1f}) of the "
        f"{totals['deadline_ms']:.0f} allowed",
        "Verdicts": listed(totals["labels"]),
        "Objects": f"{totals['objects']} ({totals['objects_lost']} good ones hit by air)",
        "Spots": totals["spots"],
        "Unfamiliar": f"{totals['unfamiliar']} ({totals['unfamiliar_mm']:.0f} mm)",
        "Uninspected": listed(totals["uninspected"], " mm"),
        "Actions": picked("passed", "fired", "suppressed") + suppressed,
        "Pulses": f"{totals['pulses']} ({totals['late_pulses']} late) on {totals['pins']} pins",
    }
    return "\n".join(f"{name:<13}{text}" for name, text in rows.items())
