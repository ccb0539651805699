"""The tuned Weibull fit against the Nelder-Mead reference, on real photos and composed frames."""

import numpy as np

from beltgrade.features.block import WHOLE, Tiling
from beltgrade.features.presets import preset
from beltgrade.features.pyramid import Pyramid
from beltgrade.features.weibull import DirectionalWeibull, reference
from beltgrade.features.weibull.bank import cut
from beltgrade.images import read_image
from benchmarks.data import labelled_set

BLOCKS = preset("paper").blocks


def misses(grey, rng, fits):
    """(beta error, lambda error, likelihood lost) at random blocks, directions and sub-images."""
    values = DirectionalWeibull.plan(BLOCKS)(Pyramid(grey), WHOLE)
    whole = np.array([0, grey.shape[0], 0, grey.shape[1]])
    boxes = [whole, *cut(whole, Tiling(2, 2))]
    for index in rng.permutation(len(BLOCKS))[:fits]:
        block, image, direction = BLOCKS[index], rng.integers(5), rng.integers(60)
        tuned = reference.Parameters(*map(float, values[index].reshape(5, 60, 3)[image, direction]))
        top, bottom, left, right = boxes[image]
        x = reference.response(grey, block.template, block.scale_px, block.angles_rad[direction])
        x = x[top:bottom, left:right].astype(np.float32).ravel()
        exact = reference.fit(x, tuned.mu)
        best = max(reference.log_likelihood(x, p) for p in (exact, reference.fit(x)))
        lost = best - reference.log_likelihood(x, tuned)
        yield abs(tuned.beta / exact.beta - 1), abs(tuned.lam / exact.lam - 1), lost


def main():
    print("| Images | beta: median, p95 | lambda: median, p95 | Likelihood lost, p90 |")
    print("|---|---|---|---|")
    for name in ("jasmine", "karacadag", "rice-bulk", "fasteners", "coffee"):
        rng, paths = np.random.default_rng(0), labelled_set(name).paths
        greys = [Pyramid(read_image(paths[i])).grey() for i in rng.choice(len(paths), 6)]
        beta, lam, lost = np.array([row for grey in greys for row in misses(grey, rng, 30)]).T
        cells = [f"{np.median(e):.2%}, {np.quantile(e, 0.95):.2%}" for e in (beta, lam)]
        print(f"| {name} | {' | '.join(cells)} | {np.quantile(lost, 0.9):.4f} |", flush=True)


if __name__ == "__main__":
    main()
