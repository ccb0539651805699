"""The fields of a board's health and status messages, as far as `run` knows them."""

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from beltgrade_edge.vision.observer import Health
from beltgrade_protocol import signing
from beltgrade_protocol.records import Alarm
from beltgrade_protocol.wire import name

RENEW_DAYS = 60


def health_fields(health: Health) -> dict[str, Any]:
    gauges = {
        "brightness": health.brightness,
        "contrast": health.contrast,
        "sharpness": health.sharpness,
        "grade_ms": health.grade_ms,
        "deadline_ms": health.deadline_ms,
        "frames": health.counters.frames,
        "frames_missed": health.counters.skipped + health.counters.dropped,
        "frames_late": health.counters.late,
        "late_pulses": health.counters.late_pulses,
    }
    if health.counters.objects:
        gauges |= {"objects": health.counters.objects, "objects_lost": health.counters.objects_lost}
    means = {name(key): float(f"{mean:.6g}") for key, mean in health.measurements.items()}
    return {
        "state": health.state,
        "frames_per_s": round(health.fps, 1),
        "speed_mm_s": round(health.speed_mm_s, 1),
        "latency_p50_ms": round(health.latency_ms, 2),
        "latency_p99_ms": round(health.latency_p99_ms, 2),
        "budget_ms": round(health.budget_ms, 2),
        "gauges": {key: round(value, 3) for key, value in gauges.items() if math.isfinite(value)},
        "measurements": means or None,
    }


def loop_alarms(health: Health) -> list[Alarm]:
    return [Alarm(code=one.code, severity=one.severity, text=one.message) for one in health.alarms]


def certificate_alarms(cert_file: Path | None) -> list[Alarm]:
    expires = signing.certificate_expiry(cert_file) if cert_file else None
    if expires is None or (expires - datetime.now(UTC)).days >= RENEW_DAYS:
        return []
    text = f"This board's certificate expires on {expires:%Y-%m-%d}. Renew it."
    return [Alarm(code="certificate", text=text)]
