"""Numbers as people type them in a sheet: `4.5`, `4,5 %`, `<0.1`."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from beltgrade.errors import BeltgradeError

_BLANKS = {"", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na", "#n/a", "null", "pending"}
_NUMBER = re.compile(
    r"(<=?|>=?|≤|≥)?\s*([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d\d?)?)\s*(%)?", re.I
)
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


class Number(NamedTuple):
    value: float
    bound: str  # such as "<", or empty for a plain number
    is_percentage: bool


def is_blank(cell: str) -> bool:
    return cell.casefold() in _BLANKS


def is_number(cell: str) -> bool:
    return _match(cell) is not None


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that these cells plainly use before decimals."""
    numbers = (match[2] for cell in cells if (match := _match(cell)))
    plain = (number for number in numbers if not _MAY_BE_THOUSANDS.fullmatch(number))
    return set(chain.from_iterable(plain)) & {".", ","}


def read_number(cell: str, marks: set[str], is_percentage: bool = False) -> Number:
    """`marks` are the file's `decimal_marks`."""
    if (match := _match(cell)) is None:
        raise BeltgradeError(f"{cell!r:.200} is not a number; write it like 4.5")
    bound, digits, percent_sign = match.groups("")
    is_percentage |= bool(percent_sign)
    # Nothing is 1,250 percent; otherwise only the file's other numbers can tell 1.25 from 1250.
    grouped = _MAY_BE_THOUSANDS.fullmatch(digits)
    if grouped and not is_percentage and (marks or {"."}) != {grouped[1]}:
        raise BeltgradeError(f"{cell!r} could be thousands or decimals; write it like 1250 or 1.25")
    return Number(float(digits.replace(",", ".")), bound, is_percentage)


def _match(cell: str) -> re.Match[str] | None:
    # East Asian keyboards type full-width digits and signs.
    return _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-"))
