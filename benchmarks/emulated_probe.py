"""The half of `emulated_pi` that runs on the emulated board. It prints its findings as JSON."""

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


def main(work: Path, hot: list[str]) -> None:
    kernels = board_kernels()
    answers = {}
    for name in ("bulk.model", "bulk.onnx", "parts.model", "parts.onnx"):
        print(f"Grading with {name}...", file=sys.stderr)
        model = beltgrade.load(work / name)
        verdicts = [model.grade(frame) for frame in np.load((work / name).with_suffix(".npy"))]
        answers[name] = {
            "labels": [verdict.label for verdict in verdicts],
            "probabilities": [list(map(float, verdict.probabilities)) for verdict in verdicts],
        }
    neon = {}
    for name in hot:
        print(f"Reading the machine code of {name}...", file=sys.stderr)
        dispatcher = kernels[f"beltgrade.features.{name}"].compile_uncached()
        neon[name] = neon_in_loops(dispatcher.inspect_asm(dispatcher.signatures[0]))
    system = (
        f"{platform.machine()} {binding.get_host_cpu_name()}, Python {platform.python_version()}, "
        f"numpy {np.__version__}"
    )
    print(json.dumps({"system": system, "answers": answers, "neon": neon}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
