"""What finding copies costs `train`, how many it finds, and how many other pictures it joins.

python -m benchmarks.copies [cost|accuracy]
"""

import io
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from beltgrade.images import read_image
from beltgrade.io.copies import copy_pairs, thumbnail
from beltgrade.io.dataset import read_dataset
from beltgrade.training import train_frames
from benchmarks.data import labelled_set

IMAGES, COPIED = 20_000, 30


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def resized(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "flipped, JPEG 90": lambda image: jpeg(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 90),
    "JPEG 50": lambda image: jpeg(image, 50),
    "halved": lambda image: jpeg(resized(image, 0.5), 75),
    "turned, enlarged": lambda image: jpeg(resized(image, 1.5).rotate(90, expand=True), 75),
}


def accuracy() -> None:
    for name in ("coffee", "rice-bulk", "fasteners", "tiles"):
        pictures = [read_image(path) for path in labelled_set(name).paths]
        count, own = len(pictures), list(map(thumbnail, pictures))
        rows, sizes = np.linspace(0, count - 1, COPIED).astype(int), np.ones(count + COPIED, int)
        joined = np.unique(np.sort(copy_pairs(np.array(own), sizes)), axis=0)
        print(f"{name}: {len(joined)} pairs among its own {count} images")
        for change, make in CHANGES.items():
            copies = [thumbnail(np.array(make(Image.fromarray(pictures[row])))) for row in rows]
            pairs = np.sort(copy_pairs(np.array(own + copies), sizes)).tolist()
            found = sum([row, count + n] in pairs for n, row in enumerate(rows.tolist()))
            print(f"  {change}: {found} of {COPIED}")


def cost() -> None:
    """On the smallest images, where the rest of training takes least. One in five is a copy."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, grain_px in (("good", 3), ("reject", 2)):
            Path(folder, name).mkdir()
            for n in range(IMAGES // 2):
                if n % 5 < 4:
                    field = ndimage.gaussian_filter(rng.normal(size=(64, 64)), grain_px)
                    image = Image.fromarray((128 + 300 * field).clip(0, 255).astype(np.uint8))
                saved = image if n % 5 < 4 else CHANGES["flipped, JPEG 90"](image)
                saved.save(Path(folder, name, f"{n}.png"), compress_level=1)
        seconds = []
        for grouping in (None, False, True):  # the first only loads the kernels
            start = time.process_time()
            rows = range(0, IMAGES, 100 if grouping is None else 1)
            dataset = read_dataset(Path(folder)).take(rows)
            paths = dataset.paths if grouping else list(map(Path, dataset.paths))
            groups = dataset.groups if grouping else list(map(str, paths))
            train_frames(paths, dataset.labels, groups=groups)
            seconds.append(time.process_time() - start)
        _, plain, grouped = seconds
        print(f"{plain:.1f} s without and {grouped:.1f} s with: {grouped / plain - 1:.0%} more")
        print(f"{len(set(dataset.groups)):,} groups, of {IMAGES * 4 // 5:,} originals")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["accuracy", "cost"]:
        {"accuracy": accuracy, "cost": cost}[part]()
