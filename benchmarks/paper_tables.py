"""Tables 2 to 5 of Liu et al. (Sensors 2016, 16, 998) on the shared data, and other methods beside.

    python -m benchmarks.paper_tables [--frames N] [--repeats N] [--sets NAME...]

Prints Markdown. The default size takes about five minutes of CPU, and three more on the first run:
features are cached until the code that computes them changes.
"""

import argparse
import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from joblib import Memory, parallel_config

import beltgrade
from beltgrade.evaluation import protocol, summary
from beltgrade.evaluation.extraction import Features, extract_features, plain_features
from beltgrade.evaluation.protocol import COSC, LABELS_ONLY, PAPER_RATE, PRINTED, Protocol, cross
from beltgrade.evaluation.results import Evaluation
from beltgrade.evaluation.runner import run_protocol
from beltgrade.evaluation.textures import TEXTURES
from beltgrade.io.dataset import Dataset
from benchmarks.data import BELTS, labelled_set
from benchmarks.peer import peer_embedding, peer_session

PEER = "mobilenetv3-small"
SETS = (*BELTS, "rice-bulk")
RATES = (0.1, PAPER_RATE)
OTHERS = (
    *cross(["bulk"], [COSC, LABELS_ONLY, PRINTED, "self-training", "label-spreading"], RATES),
    *cross([PEER], ["ridge"], RATES),
)
TABLES = {
    "Table 2: single templates": protocol.SINGLE_TEMPLATES,
    "Table 3: combined templates": protocol.COMBINED_TEMPLATES,
    "Table 4: label rate and M'": sorted(protocol.LABEL_RATES, key=lambda t: t.label_rate),
    "Table 5: other features and classifiers": (
        *protocol.COMPARISONS,
        protocol.COMBINED_TEMPLATES[-1],
    ),
    "Table 6: the default features under other learners, and the peer network": sorted(
        OTHERS, key=lambda t: t.label_rate
    ),
}


def thinned(dataset: Dataset, frames: int) -> Dataset:
    """At most this many images: the first of each class."""
    kept = []
    for name in dataset.classes:
        members = [i for i, label in enumerate(dataset.labels) if label == name]
        kept += members[: frames // len(dataset.classes)]
    columns = dataset.paths, dataset.labels, dataset.groups
    return Dataset(dataset.folder, *([column[i] for i in kept] for column in columns))


def cached_features(dataset: Dataset, names: Sequence[str]) -> dict[str, Features]:
    """Each family has its own cache, so that work on one does not recompute the others."""
    textures = [name for name in names if name.split("+")[0] in TEXTURES]
    own = [name for name in names if name not in (*textures, PEER)]
    return (
        cache_for("evaluation/textures.py")(extract_features)(dataset, textures)
        | cache_for("features/**/*.py")(extract_features)(dataset, own)
        | {PEER: cache_for("evaluation/extraction.py")(peer_features)(dataset)}
    )


def cache_for(sources: str) -> Callable:
    """A caching decorator that starts afresh when these files of the package change."""
    paths = sorted(Path(beltgrade.__file__).parent.glob(sources))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
    folder = Path(tempfile.gettempdir()) / f"beltgrade-features-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return Memory(folder / digest, verbose=0).cache


def peer_features(dataset: Dataset) -> Features:
    return plain_features(dataset, partial(peer_embedding, peer_session()), PEER)


def print_tables(evaluation: Evaluation) -> None:
    print(summary.describe_protocol(evaluation))
    print(", ".join(f"{v.name} {v.images}" for v in evaluation.varieties), "images.")
    # Real photographs of three classes would only blur an average over two-class belts.
    belts = [variety for variety in evaluation.varieties if variety.name in BELTS]
    averaged = evaluation.of(*belts) if belts else evaluation
    print(f"Averages are over {', '.join(variety.name for variety in averaged.varieties)}.")
    for title, trials in TABLES.items():
        grids = [
            summary.overview(averaged, trials),
            summary.by_variety(evaluation, trials),
            summary.gains_by_variety(evaluation, trials),
        ]
        print(f"\n## {title}", *(grid.markdown() for grid in grids if grid.rows), sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=200, help="for each set; a belt has 800")
    parser.add_argument("--repeats", type=int, default=3, help="at least 2")
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    datasets = [thinned(labelled_set(name), args.frames) for name in args.sets]
    plan = Protocol((*protocol.PAPER_TRIALS, *OTHERS), args.repeats, test_on_pool=True)
    with parallel_config(n_jobs=args.jobs):
        print_tables(run_protocol(datasets, plan, cached_features))


if __name__ == "__main__":
    main()
