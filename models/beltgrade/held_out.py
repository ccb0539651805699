"""Testing a model on labelled images: a folder, or those that a split keeps from training."""

import logging
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from beltgrade.errors import BeltgradeError
from beltgrade.features.extractor import try_images
from beltgrade.handfuls import boxed_rows
from beltgrade.io.dataset import Dataset
from beltgrade.io.listing import TEST, VALID
from beltgrade.model.grading import Model, match_classes
from beltgrade.model.guessing import is_guessing
from beltgrade.model.sensitivity import likely_range
from beltgrade.model.summary import print_table, with_range
from beltgrade.model.verdict import Verdict

_log = logging.getLogger(__name__)


class Tested(NamedTuple):
    """What a model made of labelled frames, or of their objects. The keys are the true classes."""

    classes: tuple[str, ...]  # the model's
    graded: dict[str, Counter[str]]
    ejected: Counter[str]
    left_out: int  # images that could not be graded
    by_limit: int = 0  # of the ejected

    @property
    def known(self) -> list[str]:
        """The true classes that the model could have named."""
        return [name for name in self.classes if name in self.graded]

    @property
    def balanced_error(self) -> tuple[float, tuple[float, float]] | None:
        """With its 95% range. None unless the model and the images share two classes."""
        if len(known := self.known) < 2:
            return None
        counts = [self.graded[name].total() for name in known]
        right = sum(self.graded[name][name] / n for name, n in zip(known, counts, strict=True))
        error = 1 - right / len(known)
        # A rare class weighs as much as any, so it limits what the mean is worth.
        return error, likely_range(error, len(known) ** 2 / sum(1 / n for n in counts))

    @property
    def is_guessing(self) -> bool:
        rows = (self.graded.get(name, Counter()) for name in self.classes)
        return is_guessing([[row[name] for name in self.classes] for row in rows])

    def as_json(self) -> dict[str, Any]:
        error, error_range = self.balanced_error or (None, None)
        classes = {
            name: {
                "count": (count := graded.total()),
                "graded": dict(graded),
                "ejected": self.ejected[name],
                "ejected_range": likely_range(self.ejected[name] / count, count),
            }
            for name, graded in sorted(self.graded.items())
        }
        return {
            "classes": classes,
            "balanced_error": error,
            "balanced_error_range": error_range,
            "guessing": self.is_guessing,
            "left_out": self.left_out,
        }


def print_held_out(model: Model, dataset: Dataset) -> None:
    for split in (VALID, TEST):
        if split not in dataset.splits:
            continue
        own = dataset.take(dataset.rows_of(split))
        listed = {p for p, name in zip(dataset.paths, dataset.splits, strict=True) if name == split}
        print(f"\nOn the {len(set(own.paths)):,} held-out images of the {split} split:")
        if leaked := len(listed - set(own.paths)):
            print(f"{leaked:,} more are left out, as copies or lot-mates of training images.")
        print_tested(grade_labelled(model, own))


def grade_labelled(model: Model, dataset: Dataset) -> Tested:
    names = {label: label for label in dataset.classes}
    for label in names:
        with suppress(BeltgradeError):  # a class that the model never saw can still be ejected
            [names[label]] = match_classes([label], model.classes)
    graded: dict[str, Counter[str]] = defaultdict(Counter)
    ejected, left_out, by_limit = Counter[str](), 0, 0
    results = try_images(lambda f: (model.grade(f), f.shape), dataset.paths, "Testing")
    for path, label, result in zip(dataset.paths, dataset.labels, results, strict=True):
        if isinstance(result, BeltgradeError):
            _log.warning("Left out: %s", result)
            left_out += 1
            continue
        for verdict in _meant(path, *result):
            graded[names[label]][verdict.label] += 1
            ejected[names[label]] += verdict.reject
            by_limit += verdict.reason == "limit"
    return Tested(model.classes, dict(graded), ejected, left_out, by_limit)


def print_tested(tested: Tested) -> None:
    rows = []
    for name, graded in sorted(tested.graded.items()):
        count = graded.total()
        named = f"{graded[name] / count:.1%}" if name in tested.classes else "-"
        share = tested.ejected[name] / count
        rows.append([name, f"{count:,}", named, with_range(share, likely_range(share, count))])
    if rows:
        print_table(["truth", "count", "graded as such", "ejected (95% range)"], rows)
    if tested.by_limit:
        print(f"A limit ejected {tested.by_limit:,} of them, whatever their class.")
    if error := tested.balanced_error:
        print(f"Balanced error on these: {with_range(*error)}")
    if tested.is_guessing:
        print("On these images it is no better than guessing, as far as they can show.")


def _meant(photo: object, verdict: Verdict, shape: tuple[int, ...]) -> list[Verdict]:
    """The verdicts that a photo's label is meant for."""
    boxes = [(b.left, b.top, b.right, b.bottom) for one in verdict.regions if (b := one.box)]
    rows = boxed_rows(photo, boxes if verdict.per_object else [], shape)
    is_by_box = rows is not None and (verdict.per_object or not verdict.probabilities)
    return [verdict.regions[row] for row in rows or ()] if is_by_box else verdict.judged
