"""The error that users are meant to read."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class BeltgradeError(ValueError):
    """Bad input or set-up. The message is one line that names the cause and the cure."""


class CrowdedError(BeltgradeError):
    """A frame holds more objects than can be inspected."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; spread the product more thinly, or use --preset bulk")


def first_problem(error: ValidationError) -> str:
    """Reduce a pydantic report to ``key.path: what is wrong``."""
    problem = error.errors()[0]
    where = ".".join(" ".join(str(part).split())[:80] for part in problem["loc"])
    what = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what
