"""Run on a board by the installer: `python -m beltgrade_provisioning.kernels`.

It fails unless this release can load all that a board runs, and it fills the kernel cache.
"""

import sys
from importlib import import_module
from typing import Any

from beltgrade.compiled import Kernel

BOARD_MODULES = (
    "beltgrade.model_file",
    "beltgrade.features.presets",
    "beltgrade_edge.commands.run",
    "beltgrade_edge.commands.valves_off",
    "beltgrade_edge.link.service",
    "beltgrade_edge.modbus",
)


def board_kernels() -> dict[str, Kernel[Any, Any]]:
    """Any model may arrive later, so these are the kernels of every kind of feature."""
    for name in BOARD_MODULES:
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
