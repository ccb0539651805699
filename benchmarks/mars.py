"""MARS against py-earth2 on Friedman's first problem: 2,000 x 20, degree 2, one thread each."""

from functools import partial

import numpy as np
from pyearth import Earth
from sklearn.datasets import make_friedman1
from threadpoolctl import threadpool_limits

from beltgrade.learners.mars_fit import fit_mars
from benchmarks.timing import race

SEEDS = range(5)


def ours(points, values):
    return fit_mars(points, values[:, None], max_terms=21, degree=2)[0]


def theirs(points, values):
    return Earth(max_terms=21, max_degree=2).fit(points, values)


def main() -> None:
    fits = {"beltgrade": ours, "py-earth2": theirs}
    problems = [make_friedman1(2000, 20, noise=1.0, random_state=seed) for seed in SEEDS]
    unseen, truth = make_friedman1(10_000, 20, noise=1.0, random_state=len(SEEDS))
    times_ms = race({name: partial(fit, *problems[0]) for name, fit in fits.items()}, rounds=3)
    for name, fit in fits.items():
        errors = [np.square(fit(*each).predict(unseen).ravel() - truth).mean() for each in problems]
        print(f"{name:<10} {times_ms[name]:7.1f} ms   test MSE {np.mean(errors):.3f} (noise: 1)")
    print(f"{times_ms['py-earth2'] / times_ms['beltgrade']:.1f}x faster")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
