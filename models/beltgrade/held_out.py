"""Testing a model on the images that a data set's own split keeps from training."""

from collections import Counter

from beltgrade.errors import BeltgradeError
from beltgrade.features.extractor import try_images
from beltgrade.handfuls import boxed_rows
from beltgrade.io.dataset import Dataset
from beltgrade.io.listing import TEST, VALID
from beltgrade.model.grading import Model
from beltgrade.model.summary import print_table
from beltgrade.model.verdict import Verdict


def print_held_out(model: Model, dataset: Dataset) -> None:
    for split in (VALID, TEST):
        if split not in dataset.splits:
            continue
        own = dataset.take(dataset.rows_of(split))
        listed = {p for p, name in zip(dataset.paths, dataset.splits, strict=True) if name == split}
        print(f"\nOn the {len(set(own.paths)):,} held-out images of the {split} split:")
        if leaked := len(listed - set(own.paths)):
            print(f"{leaked:,} more are left out, as copies or lot-mates of training images.")
        _print_results(model, own)


def _print_results(model: Model, dataset: Dataset) -> None:
    totals, named, ejected = Counter[str](), Counter[str](), Counter[str]()
    results = try_images(lambda f: (model.grade(f), f.shape), dataset.paths, "Testing")
    for path, label, result in zip(dataset.paths, dataset.labels, results, strict=True):
        if isinstance(result, BeltgradeError):
            print(f"Left out: {result}")
            continue
        for verdict in _meant(path, *result):
            totals[label] += 1
            named[label] += verdict.label == label
            ejected[label] += verdict.reject
    if not totals:
        return
    print_table(
        ["truth", "count", "graded as such", "ejected"],
        [
            [
                name,
                f"{count:,}",
                f"{named[name] / count:.1%}" if name in model.classes else "-",
                f"{ejected[name] / count:.1%}",
            ]
            for name, count in sorted(totals.items())
        ],
    )


def _meant(photo: object, verdict: Verdict, shape: tuple[int, ...]) -> list[Verdict]:
    """The verdicts that a photo's label is meant for."""
    boxes = [(b.left, b.top, b.right, b.bottom) for one in verdict.regions if (b := one.box)]
    rows = boxed_rows(photo, boxes if verdict.per_object else [], shape)
    is_by_box = rows is not None and (verdict.per_object or not verdict.probabilities)
    return [verdict.regions[row] for row in rows or ()] if is_by_box else verdict.judged
