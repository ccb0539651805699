"""Run a bundle's code on an emulated Pi 4, and compare its verdicts with this machine's.

beltgrade provision bundle BUNDLE --os bookworm
python -m benchmarks.emulated_pi BUNDLE WORK_FOLDER [KIND...]

The system is unpacked from the bundle alone. Emulation says nothing about speed. Compiling takes
most of the time, so the work folder keeps the kernels, and the models too. Reading their machine
code needs Debian's binutils-aarch64-linux-gnu.
"""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import beltgrade
from beltgrade.commands.export import export
from beltgrade.images import encode_png
from beltgrade_hil.simulator.belt import Belt
from beltgrade_provisioning import bundle, debian
from beltgrade_provisioning.programs import run
from benchmarks.board_models import BELTS, model_file
from benchmarks.emulated_probe import verdicts_of

# By kind of model, the kernels whose loops run over whole rows of pixels.
HOT_KERNELS = {
    "spots": (
        "kernels.sum_responses",
        "pyramid._halve",
        "cells._measure_shapes",
        "lines._measure",
        "network._score",
    ),
    "quantity": ("pyramid._luma", "cells._measure_hues"),
    "objects": ("background._differ",),
}
KINDS = tuple(HOT_KERNELS)
# Arithmetic on a whole vector register, such as `fmla v0.4s, v1.4s, v2.4s`.
VECTOR = re.compile(r"(?!mov|dup|ins|ld|st)(\w+)\s+v\d+\.(?:16b|8b|8h|4h|4s|2d)\b")
BRANCH = re.compile(r"(?:b\.\w+|b|[ct]bn?z)\s.*?\b([0-9a-f]+) <")
FRAMES = 40
TOLERANCE = 0.01  # of a number, or of 1 if it is less: the two processors add in different orders
PHOTOS = 16
# A crawling belt, since an emulated frame takes over half a second. A run of rejects then outlasts
# the longest pulse, so rejects are counted whether or not they were fired on.
BOARD = """
model = "spots.model"
camera = { source = "folder", path = "photos", mm_per_px = 0.2 }
belt = { speed_mm_s = 10 }
nozzles = [{ pin = 17, distance_mm = 200 }]
ejection = { watchdog_ms = 5000, max_pulse_ms = 5000, max_duty = 1 }
pins = { driver = "simulated" }
"""


def unpack(source: Path, work: Path) -> Path:
    """Returns a script that stands for the board's Python, in its child processes too."""
    system = bundle.SYSTEMS[bundle.suite_of(source)]
    root = work / f"root-{digest([source / 'debs/Packages'])}"
    site, qemu = work / "site", work / "qemu"
    if not (qemu / "usr").exists():
        # Bookworm's own qemu crashes in onnxruntime.
        shutil.rmtree(qemu, ignore_errors=True)
        trixie = debian.source_line(debian.own_mirror(), "trixie")
        debian.download(["qemu-user"], [trixie], "amd64", qemu)
        run("dpkg-deb", "--extract", next(qemu.glob("qemu-user_*.deb")), qemu)
    python = root / "usr/bin/emulated-python"
    if not python.exists():
        for package in (source / "debs").glob("*.deb"):
            run("dpkg-deb", "--extract", package, root)
        if not (root / "lib").exists():
            (root / "lib").symlink_to("usr/lib")
    shutil.rmtree(site, ignore_errors=True)
    pip = (sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site)
    run(*pip, *bundle.platform_options(system), *(source / "wheels").glob("*.whl"))
    # numba notices a change in a kernel's own file, but not in these.
    shared = [site / "beltgrade/compiled.py", *sorted(site.glob("beltgrade/simd*.py"))]
    settings = {
        "PYTHONPATH": site,
        "NUMBA_CACHE_DIR": work / f"kernels-{digest(shared)}",
        "OPENBLAS_NUM_THREADS": 1,
        # On a real system, update-alternatives links this in.
        "LD_LIBRARY_PATH": root / "usr/lib/aarch64-linux-gnu/openblas-pthread",
    }
    words = [qemu / "usr/bin/qemu-aarch64", "-L", root, "-cpu", "cortex-a72", "-0", python]
    words += [word for name, value in settings.items() for word in ("-E", f"{name}={value}")]
    words.append(root / f"usr/bin/python{system.python}")
    python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    python.chmod(0o755)
    return python


def digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]


