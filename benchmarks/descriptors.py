"""The descriptors against scikit-image, mahotas and OpenCV, on one thread; and the parts preset.

python -m benchmarks.descriptors
"""

from functools import partial

import cv2
import mahotas
import numpy as np
from skimage.feature import graycomatrix, hog, local_binary_pattern
from threadpoolctl import threadpool_limits

from beltgrade.features.descriptors import Glcm, Hog, Pattern, catalogue
from beltgrade.features.extractor import Extractor
from beltgrade.features.pyramid import Pyramid, to_grey
from beltgrade.features.spec import FeatureSpec
from beltgrade.images import read_image
from benchmarks.timing import SHARED, race

EIGHT_PATTERNS = ("lbp", "ltp", "mts", "stu+", "stux", "bgc1", "bgc2", "bgc3")


def photographs(name, count):
    return [read_image(path) for path in sorted((SHARED / "data" / name).glob("*/*"))[:count]]


def ours(frame, *blocks):
    return partial(Extractor(FeatureSpec(blocks=blocks)).vector, frame)


def contests(frame):
    """Yield (name, speed-up wanted, ours, peers). Peers get their grey levels reduced for free."""
    levels = frame // 16

    def skimage_lbp():
        return np.bincount(local_binary_pattern(frame, 8, 1).astype(np.uint8).ravel())

    lbp_peers = {"scikit-image": skimage_lbp, "mahotas": lambda: mahotas.features.lbp(frame, 1, 8)}
    yield "LBP", 10, ours(frame, Pattern(pattern="lbp")), lbp_peers

    def opencv_glcm():
        pairs = [
            (levels[:, :-1], levels[:, 1:]),
            (levels[:-1, :-1], levels[1:, 1:]),
            (levels[:-1], levels[1:]),
            (levels[:-1, 1:], levels[1:, :-1]),
        ]
        return [cv2.calcHist(pair, [0, 1], None, [16, 16], [0, 16, 0, 16]) for pair in pairs]

    glcm_peers = {
        "scikit-image": lambda: graycomatrix(levels, [1], np.arange(4) * np.pi / 4, 16, True),
        "mahotas": lambda: [mahotas.features.texture.cooccurence(levels, d) for d in range(4)],
        "OpenCV": opencv_glcm,
    }
    yield "GLCM", 2, ours(frame, Glcm()), glcm_peers

    # Neither mahotas nor OpenCV 5's main package has HOG.
    cell = (frame.shape[0] // 8, frame.shape[1] // 8)
    hog_peers = {"scikit-image": lambda: hog(frame, pixels_per_cell=cell, cells_per_block=(2, 2))}
    yield "HOG", 2, ours(frame, Hog(grid=8)), hog_peers

    patterns = ours(frame, *(Pattern(pattern=pattern) for pattern in EIGHT_PATTERNS))
    yield "8 patterns", 3, patterns, {"scikit-image's LBP": skimage_lbp}


def main():
    cv2.setNumThreads(1)
    rice = np.hstack([to_grey(image) for image in photographs("rice-bulk", 5)])
    frames = {"200x200": rice[:200, :200].copy(), "2048x128": rice[:128, :2048].copy()}
    missed = False
    for size, frame in frames.items():
        for name, wanted, own, peers in contests(frame):
            times_ms = race({"ours": own} | peers)
            own_ms = times_ms.pop("ours")
            peer = min(times_ms, key=times_ms.get)
            ratio = times_ms[peer] / own_ms
            missed |= ratio < wanted
            print(
                f"{size:9}{name:11}{own_ms:6.3f} ms   {peer:19}{times_ms[peer]:7.3f} ms"
                f"{ratio:7.1f}x (target {wanted}x)"
            )

    print("\nEach alone on 2048x128, in ms")
    frame = np.dstack([frames["2048x128"]] * 3)
    for block in catalogue(colour=True, parts=False, levels=[0], merged=False):
        own = ours(frame if block.needs_colour else to_grey(frame), block.learn([Pyramid(frame)]))
        print(f"{block.family:9}{race({'ours': own}, rounds=9)['ours']:7.2f}")

    return int(missed)


if __name__ == "__main__":
    with threadpool_limits(1):
        raise SystemExit(main())
