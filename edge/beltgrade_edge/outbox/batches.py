"""Turning the loop's verdicts into the fields of one record."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from beltgrade_protocol.intervals import merge
from beltgrade_protocol.measurements import is_object, summarise
from beltgrade_protocol.records import Columns, Stretch
from beltgrade_protocol.verdict import OUTCOME_FIELDS, REMAINDER, BeltVerdict, Outcome
from beltgrade_protocol.wire import name

MAX_LISTED_OBJECTS = 100  # a batch with more lists only a sample of its verdicts
SAMPLE = 25
_TOUCHING_MM = 0.01
_outcome_key = attrgetter(*OUTCOME_FIELDS)


def batch_fields(verdicts: Sequence[BeltVerdict], speed_mm_s: float) -> dict[str, Any]:
    """The fields of a `VerdictRecord`, for verdicts that share their settings."""
    alike: dict[object, list[BeltVerdict]] = {}
    for verdict in verdicts:
        alike.setdefault(_outcome_key(verdict), []).append(verdict)
    index = {key: number for number, key in enumerate(alike)}
    origin_mm = round(min(verdict.start_mm for verdict in verdicts))
    spans_s = [span_s(verdict, speed_mm_s) for verdict in verdicts]
    listed = _listed(verdicts)
    return {
        "start_s": min(start_s for start_s, _ in spans_s),
        "at_s": max(end_s for _, end_s in spans_s),
        "settings": verdicts[0].settings,
        "outcomes": [_outcome(group) for group in alike.values()],
        "uninspected": _stretches(verdicts, spans_s),
        "verdicts": Columns(
            unlisted=len(verdicts) - len(listed) or None,
            origin_mm=origin_mm,
            lane=[v.lane for v in listed],
            start_mm=[round(v.start_mm) - origin_mm for v in listed],
            # Rounding the ends, not the length, keeps neighbours touching.
            length_mm=[round(v.end_mm) - round(v.start_mm) for v in listed],
            outcome=[index[_outcome_key(v)] for v in listed],
            score_pct=[round(100 * v.score) * (v.judgement == "graded") for v in listed],
        ),
    }


def _listed(verdicts: Sequence[BeltVerdict]) -> Sequence[BeltVerdict]:
    """All of them, or an even sample from the first to the last."""
    if sum(map(is_object, verdicts)) <= MAX_LISTED_OBJECTS:
        return verdicts
    return [verdicts[n * (len(verdicts) - 1) // (SAMPLE - 1)] for n in range(SAMPLE)]


def takes_room(verdict: BeltVerdict) -> bool:
    """Objects and the belt between them do not fill a record, however many they are."""
    of_objects = verdict.per_object or verdict.reason == REMAINDER or is_object(verdict)
    return verdict.judgement == "uninspected" or not of_objects


def _outcome(alike: Sequence[BeltVerdict]) -> Outcome:
    first = alike[0]
    fields = dict(zip(OUTCOME_FIELDS, _outcome_key(first), strict=True))
    fields["label"] = name(first.label) if first.judgement == "graded" else None
    fields["measurements"] = summarise(alike) or None
    return Outcome(**fields, count=len(alike), length_mm=round(sum(v.length_mm for v in alike), 2))


def span_s(verdict: BeltVerdict, speed_mm_s: float) -> tuple[float, float]:
    """A verdict has the time of its middle; the belt's speed gives its ends."""
    middle_s = verdict.time_ns / 1e9
    # The cap is for a belt that has all but stopped since.
    half_s = min(verdict.length_mm / speed_mm_s / 2, 1.0) if speed_mm_s > 0 else 0.0
    return round(max(middle_s - half_s, 0.0), 3), round(max(middle_s + half_s, 0.0), 3)


def _stretches(
    verdicts: Sequence[BeltVerdict], spans_s: Sequence[tuple[float, float]]
) -> list[Stretch]:
    """Join uninspected verdicts that touch, along the belt and across its lanes."""
    by_reason: dict[str, list[int]] = {}
    for index, verdict in enumerate(verdicts):
        if verdict.judgement == "uninspected" and verdict.reason:
            by_reason.setdefault(verdict.reason, []).append(index)
    joined = [
        Stretch(
            reason=reason,
            start_s=min(spans_s[index][0] for index in group),
            end_s=max(spans_s[index][1] for index in group),
            start_mm=round(start_mm, 2),
            end_mm=round(end_mm, 2),
        )
        for reason, alike in sorted(by_reason.items())
        for start_mm, end_mm, group in merge(
            alike, lambda index: (verdicts[index].start_mm, verdicts[index].end_mm), _TOUCHING_MM
        )
    ]
    return sorted(joined, key=lambda stretch: stretch.start_mm)
