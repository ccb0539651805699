"""A model's scores, as `train` and `inspect` print them."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from beltgrade.model.grading import Model
from beltgrade.model.guessing import is_guessing
from beltgrade.quantity.wording import describe_quantity
from beltgrade.spots.search import FEWEST_GOOD
from beltgrade.spots.threshold import DEPENDABLE_COUNT

_SENSITIVITIES = (0.1, 0.3, 0.5, 0.7, 0.9)


def print_scores(model: Model) -> None:
    scores = model.scores
    if scores.note and (len(model.classes) > 1 or not model.quantity):
        print(scores.note)
    grades = len(model.classes) > 1
    saw_both = 0 < len(model.reject_classes) < len(model.classes)
    if saw_both or model.spots:
        print()
        _print_costs(model, 1 + saw_both)
    print(f"\n{_about_spots(model)}")
    if model.quantity:
        print(describe_quantity(model.quantity, model.spec.example_noun))
    if model.rules.limits:
        by = "a limit" if model.quantity else "size"
        print(f"Will be ejected by {by}: {', '.join(map(str, model.rules.limits))}")
    if not grades:
        return
    neutral = "" if model.sensitivity == 0.5 else ", at sensitivity 0.5"
    examples = "objects" if model.finds_objects else "images"
    print(f"\nCross-validated on {scores.labelled:,} labelled {examples}{neutral}:")
    print_table(
        ["truth \\ graded", *model.classes],
        [[name, *map(str, row)] for name, row in zip(model.classes, scores.confusion, strict=True)],
    )
    print(f"Balanced error: {scores.balanced_error:.1%}")
    if ejected := list(filter(model.rules.ejects_class, model.classes)):
        print(f"Will be ejected: {', '.join(ejected)}")
    if model.rules.left_to_spots:
        print(
            f"That table tells {', '.join(model.rules.left_to_spots)} from good product too "
            "poorly to eject by, so such product is ejected only where a spot is found."
        )
    if not model.reject_classes:
        print("No class will be ejected. Name one with --reject CLASS, or in the board's config.")
    if is_guessing(scores.confusion):
        print(
            f"\nAt telling classes apart, this model is no better than guessing, as far as "
            f"{scores.labelled:,} labels can show: it errs on {scores.balanced_error:.0%}, and "
            f"guessing on {1 - 1 / len(model.classes):.0%}. Do not sort by its classes. Make sure "
            "that the difference shows in the pictures, then add labels, or try the other "
            "--preset or a --backbone."
        )


def _print_costs(model: Model, columns: int) -> None:
    rows = []
    for sensitivity in sorted({*_SENSITIVITIES, model.sensitivity}):
        shares = model.trade_off(sensitivity)
        costs = map(with_range, shares[:columns], model.likely_ranges(*shares))
        rows.append([f"{'> ' * (sensitivity == model.sensitivity)}{sensitivity:g}", *costs])
    headings = ["good lost (95% range)", "bad missed (95% range)"]
    print_table(["sensitivity", *headings[:columns]], rows)


def with_range(share: float, ends: tuple[float, float]) -> str:
    return f"{share:.1%} ({100 * ends[0]:.1f} to {ends[1]:.1%})"


def _about_spots(model: Model) -> str:
    if not (spots := model.spots):
        return f"It does not look for spots; for that, train on {FEWEST_GOOD} or more good images."
    advice = f" With {DEPENDABLE_COUNT} or more, it would find fainter flaws."
    return (
        f"It looks for spots, and expects to lose {spots.expected_loss(model.sensitivity):.1%} of "
        f"good {model.spec.example_noun}s to them, going by {spots.good_images} "
        "good ones, each held out in turn."
        f"{advice * (spots.good_images < DEPENDABLE_COUNT)}"
    )


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None)
    for heading in headings:
        table.add_column(Text(heading), justify="right")
    for row in rows:
        table.add_row(*map(Text, row))  # as Text, a class name is never read as markup
    Console(width=10_000).print(table)
