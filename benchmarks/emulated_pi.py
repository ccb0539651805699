"""Run a bundle's code on an emulated Pi 4, and compare its answers with this machine's.

beltgrade provision bundle BUNDLE --os bookworm
python -m benchmarks.emulated_pi BUNDLE WORK_FOLDER

The system is unpacked from the bundle alone. Emulation says nothing about speed.
"""

import json
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import beltgrade
from beltgrade.commands.export import export
from beltgrade.images import encode_png
from beltgrade.model.file import write_model
from beltgrade.training import train_frames
from beltgrade_hil.simulator.belt import Belt, BeltSpec
from beltgrade_provisioning import bundle, debian
from beltgrade_provisioning.programs import run
from tests.models.descriptors.helpers import BAR, BOLT, NUT, WASHER, photograph, silhouette

FRAMES = 40
TOLERANCE = 0.01  # of a probability: the two processors add in different orders
# A crawling belt, so that no verdict is late even at a twentieth of the speed, though
# not so slow that a run of rejects outlasts the longest pulse.
BOARD = """
model = "bulk.model"
camera = { source = "folder", path = "photos", mm_per_px = 0.2 }
belt = { speed_mm_s = 40 }
nozzles = [{ pin = 17, distance_mm = 200 }]
ejection = { watchdog_ms = 5000, max_pulse_ms = 5000, max_duty = 1 }
pins = { driver = "simulated" }
"""


def unpack(source: Path, work: Path) -> Path:
    """Returns a script that stands for the board's Python, in its child processes too."""
    system = bundle.SYSTEMS[bundle.suite_of(source)]
    root, site, qemu = work / "root", work / "site", work / "qemu"
    if not qemu.exists():
        # Bookworm's own qemu crashes in onnxruntime.
        trixie = debian.source_line(debian.own_mirror(), "trixie")
        debian.download(["qemu-user"], [trixie], "amd64", qemu)
    run("dpkg-deb", "--extract", next(qemu.glob("qemu-user_*.deb")), qemu)
    for folder in (root, site):
        shutil.rmtree(folder, ignore_errors=True)
    for package in (source / "debs").glob("*.deb"):
        run("dpkg-deb", "--extract", package, root)
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    pip = (sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site)
    run(*pip, *bundle.platform_options(system), *(source / "wheels").glob("*.whl"))
    python = root / "usr/bin/emulated-python"
    settings = {
        "PYTHONPATH": site,
        "NUMBA_CACHE_DIR": site / "kernels",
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


def parts(count: int, seed: int) -> tuple[list[np.ndarray], list[str]]:
    shapes = {"nut": NUT, "washer": WASHER, "bar": BAR, "bolt": BOLT}
    rng = np.random.default_rng(seed)
    labels = [list(shapes)[index % len(shapes)] for index in range(count)]
    frames = [
        photograph(silhouette(shapes[label], turn_deg=rng.uniform(0, 360)), seed=seed + index)
        for index, label in enumerate(labels)
    ]
    return frames, labels


def train(work: Path) -> None:
    """Write each model in both forms, with frames that it has not seen."""
    belt = Belt(BeltSpec(width_px=512, height_px=128))
    unseen = list(Belt(BeltSpec(seed=1, width_px=512, height_px=128)).samples(None, FRAMES))
    models = {
        "bulk": (train_frames(*belt.labelled(12)), unseen),
        "parts": (
            train_frames(*parts(32, 0), preset="parts", reject_classes=["bar"]),
            parts(FRAMES, 100)[0],
        ),
    }
    for name, (model, frames) in models.items():
        write_model(model, work / f"{name}.model")
        export(work / f"{name}.model")
        np.save(work / f"{name}.npy", frames)
    (work / "photos").mkdir(exist_ok=True)
    for index, frame in enumerate(unseen):
        (work / "photos" / f"{index:02}.png").write_bytes(encode_png(frame))
    (work / "board.toml").write_text(BOARD)


def judge(work: Path, found: dict) -> bool:
    """Print one of the probe's findings, and say whether it is as it should be."""
    if "system" in found:
        print(found["system"])
        return True
    if "kernel" in found:
        counts = found["neon"]
        print(f"{found['kernel']}: {sum(counts.values())} NEON instructions in loops, {counts}")
        return bool(counts)
    path = work / found["model"]
    model = beltgrade.load(path)
    ours = [model.grade(frame) for frame in np.load(path.with_suffix(".npy"))]
    labels = [verdict.label for verdict in ours]
    agreed = sum(a == b for a, b in zip(labels, found["labels"], strict=True))
    gap = np.abs(np.array([v.probabilities for v in ours]) - found["probabilities"]).max()
    print(
        f"{path.name}: {agreed} of {len(ours)} labels agree ({len(set(labels))} classes met); "
        f"probabilities differ by at most {gap:.1e}"
    )
    return agreed == len(ours) and gap < TOLERANCE


def sort_belt(python: Path | str, work: Path) -> Counter[str]:
    command = [python, "-m", "beltgrade", "run", work / "board.toml", "--arm", "--json"]
    summary = json.loads(run(*command).splitlines()[-1])
    return Counter(summary["labels"] | {"fired": summary["fired"]})


def main(source: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    python = unpack(source, work)
    train(work)
    command = [python, "-P", Path(__file__).with_name("emulated_probe.py"), work]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as probe:
        results = [judge(work, json.loads(line)) for line in probe.stdout]
    passed = all(results) and probe.returncode == 0
    there, here = sort_belt(python, work), sort_belt(sys.executable, work)
    print(f"`beltgrade run`: {dict(there)} emulated, {dict(here)} here")
    sys.exit(0 if passed and there == here else "FAILED")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
