"""A model's scores, as `train` and `inspect` print them."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from beltgrade.model.grading import Model

_SENSITIVITIES = (0.1, 0.3, 0.5, 0.7, 0.9)


def print_scores(model: Model) -> None:
    scores = model.scores
    if scores.note:
        print(scores.note)
    if model.reject_classes and len(model.reject_classes) < len(model.classes):
        print()
        print_table(
            ["sensitivity", "good lost", "bad missed"],
            [
                [
                    f"{'> ' * (s == model.sensitivity)}{s:g}",
                    *map("{:.1%}".format, model.trade_off(s)),
                ]
                for s in sorted({*_SENSITIVITIES, model.sensitivity})
            ],
        )
    neutral = "" if model.sensitivity == 0.5 else ", at sensitivity 0.5"
    print(f"\nCross-validated on {scores.labelled:,} labelled images{neutral}:")
    print_table(
        ["truth \\ graded", *model.classes],
        [[name, *map(str, row)] for name, row in zip(model.classes, scores.confusion, strict=True)],
    )
    print(f"Balanced error: {scores.balanced_error:.1%}")
    if model.reject_classes:
        print(f"Will be ejected: {', '.join(model.reject_classes)}")
    else:
        print("No class will be ejected. Name one with --reject CLASS, or in the board's config.")


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None)
    for heading in headings:
        table.add_column(Text(heading), justify="right")
    for row in rows:
        table.add_row(*map(Text, row))  # as Text, a class name is never read as markup
    Console(width=10_000).print(table)
