"""Turning the loop's verdicts into the fields of one record."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from beltgrade_edge.vision import observer as loop
from beltgrade_protocol.records import Columns, Outcome, Settings, Stretch
from beltgrade_protocol.wire import name

_JUDGEMENTS = {"class": "graded", "empty": "empty", "uninspected": "uninspected"}
_TOUCHING_MM = 0.01


def wire_settings(settings: loop.Settings) -> Settings:
    return Settings(
        recipe=name(settings.recipe),
        model=settings.model_id,
        sensitivity=settings.sensitivity,
        reject_classes=tuple(map(name, settings.reject_classes)),
        lot=name(settings.lot) if settings.lot else None,
        armed=settings.armed,
    )


def batch_fields(verdicts: Sequence[loop.BeltVerdict], speed_mm_s: float) -> dict[str, Any]:
    """The fields of a `VerdictRecord`, for verdicts that share their settings."""
    kinds = [
        (v.judgement, v.label, v.uninspected_reason, v.action, v.suppressed_reason)
        for v in verdicts
    ]
    counts = Counter(kinds)
    index = {kind: number for number, kind in enumerate(counts)}
    lengths_mm = [0.0] * len(index)
    for kind, verdict in zip(kinds, verdicts, strict=True):
        lengths_mm[index[kind]] += verdict.end_mm - verdict.start_mm
    origin_mm = round(min(verdict.start_mm for verdict in verdicts))
    spans_s = [span_s(verdict, speed_mm_s) for verdict in verdicts]
    return {
        "start_s": min(start_s for start_s, _ in spans_s),
        "at_s": max(end_s for _, end_s in spans_s),
        "settings": wire_settings(verdicts[0].settings),
        "outcomes": [
            Outcome(
                judgement=_JUDGEMENTS[judgement],  # type: ignore[arg-type]
                label=label and name(label),
                reason=reason,
                action=action,
                suppressed_by=suppressed_by,
                count=count,
                length_mm=round(length_mm, 2),
            )
            for ((judgement, label, reason, action, suppressed_by), count), length_mm in zip(
                counts.items(), lengths_mm, strict=True
            )
        ],
        "uninspected": _stretches(verdicts, spans_s),
        "verdicts": Columns(
            origin_mm=origin_mm,
            lane=[v.lane for v in verdicts],
            start_mm=[round(v.start_mm) - origin_mm for v in verdicts],
            # Rounding the ends, not the length, keeps neighbours touching.
            length_mm=[round(v.end_mm) - round(v.start_mm) for v in verdicts],
            outcome=[index[kind] for kind in kinds],
            score_pct=[round(100 * (v.score or 0)) for v in verdicts],
        ),
    }


def span_s(verdict: loop.BeltVerdict, speed_mm_s: float) -> tuple[float, float]:
    """A verdict has the time of its middle; the belt's speed gives its ends."""
    middle_s = verdict.time_ns / 1e9
    length_mm = verdict.end_mm - verdict.start_mm
    # The cap is for a belt that has all but stopped since.
    half_s = min(length_mm / speed_mm_s / 2, 1.0) if speed_mm_s > 0 else 0.0
    return round(max(middle_s - half_s, 0.0), 3), round(max(middle_s + half_s, 0.0), 3)


def _stretches(
    verdicts: Sequence[loop.BeltVerdict], spans_s: Sequence[tuple[float, float]]
) -> list[Stretch]:
    """Join uninspected verdicts that touch, along the belt and across its lanes."""
    pieces = sorted(
        (verdict.uninspected_reason, verdict.start_mm, verdict.end_mm, times_s)
        for verdict, times_s in zip(verdicts, spans_s, strict=True)
        if verdict.uninspected_reason
    )
    joined: list[Stretch] = []
    for reason, start_mm, end_mm, (start_s, end_s) in pieces:
        if joined and joined[-1].reason == reason and start_mm <= joined[-1].end_mm + _TOUCHING_MM:
            last = joined.pop()
            start_mm, end_mm = last.start_mm, max(end_mm, last.end_mm)
            start_s, end_s = min(start_s, last.start_s), max(end_s, last.end_s)
        joined.append(
            Stretch(
                reason=reason,
                start_s=start_s,
                end_s=end_s,
                start_mm=round(start_mm, 2),
                end_mm=round(end_mm, 2),
            )
        )
    return sorted(joined, key=lambda stretch: stretch.start_mm)
