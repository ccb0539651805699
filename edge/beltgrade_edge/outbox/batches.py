"""Turning the loop's verdicts into the fields of one record."""

from collections.abc import Sequence
from operator import add, attrgetter, sub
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
    start_s, end_s = span_s(verdicts, speed_mm_s)
    listed = _listed(verdicts)
    starts_mm = [round(v.start_mm) - origin_mm for v in listed]
    ends_mm = [round(v.end_mm) - origin_mm for v in listed]
    return {
        "start_s": start_s,
        "at_s": end_s,
        "settings": verdicts[0].settings,
        "outcomes": [_outcome(group) for group in alike.values()],
        "uninspected": _stretches(verdicts, speed_mm_s),
        "verdicts": Columns(
            unlisted=len(verdicts) - len(listed) or None,
            origin_mm=origin_mm,
            lane=[v.lane for v in listed],
            start_mm=starts_mm,
            # Rounding the ends, not the length, keeps neighbours touching.
            length_mm=list(map(sub, ends_mm, starts_mm)),
            outcome=[index[_outcome_key(v)] for v in listed],
            score_pct=[round(100 * v.score) * (v.judgement == "graded") for v in listed],
        ),
    }


def _listed(verdicts: Sequence[BeltVerdict]) -> Sequence[BeltVerdict]:
    """All of them, or an even sample from the first to the last."""
    if len(verdicts) <= MAX_LISTED_OBJECTS or sum(map(is_object, verdicts)) <= MAX_LISTED_OBJECTS:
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


def span_s(verdicts: Sequence[BeltVerdict], speed_mm_s: float) -> tuple[float, float]:
    """From the first start to the last end. A verdict has only the time of its middle."""
    middles_s = [verdict.time_ns / 1e9 for verdict in verdicts]
    half_s_per_mm = 0.5 / speed_mm_s if speed_mm_s > 0 else 0.0
    # The cap is for a belt that has all but stopped since.
    halves_s = [min(verdict.length_mm * half_s_per_mm, 1.0) for verdict in verdicts]
    start_s, end_s = min(map(sub, middles_s, halves_s)), max(map(add, middles_s, halves_s))
    return round(max(start_s, 0.0), 3), round(max(end_s, 0.0), 3)


def _stretches(verdicts: Sequence[BeltVerdict], speed_mm_s: float) -> list[Stretch]:
    """Join uninspected verdicts that touch, along the belt and across its lanes."""
    by_reason: dict[str, list[BeltVerdict]] = {}
    for verdict in verdicts:
        if verdict.judgement == "uninspected" and verdict.reason:
            by_reason.setdefault(verdict.reason, []).append(verdict)
    joined = [
        Stretch(
            reason=reason,
            start_s=start_s,
            end_s=end_s,
            start_mm=round(start_mm, 2),
            end_mm=round(end_mm, 2),
        )
        for reason, alike in sorted(by_reason.items())
        for start_mm, end_mm, group in merge(alike, attrgetter("start_mm", "end_mm"), _TOUCHING_MM)
        for start_s, end_s in [span_s(group, speed_mm_s)]
    ]
    return sorted(joined, key=lambda stretch: stretch.start_mm)
