"""The half of `emulated_pi` that runs on the emulated board. It prints JSON Lines."""

import json
import platform
import sys
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding

import beltgrade
from beltgrade.model.grading import Model
from beltgrade_provisioning.kernels import board_kernels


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
    for name, kernel in kernels.items():
        if name.startswith("beltgrade_edge"):
            kernel.compile()  # or `run` would stop to compile them while it sorts
    ran = sum("_compiled" in vars(kernel) for kernel in kernels.values())
    tell(note=f"{ran} of the board's {len(kernels)} kernels were loaded")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
