"""The half of `emulated_pi` that runs on the emulated board. It prints JSON Lines."""

import json
import platform
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from llvmlite import binding

import beltgrade
from beltgrade_provisioning.kernels import board_kernels

# The kernels whose loops run over whole rows of pixels.
HOT_KERNELS = {
    "bulk": ("weibull.kernels.sum_responses", "pyramid._halve"),
    "parts": (
        "descriptors.surface._blur",
        "descriptors.surface._sum_detail",
        "descriptors.patterns._code",
        "parts.belt._differ",
    ),
}
# Arithmetic on a whole vector register, such as `fmla v0.4s, v1.4s, v2.4s`.
VECTOR = re.compile(r"\s+(?!mov|dup|ins|ld|st)(\w+)\s+v\d+\.(?:16b|8b|8h|4h|4s|2d)\b")


def neon_in_loops(assembly: str) -> dict[str, int]:
    """Count only in blocks that branch back to their own start, which are innermost loops."""
    counts: Counter[str] = Counter()
    for label, block in re.findall(r"^(\.LBB\w+):(.*?)(?=^\.LBB|\Z)", assembly, re.M | re.S):
        body, *loops = re.split(rf"{re.escape(label)}\b", block)
        if loops:
            counts.update(found[1] for line in body.splitlines() if (found := VECTOR.match(line)))
    return dict(counts.most_common())


def tell(**finding: object) -> None:
    print(json.dumps(finding), flush=True)


def main(work: Path) -> None:
    cpu = f"{platform.machine()} {binding.get_host_cpu_name()}"
    tell(system=f"{cpu}, Python {platform.python_version()}, numpy {np.__version__}")
    kernels = board_kernels()
    for kind, hot in HOT_KERNELS.items():
        for name in (f"{kind}.model", f"{kind}.onnx"):
            model = beltgrade.load(work / name)
            verdicts = [model.grade(frame) for frame in np.load(work / f"{kind}.npy")]
            tell(
                model=name,
                labels=[verdict.label for verdict in verdicts],
                probabilities=[list(map(float, verdict.probabilities)) for verdict in verdicts],
            )
        for name in hot:
            # The very code that graded. It can be read because the cache started empty.
            dispatcher = kernels[f"beltgrade.features.{name}"]._compiled
            tell(kernel=name, neon=neon_in_loops(dispatcher.inspect_asm(dispatcher.signatures[0])))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
