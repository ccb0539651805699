"""Errors that a caller may want to tell apart."""

from beltgrade.errors import BeltgradeError


class NotFound(BeltgradeError):
    """No board, recipe, model, frame, bag or alarm goes by that name or number."""


class Outdated(BeltgradeError):
    """A change was meant for a state that has moved since, or has arrived too late."""


def check_unchanged(what: str, was: object, now: object) -> None:
    """`was` is what the caller saw, or None if they do not say. Write "" or 0 for nothing."""
    if was is not None and (was or None) != (now or None):
        raise Outdated(f"{what} is now {now or 'none'}, not {was or 'none'}; nothing was changed")