def prepare(kind: str, work: Path) -> None:
    """Write the model in both forms, and frames that it has not seen."""
    export(model_file(kind, work))
    belt = Belt(BELTS[kind].model_copy(update={"seed": 1, "lot_frames": 2}))
    frames = [belt.frame(index * belt.spec.frame_mm) for index in range(FRAMES)]
    np.save(work / f"{kind}.npy", frames)
    if kind == "spots":
        shutil.rmtree(work / "photos", ignore_errors=True)
        (work / "photos").mkdir()
        for index, frame in enumerate(frames[:PHOTOS]):
            (work / "photos" / f"{index:02}.png").write_bytes(encode_png(frame))
        (work / "board.toml").write_text(BOARD)


def gaps(ours: Any, theirs: Any, name: str = "") -> Iterator[tuple[str, float]]:
    """By field. Anything but a float must be equal: labels, reasons, boxes, how many regions."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in ours:
            yield from gaps(ours[key], theirs[key], key)
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for pair in zip(ours, theirs, strict=True):
            yield from gaps(*pair, name)
    elif isinstance(ours, float) and isinstance(theirs, float):
        yield name, np.nan_to_num(abs(ours - theirs) / max(abs(ours), 1), nan=np.inf)
    else:
        yield name, 0 if ours == theirs else np.inf


def judge(work: Path, found: dict) -> bool:
    """Print one of the probe's findings, and say whether it is as it should be."""
    if "note" in found:
        print(found["note"], flush=True)
        return True
    path = work / found["model"]
    ours = verdicts_of(beltgrade.load(path), np.load(path.with_suffix(".npy")))
    worst = [
        max(gaps(*pair), key=lambda gap: gap[1])
        for pair in zip(ours, found["verdicts"], strict=True)
    ]
    agreed = sum(gap < TOLERANCE for _, gap in worst)
    field, gap = max(worst, key=lambda gap: gap[1])
    reasons = Counter(verdict["reason"] or "passed" for verdict in ours)
    print(
        f"{path.name}: {agreed} of {len(ours)} verdicts agree, with "
        f"{sum(len(verdict['regions']) for verdict in ours)} regions, {dict(reasons)}; "
        f"the largest difference is {gap:.1e}, in {field}",
        flush=True,
    )
    return agreed == len(ours) and len(reasons) > 1


def neon_in_loops(listing: str) -> dict[str, int]:
    """Count in innermost loops: from a branch back to its target, with no such branch between."""
    counts: Counter[str] = Counter()
    since_branch: dict[str, str] = {}
    for address, instruction in re.findall(r"(?m)^ *([0-9a-f]+):\t(.*)", listing):
        since_branch[address] = instruction
        if (branch := BRANCH.match(instruction)) and int(branch[1], 16) <= int(address, 16):
            if branch[1] in since_branch:
                body = list(since_branch.values())[list(since_branch).index(branch[1]) :]
                counts.update(found[1] for line in body if (found := VECTOR.match(line)))
            since_branch = {}
    return dict(counts.most_common())


def uses_neon(kernel: str, work: Path) -> bool:
    """Reads the very code that graded, which numba's cache holds as an object file."""
    cached = max(work.glob(f"kernels-*/*/{kernel}-*.nbc"), key=lambda path: path.stat().st_mtime)
    data = cached.read_bytes()
    (code := work / "kernel.o").write_bytes(data[data.index(b"\x7fELF") :])
    listing = run("aarch64-linux-gnu-objdump", "--disassemble", "--no-show-raw-insn", code)
    counts = neon_in_loops(listing)
    print(f"{kernel}: {sum(counts.values())} NEON instructions in loops, {counts}")
    return bool(counts)


def compare(python: Path | str, work: Path, kinds: Iterable[str]) -> bool:
    command = [python, "-P", Path(__file__).with_name("emulated_probe.py"), work, *kinds]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as probe:
        results = [judge(work, json.loads(line)) for line in probe.stdout]
    return all(results) and probe.returncode == 0


def sort_belt(python: Path | str, work: Path) -> Counter[str]:
    command = [python, "-m", "beltgrade", "run", work / "board.toml", "--arm", "--json"]
    summary = json.loads(run(*command).splitlines()[-1])
    rejects = summary["fired"] + summary["suppressed"]
    return Counter(summary["labels"] | {"spots": summary["spots"], "rejects": rejects})


def main(source: Path, work: Path, kinds: Iterable[str]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    python = unpack(source, work)
    for kind in kinds:
        prepare(kind, work)
    passed = compare(python, work, kinds)
    for name in (name for kind in kinds for name in HOT_KERNELS[kind]):
        passed &= uses_neon(name, work)
    if "spots" in kinds:
        there, here = sort_belt(python, work), sort_belt(sys.executable, work)
        print(f"`beltgrade run`: {dict(there)} emulated, {dict(here)} here")
        passed &= there == here
    sys.exit(0 if passed else "FAILED")


if __name__ == "__main__":
    if len(sys.argv) < 3 or set(sys.argv[3:]) - set(KINDS):
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:] or KINDS)
