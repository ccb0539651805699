"""The shared photographs, and the belt frames composed from them."""

import runpy
from pathlib import Path

from beltgrade.io.dataset import Dataset, read_dataset
from benchmarks.timing import SHARED

BELTS = ("arborio", "basmati", "ipsala", "jasmine", "karacadag")


def locate(name: str) -> Path:
    """A set's folder. Belt frames are composed on first use, as the acceptance script does it."""
    return runpy.run_path(str(SHARED / "tools" / "acceptance.py"))["locate"](name)


def labelled_set(name: str) -> Dataset:
    return read_dataset(locate(name))
