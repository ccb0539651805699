"""Balanced error over ten splits: plain training, with a backbone, and what they must beat.

    python -m benchmarks.accuracy [--release CHECKOUT] [SET...]

CHECKOUT is a copy of an earlier release, as from `git worktree add ../old cc3dcf1`. Its preset is
trained on the same splits, by `accuracy_of_release.py`. Each set is described once, so a finder
of objects has seen some test images. Differences come with the standard error of their mean.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from beltgrade.evaluation.baselines import ridge
from beltgrade.features.extractor import describe_files, map_images
from beltgrade.images import read_image
from beltgrade.io.networks import read_backbone
from beltgrade.learners.widening import MOST_WIDENED_PX, widen, with_patterns
from beltgrade.training import fit_model, spec_for
from benchmarks.data import locate
from benchmarks.peer import peer_embedding, peer_session
from benchmarks.timing import NETWORK

# Each set's preset and number of labels. All of the tiles' flaws are one class.
SETS = {
    "coffee": ("parts", 30),
    "fasteners": ("parts", 15),
    "rice-bulk": ("bulk", 15),
    "tiles": ("bulk", 100),
    "jasmine": ("bulk", 30),
}
SPLITS = 10
MOST_OF_A_CLASS = 200
TRAINING_GROUPS = 0.7


def split_rows(labels, groups, count, rng):
    """Rows to train on, `count` in all and even over the classes, and the rows of other groups."""
    classes, seen, unseen = np.unique(labels), [], []
    for label in classes:
        rows = np.flatnonzero(labels == label)
        own = rng.permutation(np.unique(groups[rows]))
        may_train = np.isin(groups[rows], own[: round(TRAINING_GROUPS * len(own))])
        seen += rng.permutation(rows[may_train])[: count // len(classes)].tolist()
        unseen += rows[~may_train].tolist()
    return [seen, unseen]


def draw(name):
    """The set's images, and for each split the rows to train on and the rows to test."""
    folder = locate(name)
    index = list(csv.DictReader((folder / "index.csv").read_text("utf-8").splitlines()))
    by_class = {}
    for number in np.random.default_rng(0).permutation(len(index)):
        row = index[number]
        label = "flawed" if name == "tiles" and row["label"] != "good" else row["label"]
        by_class.setdefault(label, []).append((folder / row["file"], label, row["group"]))
    samples = [one for label in sorted(by_class) for one in by_class[label][:MOST_OF_A_CLASS]]
    paths, labels, groups = map(list, zip(*samples, strict=True))
    splits = [
        split_rows(np.array(labels), np.array(groups), SETS[name][1], rng)
        for rng in (np.random.default_rng([7, number]) for number in range(SPLITS))
    ]
    return paths, labels, groups, splits


def answers(name, release):
    """For each method, its labels for each split's test images."""
    paths, labels, groups, splits = draw(name)
    spec = spec_for(SETS[name][0], paths, labels)
    with_network = spec.with_backbone(read_backbone(NETWORK))
    whole = with_network if spec.part else with_patterns(with_network)
    described = describe_files(whole, paths)
    areas_px = [np.prod(read_image(path).shape[:2]) for path in paths]

    def rows_of(own, rows):
        _, columns = whole.keep([whole.blocks.index(block) for block in own.blocks])
        return [described[row][:, columns] for row in rows]

    def train(own, seen, unseen, may_widen):
        names, lots = ([each[row] for row in seen] for each in (labels, groups))
        rows = rows_of(own, seen)
        if may_widen and not own.part and np.median(np.take(areas_px, seen)) <= MOST_WIDENED_PX:
            own, rows = widen(own, rows, names, lots, lambda wider: rows_of(wider, seen))
        model = fit_model(own, rows, names, groups=lots)
        vectors = np.array([rows[0] for rows in rows_of(own, unseen)])
        return [verdict.label for verdict in model.grade_vectors(vectors)]

    session = peer_session()
    embeddings = np.array(list(map_images(lambda f: peer_embedding(session, f), paths, "")))

    def network(seen, unseen):
        scaled = StandardScaler().fit(embeddings[seen]).transform(embeddings)
        return ridge(scaled[seen], np.take(labels, seen), scaled[unseen], 0)

    found = {
        "train": [train(spec, *split, True) for split in splits],
        "network": [network(*split) for split in splits],
        "backbone": [train(with_network, *split, True) for split in splits],
    }
    if release:
        job = [SETS[name][0], list(map(str, paths)), labels, groups, splits]
        command = [sys.executable, "-P", Path(__file__).with_name("accuracy_of_release.py")]
        environment = os.environ | {"PYTHONPATH": str(release / "models")}
        output = subprocess.check_output(command, input=json.dumps(job), env=environment, text=True)
        found["release"] = json.loads(output)
    return found, [np.take(labels, unseen) for _, unseen in splits]


def measure(name, release):
    found, truths = answers(name, release)
    errors = {
        method: 100 - 100 * np.array(list(map(balanced_accuracy_score, truths, each)))
        for method, each in found.items()
    }
    cells = [f"{method} {each.mean():.1f}" for method, each in errors.items()]
    for new, old in (("train", "release"), ("backbone", "train"), ("backbone", "network")):
        if old in errors:
            change = errors[new] - errors[old]
            doubt = change.std(ddof=1) / np.sqrt(SPLITS)
            cells.append(f"{new} less {old} {change.mean():+.1f} ± {doubt:.1f}")
    print(f"{name}, {SETS[name][1]} labels: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--release", type=Path)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for set_name in arguments.sets:
            measure(set_name, arguments.release)
