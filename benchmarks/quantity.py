"""How closely a quantity is estimated on unseen bags, and how long that takes.

    python -m benchmarks.quantity TRAINING TEST COLUMN [NETWORK.onnx]

Both folders have an index.csv with `file`, `group` and the column.
"""

import sys
import time
from pathlib import Path

import numpy as np

from beltgrade.images import read_image
from beltgrade.io.dataset import read_dataset
from beltgrade.quantity.fitting import Bags
from beltgrade.quantity.training import train_quantity
from beltgrade.selection.costs import grading_times_ms


def main(training: str, test: str, column: str, network: str | None = None) -> None:
    own, unseen = (read_dataset(Path(folder), good_alone=True) for folder in (training, test))
    started_s = time.process_time()
    model = train_quantity(
        own.paths, own.numbers(column), column, groups=own.groups, backbone=network, spots=False
    )
    training_s = time.process_time() - started_s
    assert model.quantity
    frames, bags = map(read_image, unseen.paths), Bags.of(unseen.numbers(column), unseen.groups)
    seen = [model.grade(frame).measurements for frame in frames]
    estimates, low, high = (np.array([one[name] for one in seen]) for name in model.quantity.names)
    truth, means = bags.values[bags.of_frame], bags.means(estimates)
    margins = list(map(model.quantity.precision.margin, means, np.bincount(bags.of_frame)))
    frame_ms = np.median(grading_times_ms(model, read_image(unseen.paths[0]), seconds=0.5))
    print(
        f"bags missed by {np.abs(means - bags.values).mean():.2f}; intervals held for "
        f"{np.mean((low <= truth) & (truth <= high)):.1%} of frames and "
        f"{np.mean(np.abs(means - bags.values) <= margins):.1%} of bags; without spots, "
        f"{training_s:.1f} s of one core to train, and {frame_ms:.2f} ms a frame"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
