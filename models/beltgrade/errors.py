"""The error that users are meant to read."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class BeltgradeError(ValueError):
    """Bad input or set-up. The message is one line that names the cause and the cure."""


def first_problem(error: ValidationError) -> str:
    """Reduce a pydantic report to ``key.path: what is wrong``."""
    problem = error.errors()[0]
    where = ".".join(" ".join(str(part).split())[:80] for part in problem["loc"])
    what = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what
