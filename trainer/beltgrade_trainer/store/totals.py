"""The totals that are kept of verdicts. Columns, reports, CSV and metrics all follow from these.

To add one, list it here and add its two columns to `runs` and `tallies` in a migration.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from beltgrade_protocol.verdict import REMAINDER, Outcome


class Total(NamedTuple):
    description: str
    includes: Callable[[Outcome], bool]


def _graded(*, reject: bool, fired: bool) -> Callable[[Outcome], bool]:
    return lambda o: (
        o.judgement == "graded" and o.reject == reject and (o.action == "fired") == fired
    )


_GOOD = {
    "passed": Total("Good product that passed.", _graded(reject=False, fired=False)),
    "stray_air": Total("Good product that the air hit.", _graded(reject=False, fired=True)),
}
REJECTS = {
    "ejected": Total("Rejects that were fired on.", _graded(reject=True, fired=True)),
    "suppressed": Total("Rejects that reached the product.", _graded(reject=True, fired=False)),
}
GRADED = _GOOD | REJECTS
# Every verdict is in exactly one of these.
OUTCOMES = GRADED | {
    "empty": Total("Belt with nothing on it.", lambda o: o.judgement == "empty"),
    "uninspected": Total("Belt that was not judged.", lambda o: o.judgement == "uninspected"),
}
COUNTS = OUTCOMES | {
    "unfamiliar": Total(
        "Unlike the training images. Also in another total.", lambda o: o.unfamiliar
    ),
    "unfamiliar_passed": Total(
        "Those of `unfamiliar` that the air did not hit.",
        lambda o: o.unfamiliar and o.action != "fired",
    ),
}
# Each count of verdicts has a length of belt beside it, summed over lanes.
TOTALS = (*COUNTS, *(f"{name}_mm" for name in COUNTS))

# Nearly all rejects have this reason, so it is not stored: it is what the other reasons leave.
USUAL_REJECT_REASON = "class"


def counted(outcome: Outcome) -> int:
    """A spot or an object counts once, though all of its belt adds to the lengths."""
    return 0 if outcome.reason == REMAINDER else outcome.count


def totals_of(outcomes: Iterable[Outcome]) -> dict[str, float]:
    totals: dict[str, float] = dict.fromkeys(TOTALS, 0)
    for outcome in outcomes:
        for name, total in COUNTS.items():
            if total.includes(outcome):
                totals[name] += counted(outcome)
                totals[f"{name}_mm"] += outcome.length_mm
    return totals


def added(columns: Any, names: Iterable[str]) -> Any:
    """The SQL expression that adds these columns of `runs` or `tallies`."""
    first, *rest = (columns[name] for name in names)
    return sum(rest, first)
