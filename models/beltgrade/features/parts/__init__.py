"""Finding a single part on a plain belt, and turning it to a standard view."""

from beltgrade.features.parts.finder import PartFinder
from beltgrade.features.parts.view import Part

__all__ = ["Part", "PartFinder"]
