"""Searching text as people type it, in the same way on both databases."""

import re
import unicodedata

from sqlalchemy import ColumnElement, true

_SEPARATORS = "[-_ ]*"


def has_text(column: ColumnElement[str], typed: str) -> ColumnElement[bool]:
    """Whatever its letter case, spaces, dashes and underscores, so "Line 2" finds "line-2".

    The databases' own LIKE and lower() may know the case of ASCII letters alone.
    """
    if not typed:
        return true()
    letters = re.sub(_SEPARATORS, "", unicodedata.normalize("NFC", typed)) or typed
    return column.regexp_match(_SEPARATORS.join(map(_either_case, letters)))


def _either_case(letter: str) -> str:
    forms = {letter, letter.lower(), letter.upper()}
    return f"(?:{'|'.join(map(re.escape, sorted(forms)))})"
