"""Selection over the 13 descriptors on 350 images, against a loop over cross_val_score.

Both sides get the same vectors, classifier, folds and search, on one thread. Name classifiers
(ridge, knn, svm) to run only those.
"""

import sys
import time

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.preprocessing import minmax_scale
from threadpoolctl import threadpool_limits

from beltgrade.features.descriptors import catalogue
from beltgrade.features.parts import PartFinder
from beltgrade.features.spec import FeatureSpec
from beltgrade.learners.classifiers import CLASSIFIERS, class_scores
from beltgrade.learners.projection import balanced_weights
from beltgrade.learners.validation import deal_folds, units
from beltgrade.selection.scorers import RIDGE, best_of, paper_held_out, ridge
from beltgrade.selection.search import search_backward, search_forward
from beltgrade.selection.selector import describe_blocks, even_out
from beltgrade.training import spec_for
from benchmarks.data import labelled_set

IMAGES = 350


def looped(name, blocks, truth, folds):
    """Held-out scores the plain way: concatenate the blocks, and let scikit-learn refit."""
    if name != "ridge":
        blocks = [minmax_scale(block.astype(float)) for block in blocks]

    def held_out(subset):
        vectors = np.hstack([blocks[block] for block in sorted(subset)])
        if name == "ridge":
            weights = dict(zip(truth, balanced_weights(truth), strict=True))
            classifier = RidgeClassifier(RIDGE * vectors.var(axis=0).sum(), class_weight=weights)
        else:
            classifier = CLASSIFIERS[name](vectors.shape[1])
        # Macro F1 has no meaning within a fold of one group, so the folds' scores are pooled.
        pooled = []

        def keep(fitted, unseen, _):
            pooled.append(class_scores(fitted, unseen))
            return 0

        cross_val_score(classifier, vectors, truth, cv=PredefinedSplit(folds), scoring=keep)
        scores = np.empty((len(truth), truth.max() + 1))
        scores[np.argsort(folds, kind="stable")] = np.concatenate(pooled)
        return (scores + 1) / 2 if name == "ridge" else scores  # its targets are -1 and +1

    return held_out


def ours(name, blocks, truth, folds):
    if name == "ridge":
        return ridge(blocks, truth, folds)
    return paper_held_out(name, blocks, truth, folds)


def main() -> None:
    dataset = labelled_set("coffee")
    rows = np.random.default_rng(0).permutation(len(dataset.paths))[:IMAGES]
    paths = [dataset.paths[row] for row in rows]
    truth = np.searchsorted(dataset.classes, dataset.labels)[rows]
    groups = [dataset.groups[row] for row in rows]
    thirteen = catalogue(colour=False, parts=False, levels=(0,), merged=False)
    spec = spec_for(FeatureSpec(blocks=tuple(thirteen), part=PartFinder()), paths)
    blocks = describe_blocks(spec, paths)
    plain, even = [block.vectors for block in blocks], [even_out(block) for block in blocks]

    cases = (
        ("ridge", even, np.arange(IMAGES), search_forward),
        ("ridge", even, units(truth, groups), search_forward),
        ("knn", plain, units(truth, groups), search_forward),
        ("svm", plain, deal_folds(truth, groups), search_forward),
        ("svm", plain, deal_folds(truth, groups), search_backward),
    )
    for name, vectors, folds, search in cases:
        if name not in (sys.argv[1:] or [name]):
            continue
        ours(name, vectors, truth, folds)(frozenset({0}))  # loads the kernels
        times_s, subsets = [], []
        for method in (ours, looped):
            start_s = time.process_time()
            scorer = best_of({name: method(name, vectors, truth, folds)}, truth)
            subsets.append(search(scorer, range(len(vectors))).subset)
            times_s.append(time.process_time() - start_s)
        print(
            f"{name}, {search.__name__}, {len(set(folds))} folds: {times_s[0]:.2f} s against "
            f"{times_s[1]:.1f} s, {times_s[1] / times_s[0]:.1f}x faster;",
            "the same subset:" if subsets[0] == subsets[1] else "ANOTHER SUBSET than",
            " + ".join(spec.blocks[block].family for block in sorted(subsets[0])),
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
