"""Printing lists, as columns for a person or as JSON Lines for a program."""

import json
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, tzinfo
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]

DURATIONS = {"no_verdicts_s"}


def columns(answer: object, *fields: str) -> dict[str, Any]:
    """A row from an operation's answer. "id as frame" puts the field `id` in the column "frame"."""
    named = (field.partition(" as ") for field in fields)
    return {column or field: getattr(answer, field) for field, _, column in named}


def print_rows(rows: Iterable[Mapping[Any, Any]], as_json: bool, if_none: str) -> None:
    """Keys ending in `_s` hold Unix times, but for DURATIONS. `_error` and `_lost` are shares."""
    rows = [dict(row) for row in rows]
    if as_json:
        for row in rows:
            print(json.dumps(row))
    elif not rows:
        note(if_none)
    else:
        names = (key if key in DURATIONS else key.removesuffix("_s") for key in rows[0])
        header = [name.replace("_", " ").upper() for name in names]
        print_columns([header, *([_cell(key, row[key]) for key in row] for row in rows)])


def print_columns(lines: list[list[str]]) -> None:
    lines = [[plain(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def note(text: str) -> None:
    """Say something beside the result, where it does not reach a pipe."""
    print(plain(text), file=sys.stderr)


def moment(at_s: float, zone: tzinfo | None = None) -> str:
    return f"{datetime.fromtimestamp(at_s, UTC).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def plain(text: str) -> str:
    """What a board or a person wrote must not be able to steer the terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _cell(key: str, value: Any) -> str:
    if value in (None, "", []):
        return "-"
    if key in DURATIONS or key.endswith("_mm"):
        return f"{value:,.0f}"
    if key.endswith("_s"):
        return moment(value)
    if key.endswith(("_error", "_lost")) and isinstance(value, float):
        return f"{value:.1%}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list) else str(value)
