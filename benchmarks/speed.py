"""Frame to verdict against networks, and the paper's vector against OpenCV and SciPy.

With `spots` as the argument, only the training and timing of a model with spots.
"""

import sys
import time

import cv2
import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from beltgrade.features.extractor import Extractor
from beltgrade.features.presets import PAPER_SCALES_PX, preset
from beltgrade.features.weibull import reference
from beltgrade.features.weibull.templates import BASES, derivative_kernels
from beltgrade.images import read_image
from beltgrade.model.file import model_bytes
from beltgrade.training import train_frames
from benchmarks.data import labelled_set
from benchmarks.limit import limit_ms, peak_contenders, spot_work, work_of
from benchmarks.patchcore import patchcore
from benchmarks.peer import peer_input, peer_session
from benchmarks.timing import race

SAMPLED_FITS = 6


def basis_images(frame):
    """A function that has OpenCV make the 70 basis images, into one reused buffer."""
    kernels = [derivative_kernels(scale).astype(np.float32) for scale in PAPER_SCALES_PX]
    out = np.empty(frame.shape, np.float32)

    def run():
        image = frame.astype(np.float32)
        for taps in kernels:
            for x_order, y_order in BASES:
                cv2.sepFilter2D(image, cv2.CV_32F, taps[x_order], taps[y_order], out)

    return run


def scipy_paper_ms(frame):
    """Extrapolate from a few responses, each fitted whole and in four sub-images."""
    blocks = preset("paper").blocks
    start_s = time.perf_counter()
    for block in blocks[:: len(blocks) // SAMPLED_FITS]:
        response = reference.response(frame, block.template, block.scale_px, 1.0)
        halves = np.array_split(response, 2)
        for image in (response, *(q for half in halves for q in np.array_split(half, 2, axis=1))):
            stats.gennorm.fit(image.ravel())
    return 1000 * (time.perf_counter() - start_s) * len(blocks) * 60 / SAMPLED_FITS


def spots():
    """In processor time, with a model of two classes that has learned from 100 good frames."""
    belt = labelled_set("jasmine")
    labelled = list(zip(belt.paths, belt.labels, strict=True))
    good = [read_image(path) for path, label in labelled if label == "good"][:101]
    bad = [read_image(path) for path, label in labelled if label != "good"][:15]
    frame, start_s = good.pop(), time.process_time()
    model = train_frames(good + bad, ["good"] * len(good) + ["reject"] * len(bad))
    took_s, size_kb = time.process_time() - start_s, len(model_bytes(model)) / 1000
    print(
        f"Training on {len(good)} good frames and {len(bad)} bad: {took_s:.1f} s, {size_kb:.0f} kB"
    )
    stony = frame.copy()
    stony[40:80, 1000:1040] = 110
    tinted = [
        (one[..., None] * np.float32([1, 0.9, 0.7])).astype(np.uint8) for one in (frame, *good[:6])
    ]
    in_colour = train_frames(tinted[1:], ["good"] * 6)
    session, tensor = peer_session(), peer_input(frame)
    ours = {
        "grade and spots": lambda: model.grade(frame),
        "grade and spots, a stone": lambda: model.grade(stony),
        "grade and spots, in colour": lambda: in_colour.grade(tinted[0]),
    }
    peers = {"MobileNetV3-small": lambda: session.run(None, {"image": tensor})}
    with threadpool_limits(1):
        runs = (
            race(peers | ours, 50, 10, time.thread_time),
            race({"PatchCore, ResNet-18": patchcore(tensor)} | ours, 10, 10, time.thread_time),
        )
        peak_ms = race(peak_contenders(), 100, clock=time.thread_time)
    works = work_of(ours["grade and spots"]), spot_work(model.spots.detector, frame.shape)
    grade_ms, spots_ms = (limit_ms(work, peak_ms) for work in works)
    distance = runs[0]["grade and spots"] / (grade_ms + spots_ms)
    print(
        f"Arithmetic alone: grade {grade_ms:.2f} ms, spots {spots_ms:.2f} ms; {distance:.1f}x that"
    )
    for ms in runs:
        peer, peer_ms = next(iter(ms.items()))
        for name in ours:
            print(f"{peer} {peer_ms:.2f} ms / {name} {ms[name]:.2f} ms: {peer_ms / ms[name]:.2f}")


def main():
    cv2.setNumThreads(1)
    belt = labelled_set("jasmine")
    model = train_frames(belt.paths[::4], belt.labels[::4], spots=False)
    frame = read_image(belt.paths[1])
    photo = np.tile(read_image(labelled_set("rice-bulk").paths[0]), 5)[:128, :2048].copy()
    session, tensor, paper = peer_session(), peer_input(frame), Extractor(preset("paper"))
    split = model.with_settings(threads=2)
    verdicts = {
        "MobileNetV3-small": lambda: session.run(None, {"image": tensor}),
        "frame to verdict": lambda: model.grade(frame),
    }
    vectors = {
        "OpenCV, 70 basis images": basis_images(frame),
        "paper vector": lambda: paper.vector(frame),
        "paper vector, a photo": lambda: paper.vector(photo),
    }
    with threadpool_limits(1):
        threaded = {"frame to verdict, two threads": lambda: split.grade(frame)}
        ms = race(verdicts | threaded, rounds=50, burst=10)
        ms |= {f"{name}, single calls": t for name, t in race(verdicts, rounds=200).items()}
        ms |= race(vectors)
        peak_ms = race(peak_contenders(), rounds=100)
        for name in ("frame to verdict", "paper vector"):
            ms[f"{name}, arithmetic alone"] = limit_ms(work_of((verdicts | vectors)[name]), peak_ms)
        ms["SciPy filters and gennorm.fit"] = scipy_paper_ms(frame)
    for name, time_ms in ms.items():
        print(f"{name:36}{time_ms:12,.2f} ms")
    for slower, faster in (
        ("MobileNetV3-small", "frame to verdict"),
        ("MobileNetV3-small, single calls", "frame to verdict, single calls"),
        ("frame to verdict", "frame to verdict, arithmetic alone"),
        ("paper vector", "OpenCV, 70 basis images"),
        ("paper vector", "paper vector, arithmetic alone"),
        ("SciPy filters and gennorm.fit", "paper vector"),
    ):
        print(f"{slower} / {faster}: {ms[slower] / ms[faster]:,.2f}")


if __name__ == "__main__":
    spots()
    if sys.argv[1:] != ["spots"]:
        main()
