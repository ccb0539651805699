"""Errors that a caller may want to tell apart."""

from beltgrade.errors import BeltgradeError


class NotFound(BeltgradeError):
    """No board, recipe, model, frame, bag or alarm goes by that name or number."""
