"""Run on a board by the installer: `python -m beltgrade_provisioning.kernels`.

It fails unless this release can load all that a board runs, and it fills the kernel cache.
"""

import sys
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

import beltgrade_edge
from beltgrade.compiled import Kernel


def board_kernels() -> dict[str, Kernel[Any, Any]]:
    """Any model may arrive later, so these are the kernels of every kind of feature."""
    board = [module.name for module in walk_packages(beltgrade_edge.__path__, "beltgrade_edge.")]
    for name in ("beltgrade.model.file", "beltgrade.features.presets", *board):
        if not name.endswith("__main__"):
            import_module(name)
    return {
        f"{value.function.__module__}.{value.function.__name__}": value
        for name, module in list(sys.modules.items())
        if name.startswith("beltgrade")
        for value in vars(module).values()
        if isinstance(value, Kernel)
    }


if __name__ == "__main__":
    for kernel in board_kernels().values():
        kernel.compile()
