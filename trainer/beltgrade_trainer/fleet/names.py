"""Checking the names that people type: recipes, classes and lots."""

import unicodedata
from collections.abc import Iterable

from beltgrade.errors import BeltgradeError

MAX_NAME_LENGTH = 100


def clean_name(text: str, what: str) -> str:
    """One spelling for what looks the same: no spaces around it, and accents composed."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not name:
        raise BeltgradeError(f"a {what} needs a name")
    if len(name) > MAX_NAME_LENGTH:
        raise BeltgradeError(f"a {what}'s name can have at most {MAX_NAME_LENGTH} characters")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise BeltgradeError(f"the {what} {name!r} has a control character in it; type it again")
    return name


def match_class(text: str, classes: Iterable[str]) -> str | None:
    """The class that someone means, whatever their letter case."""
    classes = list(classes)
    if text in classes:
        return text
    folded = clean_name(text, "class").casefold()
    return next((name for name in classes if name.casefold() == folded), None)
