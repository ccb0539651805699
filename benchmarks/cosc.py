"""What COSC-Boosting costs as the pool grows, and whether suggested labels beat random ones."""

import resource
import sys
import time

import numpy as np

from beltgrade.features.extractor import describe_files
from beltgrade.features.presets import preset
from beltgrade.learners.label_queue import choose_to_label
from beltgrade.model.file import model_bytes
from beltgrade.training import fit_model
from benchmarks.data import BELTS, labelled_set
from benchmarks.timing import race


def described(name, spec):
    dataset = labelled_set(name)
    return describe_files(spec, dataset.paths), np.array(dataset.labels), np.array(dataset.groups)


def scale():
    """Pools are made of composed frames' sub-images, recombined at random within each class."""
    spec, rng = preset(), np.random.default_rng(0)
    rows, labels, _ = described("jasmine", spec)
    rows = np.array(rows)
    for size in (20_000, 200_000):
        pool = np.empty((size, *rows.shape[1:]), np.float32)
        for made, label in zip(pool, rng.choice(labels, size), strict=True):
            sources = rng.choice(np.flatnonzero(labels == label), len(made))
            made[1:] = rows[sources[1:], np.arange(1, len(made))]
            made[0] = (
                made[1:].mean(axis=0) + rows[sources[0], 0] - rows[sources[0], 1:].mean(axis=0)
            )
        start_s = time.perf_counter()
        model = fit_model(spec, list(rows[::4]), labels[::4].tolist(), pool=list(pool))
        seconds = time.perf_counter() - start_s
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        verdict_ms = race({"": lambda m=model: m.grade_vectors(rows[:1, 0])}, 200)[""]
        print(
            f"200 labelled, {size:,} unlabelled: {seconds:.1f} s, peak {peak_mb:.0f} MB, "
            f"model {len(model_bytes(model)) / 1000:.0f} kB, {verdict_ms:.3f} ms a verdict"
        )


def learning_curve(spec, rows, labels, groups, suggested, seed):
    """Balanced test error at 20, 30 and 50 labels, from 5 a class and then 10 at a time."""
    rng = np.random.default_rng(seed)
    tested = np.isin(groups, [g for g in np.unique(groups) if rng.random() < 0.35])
    pool, vectors = rng.permutation(np.flatnonzero(~tested)), np.array([r[0] for r in rows])
    known = [row for name in np.unique(labels) for row in pool[labels[pool] == name][:5]]
    errors = {}
    while len(known) <= 50:
        model = fit_model(spec, [rows[i] for i in known], labels[known].tolist())
        wrong = [v.label for v in model.grade_vectors(vectors[tested])] != labels[tested]
        errors[len(known)] = np.mean([wrong[labels[tested] == k].mean() for k in model.classes])
        free = pool[~np.isin(pool, known)]
        known += list(free[choose_to_label(model, vectors[free], 10) if suggested else range(10)])
    return [errors[count] for count in (20, 30, 50)]


def suggestions():
    print("| Set | Labels | Random | Suggested | Difference, with its standard error |")
    print("|---|---|---|---|---|")
    for title, names, spec, seeds in [
        ("composed belts", BELTS, preset(), 6),
        ("coffee", ["coffee"], preset("parts", colour=True), 30),
    ]:
        sets = [described(name, spec) for name in names]
        curves = 100 * np.array(
            [
                [learning_curve(spec, *data, suggested, seed) for suggested in (False, True)]
                for data in sets
                for seed in range(seeds)
            ]
        )
        for count, (random, chosen) in zip((20, 30, 50), curves.T, strict=True):
            gain = chosen - random
            print(
                f"| {title} | {count} | {random.mean():.1f}% | {chosen.mean():.1f}% | "
                f"{gain.mean():+.1f} ± {gain.std() / np.sqrt(len(gain)):.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    {"scale": scale, "suggestions": suggestions}[sys.argv[1]]()
