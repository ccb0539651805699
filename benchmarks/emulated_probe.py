"""The half of `emulated_pi` that runs on the emulated board. It prints JSON Lines."""

import hashlib
import inspect
import json
import os
import platform
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding

import beltgrade
from beltgrade.compiled import Kernel
from beltgrade.model.grading import Model
from beltgrade_provisioning.kernels import board_kernels

# The kernels whose loops run over whole rows of pixels.
HOT_KERNELS = {
    "spots": (
        "features.weibull.kernels.sum_responses",
        "features.pyramid._halve",
        "spots.cells._measure_shapes",
        "spots.lines._measure",
        "spots.network._score",
    ),
    "objects": ("features.objects.background._differ",),
    "quantity": ("features.pyramid._luma", "spots.cells._measure_hues"),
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


def neon_of(kernel: Kernel) -> dict[str, int]:
    """Code that came from the cache cannot be read, so its count is kept beside it."""
    source = Path(inspect.getfile(kernel.function)).read_bytes()
    name = f"{kernel.function.__name__}-{hashlib.sha256(source).hexdigest()[:16]}.json"
    kept = Path(os.environ["NUMBA_CACHE_DIR"], name)
    if not kept.exists():
        cached = kernel._compiled.stats.cache_hits
        code = kernel.compile_uncached() if cached else kernel._compiled
        kept.write_text(json.dumps(neon_in_loops(code.inspect_asm(code.signatures[0]))))
    return json.loads(kept.read_text())


def verdicts_of(model: Model, frames: np.ndarray) -> list[dict[str, Any]]:
    verdicts = [model.grade(frame) for frame in frames]
    rows = [one.as_json() | {"probabilities": one.probabilities} for one in verdicts]
    return json.loads(json.dumps(rows))


def tell(**finding: object) -> None:
    print(json.dumps(finding), flush=True)


def main(work: Path, kinds: list[str]) -> None:
    cpu = f"{platform.machine()} {binding.get_host_cpu_name()}"
    tell(note=f"{cpu}, Python {platform.python_version()}, numpy {np.__version__}")
    kernels = board_kernels()
    for kind in kinds:
        for name in (f"{kind}.model", f"{kind}.onnx"):
            frames = np.load(work / f"{kind}.npy")
            tell(model=name, verdicts=verdicts_of(beltgrade.load(work / name), frames))
        for name in HOT_KERNELS[kind] if platform.machine() == "aarch64" else ():
            tell(kernel=name, neon=neon_of(kernels[f"beltgrade.{name}"]))
    ran = sum("_compiled" in vars(kernel) for kernel in kernels.values())
    tell(note=f"{ran} of the board's {len(kernels)} kernels ran")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
