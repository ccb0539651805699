"""Finding, measuring and grading objects: speed against two peers, and accuracy of length.

With `grains` or `part` as the argument, only the frames of many grains, or those of one part.
"""

import logging
import runpy
import sys
from time import thread_time

import cv2
import numpy as np
from scipy.spatial.distance import pdist
from skimage.measure import find_contours
from threadpoolctl import threadpool_limits

from beltgrade.images import read_image
from beltgrade.training import train_frames
from benchmarks.data import labelled_set
from benchmarks.peer import peer_input, peer_session
from benchmarks.timing import SHARED, race

CROP_PX = 64  # the peer's crops are as small as the network can usefully take
PARTS = {
    "grey fastener": ("fasteners", None),
    "colour fastener": ("fasteners", (1, 0.9, 0.7)),
    "colour coffee bean": ("coffee", None),
}
PART_SIZES_PX = ((320, 240), (640, 480), (1280, 960))
PART_PHOTOS = 12  # of each class, for training; as many others are timed


def opencv_and_network(session, frame):
    """Otsu's threshold, a watershed on the distance map, and the network on each crop."""
    _, mask = cv2.threshold(frame, 0, 255, cv2.THRESH_OTSU)
    depths = cv2.distanceTransform(mask, cv2.DIST_L2, 3)
    _, markers = cv2.connectedComponents((depths > 0.5 * depths.max()).astype(np.uint8))
    markers[mask == 0] = markers.max() + 1
    basins = cv2.watershed(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR), markers)
    _, _, stats, _ = cv2.connectedComponentsWithStats(mask * (basins > 0), connectivity=4)
    for left, top, width, height, area in stats[1:]:
        if area >= 25:
            crop = cv2.resize(frame[top : top + height, left : left + width], (CROP_PX, CROP_PX))
            session.run(None, {"image": peer_input(crop)})


def length_errors(model, scenes, sprites, rng):
    """Against the longest chord of each grain's own outline, before it was laid on the belt."""
    errors = []
    for sprite in sprites:
        outline = np.concatenate(find_contours(np.asarray(sprite.alpha), 127.5))
        frame, _ = scenes["one_layer"]({"": [sprite]}, [""] * 10, rng)
        lengths = [r.measurements["length_px"] for r in model.grade(np.array(frame)).regions]
        errors += list(np.array(lengths) / pdist(outline).max() - 1)
    return np.abs(errors)


def part_photos(name, size_px, tint):
    """Photos for training, their labels, and others to time. The part grows with the frame."""
    data, rng = labelled_set(name), np.random.default_rng(0)
    labels = np.array(data.labels)
    each = [rng.permutation(np.flatnonzero(labels == label)) for label in sorted(set(labels))]
    taught = np.concatenate([rows[:PART_PHOTOS] for rows in each])
    timed = np.concatenate([rows[-PART_PHOTOS // len(each) :] for rows in each])

    def photo(row):
        pixels = read_image(data.paths[row])
        down, across = (240 - pixels.shape[0]) // 2, (320 - pixels.shape[1]) // 2
        pixels = cv2.copyMakeBorder(pixels, down, down, across, across, cv2.BORDER_REPLICATE)
        if tint:
            pixels = (pixels[..., None] * np.array(tint)).astype(np.uint8)
        return cv2.resize(pixels, size_px, interpolation=cv2.INTER_CUBIC)

    return [*map(photo, taught)], labels[taught].tolist(), [*map(photo, timed)]


def part_times_ms(model, frames):
    """The mean over the frames, and the network's time for one of them."""
    session, tensor = peer_session(), peer_input(frames[0])
    contenders = {
        "ours": lambda: [model.grade(frame) for frame in frames],
        "network": lambda: [session.run(None, {"image": tensor}) for _ in range(4)],
    }
    with threadpool_limits(1):
        ms = race(contenders, rounds=9, clock=thread_time)
    return ms["ours"] / len(frames), ms["network"] / 4


def one_part():
    for title, (name, tint) in PARTS.items():
        for size_px in PART_SIZES_PX:
            photos, labels, frames = part_photos(name, size_px, tint)
            own_ms, peer_ms = part_times_ms(train_frames(photos, labels, preset="parts"), frames)
            print(
                f"One {title} in {size_px[0]}x{size_px[1]}: {own_ms:.2f} ms, "
                f"{peer_ms / own_ms:.1f}x as fast as the network"
            )


def grains():
    sys.path.append(str(SHARED / "tools"))
    scenes = runpy.run_path(str(SHARED / "tools" / "compose_scenes.py"))
    rng, session = np.random.default_rng(0), peer_session()
    kinds = scenes["sprites"]("jasmine", 0, rng)

    def belt(labels):
        return np.array(scenes["one_layer"](kinds, labels, rng)[0])

    model = train_frames([belt([name] * 50) for name in kinds], list(kinds), preset="parts")
    frames = {n: belt(rng.choice(list(kinds), n, p=(0.8, 0.2)).tolist()) for n in (5, 15, 50, 150)}
    # A frame that has room for 500 grains, with 50 and with 500.
    for each in (5, 50):
        frames[10 * each, "tall"] = np.vstack([belt(["whole"] * each) for _ in range(10)])
    frames["crowded"] = np.vstack([frames[150]] * 10)
    assert model.grade(frames["crowded"]).reason == "crowded"
    tensor = peer_input(frames[50])
    contenders = {n: lambda frame=frame: model.grade(frame) for n, frame in frames.items()}
    contenders["network"] = lambda: session.run(None, {"image": tensor})
    contenders["opencv"] = lambda: opencv_and_network(session, frames[50])
    with threadpool_limits(1):
        ms = race(contenders, rounds=15, burst=3, clock=thread_time)
    print(f"50 grains in 2048x128: {ms[50]:.2f} ms")
    print(f"  {ms['network'] / ms[50]:.1f}x as fast as the network on the frame")
    print(f"  {ms['opencv'] / ms[50]:.1f}x as fast as OpenCV and the network on each crop")
    for few, many in ((5, 50), (15, 150), ((50, "tall"), (500, "tall")), (50, (500, "tall"))):
        found = [
            f"{len(model.grade(frames[n]).regions)} in {len(frames[n])} rows" for n in (many, few)
        ]
        print(f"{found[0]} take {ms[many] / ms[few]:.1f}x the time of {found[1]}")
    share = ms["crowded"] / ms[500, "tall"]
    print(f"1,500 in 1280 rows are refused as crowded in {share:.1f}x the time of grading 500")
    errors = length_errors(model, scenes, kinds["whole"][::40] + kinds["broken"][::40], rng)
    print(
        f"Length: {np.median(errors):.1%} off at the median, {np.quantile(errors, 0.95):.1%} at 95%"
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    cv2.setNumThreads(1)
    if sys.argv[1:] != ["part"]:
        grains()
    if sys.argv[1:] != ["grains"]:
        one_part()
