"""Frame to verdict against MobileNetV3-small, for each kind of model and size of frame."""

import logging
from time import thread_time

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from beltgrade.images import read_image
from beltgrade.training import train_frames
from benchmarks.data import labelled_set
from benchmarks.peer import peer_input, peer_session
from benchmarks.timing import race

SIZES = ((64, 64), (320, 240), (640, 480), (1280, 800), (4000, 3000))
MODELS = {
    "`bulk`, grey": ("jasmine", "bulk"),
    "`bulk`, colour": ("coffee", "bulk"),
    "`parts`, a grey fastener": ("fasteners", "parts"),
    "`parts`, a colour bean that fills the frame": ("coffee", "parts"),
}


def cell(model, session, photo, size):
    frame = np.array(Image.fromarray(photo).resize(size))
    tensor, large = peer_input(frame), frame.size > 5_000_000
    contenders = {
        "ours": lambda: model.grade(frame),
        "peer": lambda: session.run(None, {"image": tensor}),
    }
    ms = race(contenders, rounds=5 if large else 15, burst=1 if large else 10, clock=thread_time)
    return f"{ms['ours']:.3g} ms, {ms['peer'] / ms['ours']:.1f}x"


def main():
    logging.disable(logging.WARNING)
    session = peer_session()
    print("| Model |", " | ".join(f"{width}x{height}" for width, height in SIZES), "|")
    for name, (source, preset) in MODELS.items():
        data = labelled_set(source)
        every = len(data.paths) // 60
        paths, labels, cells = data.paths[::every], data.labels[::every], []
        for size in SIZES:
            # A parts model chooses its resolution in training, so each size has its own.
            if preset == "parts":
                rows = np.linspace(0, len(paths) - 1, 18).astype(int)
                photos = [np.array(Image.open(paths[row]).resize(size)) for row in rows]
                model = train_frames(photos, [labels[row] for row in rows], preset=preset)
            elif not cells:
                model = train_frames(paths, labels, preset=preset, spots=False)
            with threadpool_limits(1):
                cells.append(cell(model, session, read_image(data.paths[1]), size))
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
