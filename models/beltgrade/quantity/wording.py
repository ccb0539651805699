"""What people are told of a learned quantity."""

from beltgrade.quantity.model import Quantity

DEPENDABLE_BAGS = 12


def describe_quantity(quantity: Quantity, example: str = "frame") -> str:
    known = quantity.precision
    middle = (known.lowest + known.highest) / 2
    pool = f", and {quantity.unlabelled:,} unlabelled ones" * bool(quantity.unlabelled)
    text = (
        f"It estimates {quantity.name}, learned from {quantity.bags:,} bags of {known.lowest:.4g} "
        f"to {known.highest:.4g} ({quantity.frames:,} {example}s{pool}). On bags that were held "
        f"out, it missed the lab's result by {_rounded(quantity.error)} on average."
    )
    if not quantity.is_informative:
        return (
            f"{text} That is little or no better than guessing their mean, which misses by "
            f"{_rounded(quantity.guess_error)}: these pictures do not show {quantity.name}, or "
            "the bags are too few or too alike."
        )
    text += (
        f" Nine times in ten, one {example} is within {_rounded(known.margin(middle))} of the "
        f"lab, and the mean of 100 within {_rounded(known.margin(middle, 100))}."
    )
    if quantity.bags < DEPENDABLE_BAGS:
        text += f" With {DEPENDABLE_BAGS} or more bags, it would come closer."
    return text


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"
