"""Grade conveyor belt frames: ``beltgrade.load("rice.model").grade(frame)``."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from beltgrade.errors import BeltgradeError

if TYPE_CHECKING:
    from beltgrade.model.grading import Model

__all__ = ["BeltgradeError", "load"]


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model file, as written by `beltgrade train` or `beltgrade export`."""
    # Imported here so that `beltgrade --help` does not wait for numba.
    from beltgrade.model.file import read_model

    return read_model(path)
