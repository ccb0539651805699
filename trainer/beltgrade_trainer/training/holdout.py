"""Choosing the labels on which a candidate is compared with the live model."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

WANTED_SHARE = 0.25  # of each class
LARGEST_SHARE = 0.5  # lots come whole, so the wanted share may be overshot up to this
FEWEST_TO_TRAIN = 4  # of each class


class Example(NamedTuple):
    frame_id: int
    label: str
    group: str  # its lot, or else its bag, or else the frame alone
    bag: str | None = None
    blind: bool = True  # false if a model had it sent for being uncertain or odd


class Holdout(NamedTuple):
    frame_ids: frozenset[int]
    by_lot: bool


def choose_holdout(examples: Sequence[Example], seen_by_live: Collection[int]) -> Holdout:
    """Set aside whole lots that the live model has never seen, if the candidate can spare them.

    Failing that, as when everything comes from one lot, set aside unseen bags and frames.
    """
    if held := _spare_groups(examples, seen_by_live):
        return Holdout(held, by_lot=True)
    singly = [one._replace(group=one.bag or str(one.frame_id)) for one in examples]
    return Holdout(_spare_groups(singly, seen_by_live), by_lot=False)


def _spare_groups(examples: Sequence[Example], seen_by_live: Collection[int]) -> frozenset[int]:
    groups: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        groups[example.group].append(example)
    totals = Counter(example.label for example in examples)
    unseen = [
        name
        for name, members in groups.items()
        if not any(member.frame_id in seen_by_live for member in members)
    ]
    # The newest lot is usually why training was asked for, so the candidate must learn from it.
    newest = max(examples).group if examples else None
    counts: Counter[str] = Counter()
    held: set[int] = set()

    def preference(name: str) -> tuple[bool, bytes]:
        # The hash keeps to the same lots from one training to the next.
        return not any(one.blind for one in groups[name]), hashlib.sha256(name.encode()).digest()

    for name in sorted(unseen, key=preference):
        adds = Counter(member.label for member in groups[name])
        wanted = any(counts[label] < WANTED_SHARE * totals[label] for label in adds)
        spare = all(
            counts[label] + count
            <= min(LARGEST_SHARE * totals[label], totals[label] - FEWEST_TO_TRAIN)
            for label, count in adds.items()
        )
        if wanted and spare and name != newest:
            counts += adds
            held.update(member.frame_id for member in groups[name])
    # One class alone would reward a model that always answers with it.
    return frozenset(held if len(counts) >= 2 else ())
