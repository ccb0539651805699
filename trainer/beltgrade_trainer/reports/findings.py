"""The answer to "what passed uninspected?", in a few sentences."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from beltgrade_trainer.ingest.gaps import SHARED_NAME
from beltgrade_trainer.reports.contents import BeltSummary, Reason
from beltgrade_trainer.reports.verdict_gaps import Gap, time_by_board
from beltgrade_trainer.reports.wording import (
    BLIND,
    UNRECORDED,
    WHY_SUPPRESSED,
    WHY_UNINSPECTED,
    describe,
    duration,
    length,
    listed,
)
from beltgrade_trainer.store.totals import OUTCOMES

BELTS_NAMED = 4


def concerns(
    belts: Sequence[BeltSummary],
    reasons: Sequence[Reason],
    gaps: Sequence[Gap],
    suppressed_by: Mapping[str, int],
    unfamiliar_s: Mapping[str, float],
) -> list[str]:
    """One sentence for each way in which bad product may have got through."""
    sentences = (
        _passed(reasons, [belt.board for belt in belts if belt.uninspected_passed_mm]),
        _no_verdicts(gaps, BLIND, "nothing was inspected, so whatever the belt carried passed"),
        _no_verdicts(gaps, UNRECORDED, "there are no records, so what passed is not known"),
        _no_verdicts(
            gaps, [SHARED_NAME], "the totals add up two belts, and may hide a gap in either"
        ),
        _suppressed(
            [belt for belt in belts if belt.suppressed or belt.suppressed_mm], suppressed_by
        ),
        _unfamiliar([belt for belt in belts if belt.unfamiliar_passed_mm]),
        _for(
            unfamiliar_s,
            "the product was unlike the training images, which a board of 0.2.0 lets pass",
        ),
    )
    found = [sentence for sentence in sentences if sentence]
    if found or any(getattr(belt, name) for belt in belts for name in OUTCOMES):
        return found
    # The date may be mistyped, or its records pruned.
    return ["No belt is recorded as having run, so nothing can be vouched for."]


def _passed(reasons: Sequence[Reason], boards: Sequence[str]) -> str | None:
    passed = sorted((one for one in reasons if one.passed_mm), key=lambda one: -one.passed_mm)
    if not passed:
        return None
    causes = listed(
        (describe(one.reason, WHY_UNINSPECTED), length(one.passed_mm)) for one in passed
    )
    amount = length(sum(one.passed_mm for one in passed))
    bound = "Up to " if any(one.passed_is_bound for one in passed) else ""
    return f"{bound}{amount} of belt passed uninspected {_on(boards)}: {causes}."


def _no_verdicts(gaps: Sequence[Gap], codes: Collection[str], meaning: str) -> str | None:
    matching = [gap for gap in gaps if gap.reason in codes]
    if not matching:
        return None
    by_reason: dict[str, float] = defaultdict(float)
    for gap in matching:
        by_reason[gap.reason] += gap.end_s - gap.start_s
    causes = listed((describe(code, WHY_UNINSPECTED), duration(s)) for code, s in by_reason.items())
    return _for(time_by_board(matching), f"{meaning}: {causes}")


def _for(by_board_s: Mapping[str, float], what: str) -> str | None:
    return (
        f"For {duration(sum(by_board_s.values()))} {_on(by_board_s)} {what}."
        if by_board_s
        else None
    )


def _unfamiliar(belts: Sequence[BeltSummary]) -> str | None:
    if not belts:
        return None
    amount = length(sum(belt.unfamiliar_passed_mm for belt in belts))
    where = _on([belt.board for belt in belts])
    return f"{amount} of product unlike the training images was not ejected {where}."


def _suppressed(belts: Sequence[BeltSummary], by_reason: Mapping[str, int]) -> str | None:
    if not belts:
        return None
    rejects = sum(belt.suppressed for belt in belts)
    causes = [(describe(code, WHY_SUPPRESSED), f"{count:,}") for code, count in by_reason.items()]
    # A suppression may reach beyond the edge of a window.
    is_exact = sum(by_reason.values()) == rejects and all(by_reason.values())
    why = listed(causes) if is_exact else ", ".join(cause.lower() for cause, _ in causes)
    # With none, the air missed only the remainder of one.
    subject = {0: "Part of a reject was", 1: "1 reject was"}.get(
        rejects, f"{rejects:,} rejects were"
    )
    where = _on([belt.board for belt in belts])
    return f"{subject} found but not ejected {where}: {why}."


def _on(boards: Collection[str]) -> str:
    return (
        f"on {len(boards)} belts"
        if len(boards) > BELTS_NAMED
        else f"on {', '.join(sorted(boards))}"
    )


def unsorted(reasons: Sequence[Reason], unarmed_s: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Why belt ran unsorted on purpose. Whatever got through then is among the concerns."""
    collected_mm = sum(one.length_mm for one in reasons if one.reason == "no_model")
    sentences = (
        f"{length(collected_mm)} of belt ran unsorted, because it was set to collect frames."
        if collected_mm
        else None,
        _for(unarmed_s.get("disarmed", {}), "the nozzles were disarmed"),
        _for(unarmed_s.get("dry_run", {}), "the board was in a dry run, and could eject nothing"),
    )
    return [sentence for sentence in sentences if sentence]


def reassurances(reasons: Sequence[Reason], all_clear: bool) -> list[str]:
    found = ["Nothing passed uninspected, and every reject was ejected."] if all_clear else []
    if (ejected_mm := sum(one.length_mm - one.passed_mm for one in reasons)) >= 1:
        found.append(f"{length(ejected_mm)} of belt could not be inspected, and was ejected.")
    return found


def foreign_bodies_found(count: int) -> list[str]:
    if not count:
        return []
    return [f"{count:,} suspected foreign {'body was' if count == 1 else 'bodies were'} found."]
