"""The photographs in `shared`, beside the checkout. See docs/reference/accuracy.md."""

import runpy
from pathlib import Path

from beltgrade.io.dataset import Dataset, read_dataset
from benchmarks.timing import SHARED

BELTS = ("arborio", "basmati", "ipsala", "jasmine", "karacadag")


def locate(name: str) -> Path:
    """A set's folder. Belt frames that are absent are composed, if the script for that is there."""
    folder, script = SHARED / "data" / name, SHARED / "tools" / "acceptance.py"
    if folder.is_dir():
        return folder
    if name in BELTS and script.exists():
        return runpy.run_path(str(script))["locate"](name)
    raise SystemExit(f"{folder} is missing; docs/reference/accuracy.md says how to make it")


def labelled_set(name: str) -> Dataset:
    return read_dataset(locate(name))
