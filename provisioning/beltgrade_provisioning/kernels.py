"""Run on a board by the installer: `python -m beltgrade_provisioning.kernels`.

It fails unless this release can load all that a board runs, and it fills the kernel cache.
"""

import os
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import Any

import beltgrade_edge
from beltgrade.compiled import Kernel

# The compiler never gives memory back, and the release before this one may still be sorting.
RESTART_ABOVE_MB = 280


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


def compile_from(first: int) -> None:
    """Carries on in a fresh process whenever this one has grown too large."""
    for done, kernel in enumerate(list(board_kernels().values())[first:], first + 1):
        kernel.compile()
        if _resident_mb() > RESTART_ABOVE_MB:
            os.execv(sys.executable, [sys.executable, "-m", __spec__.name, str(done)])


def _resident_mb() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


if __name__ == "__main__":
    # Should memory run out all the same, it is this process that the system ends.
    Path("/proc/self/oom_score_adj").write_text("1000")
    compile_from(int(sys.argv[1]) if sys.argv[1:] else 0)
