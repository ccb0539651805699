"""Finding every object on a plain belt, and turning each to a standard view."""

from beltgrade.features.objects.finder import MAX_OBJECTS, ObjectFinder, Objects
from beltgrade.features.objects.views import Views

__all__ = ["MAX_OBJECTS", "ObjectFinder", "Objects", "Views"]
