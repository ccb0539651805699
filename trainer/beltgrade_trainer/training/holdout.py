"""Choosing the labels on which a candidate is compared with the live model."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from beltgrade.io.listing import TEST, VALID
from beltgrade.model.verdict import Box
from beltgrade_trainer.store.lookup import Row

TARGET_SHARE = 0.25  # of each class
LARGEST_SHARE = 0.5  # lots come whole, so the target share may be overshot up to this
FEWEST_TO_TRAIN = 4  # of each class
PICKED_BY_MODEL = ("uncertain", "unfamiliar", "rejected")


class Example(NamedTuple):
    frame_id: int
    label: str
    group: str  # its lot, or else its bag, or else the frame alone
    bag: str | None = None
    blind: bool = True  # false if a model had it sent for being uncertain or odd
    box: Box | None = None  # of an object that has a label of its own
    split: str = ""  # that of the data set that it was uploaded with
    original: int | None = None  # one frame that stands for all copies of this picture

    @property
    def picture(self) -> int:
        return self.original or self.frame_id

    @property
    def has_lot(self) -> bool:
        return self.group.startswith("lot ")


class Holdout(NamedTuple):
    examples: list[Example]
    by_lot: bool


def example_of(frame: Row) -> Example:
    group = f"bag {frame.bag}" if frame.bag else f"frame {frame.id}"
    if frame.lot:
        group = f"lot {frame.lot.casefold()}"
    blind, split = frame.reason not in PICKED_BY_MODEL, frame.details.get("split", "")
    return Example(frame.id, frame.label, group, frame.bag, blind, split=split)


def kind_of(examples: Sequence[Example]) -> str:
    return " and ".join(sorted({"objects" if one.box else "frames" for one in examples}))


def unseen_holdout(
    examples: Sequence[Example], seen: Collection[int], most: int, fewest_classes: int = 2
) -> Holdout:
    """For two finished models: the newest frames of unseen lots, or failing that, unseen frames."""
    seen_groups = {one.group for one in examples if one.frame_id in seen}
    seen_pictures = {one.picture for one in examples if one.frame_id in seen}
    for by_lot in (True, False):
        unseen = (one for one in examples if one.picture not in seen_pictures)
        held = [
            one for one in unseen if not by_lot or (one.has_lot and one.group not in seen_groups)
        ]
        by_class: dict[str, list[Example]] = defaultdict(list)
        for one in held:
            by_class[one.label].append(one)
        if len(by_class) >= fewest_classes:
            each = most // len(by_class)
            return Holdout([one for own in by_class.values() for one in own[-each:]], by_lot)
    return Holdout([], by_lot=False)


def choose_holdout(examples: Sequence[Example], seen_by_live: Collection[int]) -> Holdout:
    """What uploaded data sets keep from training, and a share of the labels that have no split."""
    if not (stated := _stated_holdout(examples, seen_by_live)):
        return _own_holdout(examples, seen_by_live)
    split_groups = {one.group for one in examples if one.split}
    taken = {*seen_by_live, *(one.frame_id for one in examples if one.group in split_groups)}
    own = _own_holdout([one for one in examples if not one.split], taken)
    by_lot = all(one.has_lot for one in stated) and (own.by_lot or not own.examples)
    return Holdout(stated + own.examples, by_lot)


def _stated_holdout(examples: Sequence[Example], seen_by_live: Collection[int]) -> list[Example]:
    """The valid and test splits, but for copies and lot-mates of what is trained on."""
    learned = (e for e in examples if e.split not in (VALID, TEST) or e.frame_id in seen_by_live)
    trained = {one.group for one in learned}
    held = [one for one in examples if one.group not in trained]
    totals, counts = Counter(one.label for one in examples), Counter(one.label for one in held)
    is_spare = all(totals[label] - counts[label] >= FEWEST_TO_TRAIN for label in counts)
    return held if is_spare and len(counts) >= min(len(totals), 2) else []


def _own_holdout(examples: Sequence[Example], seen_by_live: Collection[int]) -> Holdout:
    """Set aside whole lots that the live model has never seen, if the candidate can spare them.

    Failing that, as when everything comes from one lot, set aside unseen bags and frames.
    """
    # A frame with no lot may be of the same lot as any other.
    held = _spare_groups(
        examples, {*seen_by_live, *(e.frame_id for e in examples if not e.has_lot)}
    )
    if not (by_lot := bool(held)):
        singly = [one._replace(group=one.bag or str(one.picture)) for one in examples]
        held = _spare_groups(singly, seen_by_live)
    return Holdout([one for one in examples if one.frame_id in held], by_lot)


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
    newest = max(examples, key=lambda one: one.frame_id).group if examples else None
    counts: Counter[str] = Counter()
    held: set[int] = set()

    def preference(name: str) -> tuple[bool, bytes]:
        # The hash keeps to the same lots from one training to the next.
        return not any(one.blind for one in groups[name]), hashlib.sha256(name.encode()).digest()

    for name in sorted(unseen, key=preference):
        adds = Counter(member.label for member in groups[name])
        needed = any(counts[label] < TARGET_SHARE * totals[label] for label in adds)
        spare = all(
            counts[label] + count
            <= min(LARGEST_SHARE * totals[label], totals[label] - FEWEST_TO_TRAIN)
            for label, count in adds.items()
        )
        if needed and spare and name != newest:
            counts += adds
            held.update(member.frame_id for member in groups[name])
    # One class of several would reward a model that always answers with it.
    return frozenset(held if len(counts) >= min(len(totals), 2) else ())
