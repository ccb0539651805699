"""Every library command on small and large inputs, as whole processes with cached kernels.

Each cell is processor time over all threads, which load barely moves, and peak memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import NETWORK

BELTGRADE = [sys.executable, "-m", "beltgrade"]
API = """
import sys, pathlib, beltgrade
from beltgrade.images import read_image
model = beltgrade.load(sys.argv[1])
for path in pathlib.Path("photos").glob("*/*"):
    model.grade(read_image(path))
"""


class Photos(NamedTuple):
    preset: str
    files: int
    width: int
    height: int
    colour: bool
    suffix: str

    def __str__(self) -> str:
        kind = f"{'colour' if self.colour else 'grey'} {self.suffix.upper()}"
        return f"{self.preset}, {self.files:,} {kind} of {self.width}x{self.height}"


BAGS = 12  # even, so that each holds one class
SIZES = [(64, 64), (1000, 750), (4000, 3000)]
SERIES = {
    "bulk": [Photos("bulk", 15, *size, False, "png") for size in SIZES],
    "colour": [Photos("bulk", 15, *size, True, "jpg") for size in SIZES],
    "parts": [Photos("parts", 15, *size, True, "jpg") for size in SIZES],
    "files": [Photos("bulk", files, 64, 64, False, "png") for files in (200, 2000, 20_000)],
    "many-parts": [Photos("parts", files, 64, 64, True, "jpg") for files in (200, 2000)],
}
JOBS = {
    "train": "train photos -o m --preset {preset}",
    "grade": "grade m photos",
    "API": "m",
    "overlay": "grade m photos --overlay marked",
    "score": "evaluate m photos",
    "good-alone": "train photos/good -o good --preset {preset}",
    "measure": "train photos -o lab --preset {preset} --measure lab",
    "backbone": "train photos -o network --preset {preset} --backbone {peer}",
    "features": "features photos -o v.npz --preset {preset}",
    "suggest": "suggest m photos",
    "inspect": "inspect m",
    "export": "export m",
    "bench": "bench m --seconds 0",
    "evaluate": "evaluate photos --features {preset} --label-rates 40 --repeats 2 --jobs 1",
    "select": "select photos --preset {preset}",
}


def draw(photos: Photos, folder: Path) -> None:
    """Grain of two sizes, filling the frame or an oval part of half its width."""
    import numpy as np
    from PIL import Image, ImageDraw

    size, index = (photos.width, photos.height), ["file,group,lab"]
    for number in range(photos.files):
        rng, (name, grain_px) = np.random.default_rng(number), [("good", 5), ("bad", 4)][number % 2]
        grains = rng.integers(20, 130, (size[1] // grain_px, size[0] // grain_px), np.uint8)
        image = Image.fromarray(grains).resize(size, Image.Resampling.BICUBIC)
        if photos.preset == "parts":
            outline, corner = Image.new("1", size), rng.uniform(0.1, 0.4, 2) * size
            far = corner + rng.uniform([0.45, 0.3], [0.5, 0.35]) * size
            ImageDraw.Draw(outline).ellipse([*corner, *far], 1)
            image = Image.composite(image, Image.new("L", size, 200), outline)
        grey = np.asarray(image) + rng.integers(0, 5, size[::-1], np.uint8)
        pixels = np.dstack([grey + 20, grey + 10, grey]) if photos.colour else grey
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name / f"{number}.{photos.suffix}", compress_level=1)
        bag = number % BAGS
        index.append(f"{name}/{number}.{photos.suffix},{bag},{10 - grain_px + bag / 100}")
    (folder / "index.csv").write_text("\n".join(index))


def prepared(photos: Photos, root: Path) -> Path:
    folder = root / "-".join(map(str, photos))
    if not folder.exists():
        # Drawn elsewhere, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as helper:
            helper.submit(draw, photos, folder / "photos").result()
    return folder


def cost(command: list[str], folder: Path) -> tuple[float, int]:
    """Processor seconds and peak MB."""
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed in {folder}: {errors.read().decode()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def run_job(job: str, photos: Photos, folder: Path) -> tuple[float, int]:
    program = [sys.executable, "-c", API] if job == "API" else BELTGRADE
    arguments = [word.format(preset=photos.preset, peer=NETWORK) for word in JOBS[job].split()]
    return cost([*program, *arguments], folder)


def quickest_s(arguments: list[str], folder: Path) -> float:
    return min(cost([*BELTGRADE, *arguments], folder)[0] for _ in range(3))


def print_help_times(root: Path) -> None:
    usage = subprocess.check_output([*BELTGRADE, "--help"], text=True)
    names = [line.split()[0] for line in usage.splitlines() if line.startswith("  ")]
    times_s = {name: quickest_s([name, "--help"], root) for name in names}
    print("--help (s):", ", ".join(f"{name} {time_s:.2f}" for name, time_s in times_s.items()))


def print_one_image_times(root: Path) -> None:
    for series in ("bulk", "colour", "parts"):
        for photos in SERIES[series][1:]:
            folder = prepared(photos, root)
            if not (folder / "m.onnx").exists():
                run_job("train", photos, folder)
                run_job("export", photos, folder)
            image = f"photos/good/0.{photos.suffix}"
            plain_s, onnx_s = (quickest_s(["grade", m, image], folder) for m in ("m", "m.onnx"))
            print(f"{photos._replace(files=1)}: {plain_s:.2f} s, as ONNX {onnx_s:.2f} s")


def main() -> None:
    everything = ["help", "one", *SERIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", nargs="*", default=everything, help=", ".join(everything))
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=JOBS)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs for another run")
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        root.mkdir(exist_ok=True)
        warm_up = SERIES["parts"][0]  # a selection calls every kernel, which fills the cache
        run_job("select", warm_up, prepared(warm_up, root))
        if "help" in options.series:
            print_help_times(root)
        if "one" in options.series:
            print_one_image_times(root)
        if rows := [photos for name in options.series for photos in SERIES.get(name, ())]:
            print(f"| s, MB | {' | '.join(options.jobs)} |\n|{'---|' * (1 + len(options.jobs))}")
        for photos in rows:
            costs = [run_job(job, photos, prepared(photos, root)) for job in options.jobs]
            cells = [f"{time_s:.1f}, {memory_mb}" for time_s, memory_mb in costs]
            print(f"| {photos} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
