"""Macro F1 of selection on the shared sets: `python -m benchmarks.selection [SET...]`.

Every method learns from the same images and is tested on other groups. All but the network end in
the spline ensemble.
"""

import dataclasses
import sys

import numpy as np
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from beltgrade.evaluation.baselines import ridge
from beltgrade.evaluation.splits import class_numbers, draw_split
from beltgrade.features.extractor import describe_files, map_images
from beltgrade.images import read_image
from beltgrade.learners.bases import Samples
from beltgrade.learners.validation import splits
from beltgrade.selection.candidates import candidates
from beltgrade.selection.scorers import macro_f1
from beltgrade.selection.search import NO_BUDGET
from beltgrade.selection.selector import PRESET, SELECTED, Recipe, SearchSettings, choose
from beltgrade.selection.trial import Described, run_trial, winner_of
from beltgrade.training import spec_for
from benchmarks.data import labelled_set
from benchmarks.peer import peer_embedding, peer_session

# Each set's preset, and how many of its images are used.
SETS = {
    "jasmine": ("bulk", 240),
    "rice-bulk": ("bulk", 180),
    "fasteners": ("parts", 240),
    "coffee": ("parts", 360),
}
REPEATS = 2
FEW = 30
METHODS = ("best single", "forward", "backward", "preset", "select", "MobileNetV3")


def recipes(described, rows, preset):
    """What each method would fit, given the labels of these rows."""
    labelled = described._replace(
        descriptions=[described.descriptions[row] for row in rows],
        truth=described.truth[rows],
        groups=[described.groups[row] for row in rows],
    )

    def choose_on(some, backward=False):
        spans, groups = labelled.spec.spans, [labelled.groups[row] for row in some]
        blocks = [Samples.of([labelled.descriptions[row][:, s] for row in some]) for s in spans]
        settings = SearchSettings(backward=backward)
        return choose(blocks, labelled.truth[some], groups, preset, NO_BUDGET, settings)

    forward, backward = (choose_on(np.arange(len(rows)), flag) for flag in (False, True))
    folds = splits(labelled.truth, labelled.groups)
    winner = winner_of(run_trial(labelled, folds, [choose_on(rest) for rest, _ in folds]))
    return [
        Recipe(frozenset({forward.search.levels[0].taken})),
        forward.recipes[SELECTED],
        backward.recipes[SELECTED],
        forward.recipes[PRESET],
        forward.recipes[winner],
    ]


def measure(name):
    preset, count = SETS[name]
    whole = labelled_set(name)
    some = np.random.default_rng(0).permutation(len(whole.paths))[:count]
    columns = {key: [getattr(whole, key)[i] for i in some] for key in ("paths", "labels", "groups")}
    dataset = dataclasses.replace(whole, **columns)
    offered = candidates(preset, colour=read_image(dataset.paths[0]).ndim == 3)
    spec, truth = spec_for(offered.spec, dataset.paths), class_numbers(dataset)
    numbers = list(range(len(spec.blocks)))
    described = Described(spec, numbers, describe_files(spec, dataset.paths), truth, dataset.groups)
    session = peer_session()
    embed = map_images(lambda frame: peer_embedding(session, frame), dataset.paths, "Embedding")
    embeddings = np.array(list(embed))

    for few in (True, False):
        scores, sizes = [], []
        for repeat in range(REPEATS):
            seen, _, unseen = draw_split(dataset, 0.45, [repeat], test_on_pool=True)
            if few:
                each = FEW // len(dataset.classes)
                seen = np.concatenate([seen[truth[seen] == k][:each] for k in np.unique(truth)])
            chosen = recipes(described, seen, offered.preset)
            verdicts = {r: described.test(r, seen, unseen).argmax(axis=1) for r in set(chosen)}
            scaled = StandardScaler().fit(embeddings[seen]).transform(embeddings)
            peer = ridge(scaled[seen], truth[seen], scaled[unseen], repeat)
            scores.append([macro_f1(truth[unseen], v) for v in (*map(verdicts.get, chosen), peer)])
            sizes.append([len(recipe.subset) for recipe in chosen])
        cells = [f"{f1:.3f}" for f1 in np.mean(scores, axis=0)]
        for method in (1, 2):
            cells[method] += f" ({np.mean(sizes, axis=0)[method]:.0f})"
        print(f"| {name} | {FEW if few else '45%'} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print(f"| set | labels | {' | '.join(METHODS)} |", flush=True)
    with threadpool_limits(1):
        for set_name in sys.argv[1:] or SETS:
            measure(set_name)
