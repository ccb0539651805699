"""What a quantity and the ends of its interval are called in `measurements`. Needs no NumPy."""

import re
import unicodedata
from collections.abc import Mapping

from beltgrade.errors import BeltgradeError

FEWEST_BAGS = 4  # to learn one from
MAX_NAME_LENGTH = 48
LOW, HIGH = "_low", "_high"
# What a `parts` model measures by itself.
_TAKEN = re.compile(r"count|(length|width)_(mm|px)|area_(mm2|px2?)")


def quantity_name(heading: str) -> str:
    """The name for a lab's heading: "% broken" and "Broken (%)" both give `broken_percent`."""
    text = unicodedata.normalize("NFKC", heading).casefold()
    words = re.findall(r"[^\W_]+", text)
    if "%" in text and "percent" not in words:
        words.append("percent")
    if not words:
        raise BeltgradeError(f"{heading!r:.80} does not name a quantity; use words, as in % broken")
    name = "_".join(words)
    if len(name) > MAX_NAME_LENGTH:  # the last word is usually the unit
        unit = f"_{words[-1][:12]}"
        name = name[: MAX_NAME_LENGTH - len(unit)].rstrip("_") + unit
    return f"lab_{name}" if _TAKEN.fullmatch(name) else name


def interval_names(name: str) -> tuple[str, str, str]:
    """The estimate's, and those of its interval's ends."""
    return name, name + LOW, name + HIGH


def quantities_in(measurements: Mapping[str, float]) -> list[str]:
    """The learned quantities among a verdict's measurements: those that have an interval."""
    return [n for n in measurements if n + LOW in measurements and n + HIGH in measurements]
