"""How often the unfamiliar flag costs good product, and how often it sees a changed picture.

python -m benchmarks.familiarity [SET...] [--labels N] [--draws N] [--frames N]

The changes are made here with SciPy, and at other strengths than those that training uses.
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from beltgrade.arrays import Pixels
from beltgrade.images import read_image
from beltgrade.training import train_frames
from beltgrade_hil.simulator.belt import SUBTLE, Belt, BeltSpec
from benchmarks.data import labelled_set

SETS = {
    "simulator": "bulk",
    "jasmine": "bulk",
    "rice-bulk": "bulk",
    "tiles": "bulk",
    "beans": "bulk",
    "fasteners": "parts",
    "coffee": "parts",
}
CHANGED_FRAMES = 15  # in each draw
REJECTS = ("bad", "reject")


def _lit(gain: float) -> Callable[[Pixels], Pixels]:
    return lambda frame: (frame * np.float32(gain)).round().clip(0, 255).astype(np.uint8)


def _zoomed(factor: float) -> Callable[[Pixels], Pixels]:
    def zoom(frame: Pixels) -> Pixels:
        return np.dstack([ndimage.zoom(plane, factor, order=1) for plane in _planes(frame)])

    return lambda frame: zoom(frame).squeeze()


def _planes(frame: Pixels) -> Pixels:
    return np.moveaxis(np.atleast_3d(frame), 2, 0)


def _half(value: int) -> Callable[[Pixels], Pixels]:
    def cover(frame: Pixels) -> Pixels:
        covered = frame.copy()
        covered[len(frame) // 2 :] = value
        return covered

    return cover


HARMLESS = {"as is": _lit(1), "-20%": _lit(0.8), "+20%": _lit(1.2)}
HARMFUL = {
    "-40%": _lit(0.6),
    "blur": lambda frame: ndimage.gaussian_filter(frame, 1.5, axes=(0, 1)),
    "x2": _zoomed(2),
    "x0.5": _zoomed(0.5),
    "half black": _half(0),
    "half grey": _half(128),
    "swapped": lambda frame: frame[..., ::-1] if frame.ndim == 3 else None,
}


def load(name: str, count: int) -> tuple[list[Pixels], list[str]]:
    if name == "simulator":
        belt = Belt(BeltSpec(seed=1))
        pairs = [(frame, label) for label in SUBTLE for frame in belt.samples(label, count // 2)]
        return [frame for frame, _ in pairs], [label for _, label in pairs]
    dataset = labelled_set(name)
    drawn = np.random.default_rng(0).permutation(len(dataset.paths))[:count]
    labels = [dataset.labels[i] for i in drawn]
    if name == "tiles":  # its four flaws are too many classes for a few labels
        labels = [label if label == "good" else "bad" for label in labels]
    return [read_image(dataset.paths[i]) for i in drawn], labels


def measure(name: str, labelled: int, draws: int, count: int) -> str:
    frames, labels = load(name, count)
    classes = sorted(set(labels))
    lost: dict[str, list[bool]] = {change: [] for change in HARMLESS}
    flagged: dict[str, list[bool]] = {change: [] for change in HARMFUL}
    wrong: dict[str, list[bool]] = {change: [] for change in HARMLESS | HARMFUL}
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(len(frames)).tolist()
        each = labelled // len(classes)
        taught = [i for one in classes for i in [i for i in order if labels[i] == one][:each]]
        tested = [i for i in order if i not in taught]
        model = train_frames(
            [frames[i] for i in taught], [labels[i] for i in taught], preset=SETS[name]
        )
        for change, make in (HARMLESS | HARMFUL).items():
            for i in tested if change in HARMLESS else tested[:CHANGED_FRAMES]:
                if (frame := make(frames[i])) is None:
                    continue
                verdict = model.grade(frame)
                wrong[change].append(verdict.label != labels[i] and not verdict.unfamiliar)
                if change in HARMFUL:
                    flagged[change].append(verdict.unfamiliar)
                elif labels[i] not in REJECTS:
                    lost[change].append(verdict.unfamiliar and verdict.label not in REJECTS)

    def cell(change: str, flags: list[bool], digits: int) -> str:
        if not flags:
            return ""
        return f"{100 * np.mean(flags):.{digits}f} ({100 * np.mean(wrong[change]):.0f})"

    cells = [cell(change, flags, 1) for change, flags in lost.items()]
    cells += [cell(change, flags, 0) for change, flags in flagged.items()]
    return f"| {' | '.join([name, *cells])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--labels", type=int, default=15)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--frames", type=int, default=200)
    options = parser.parse_args()
    print("Percent of good product lost to the flag, then percent of changed frames flagged.")
    print("In brackets: percent of all frames given a wrong class and not flagged.\n")
    print(f"| Set | {' | '.join(HARMLESS | HARMFUL)} |")
    print("|---" * (1 + len(HARMLESS | HARMFUL)) + "|")
    for name in options.sets:
        print(measure(name, options.labels, options.draws, options.frames), flush=True)


if __name__ == "__main__":
    main()
