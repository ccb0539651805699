"""Choosing a subset of blocks from a sample of images that were described by every candidate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.features.extractor import Extractor, Image, map_images
from beltgrade.features.spec import FeatureSpec
from beltgrade.learners.bases import Samples
from beltgrade.learners.projection import whitening
from beltgrade.learners.validation import deal_folds, units
from beltgrade.selection.scorers import best_of, paper_held_out, ridge
from beltgrade.selection.search import (
    Budget,
    Search,
    Subset,
    search_backward,
    search_forward,
    trim,
)

SPLINES = "splines"
# The contenders: the preset's blocks, the search's, both, and the preset's with the local patterns,
# which the learner weighs. Each is cut down to the budget.
PRESET, SELECTED, COMBINED, WIDENED = "preset", "selected", "combined", "widened"
MAX_SEARCHED = 600  # images; scoring one subset costs the cube of this

_NEED_NO_REFIT = {SPLINES, "knn"}
_MAX_WHITENED = 512  # a longer block, such as a gridded one, is only standardised


class SearchSettings(NamedTuple):
    classifiers: tuple[str, ...] = (SPLINES,)
    backward: bool = False
    leave_one_out: bool = False  # even where that means a refit for every group
    grid: int = 1
    keep_selected: bool = False  # whether or not it clearly beats the preset
    deploy_splines: bool = False  # whichever classifier won the search; COSC-Boosting needs them

    @property
    def leaves_one_out(self) -> bool:
        return self.leave_one_out or set(self.classifiers) <= _NEED_NO_REFIT


class Recipe(NamedTuple):
    subset: Subset
    classifier: str = SPLINES


class Choice(NamedTuple):
    search: Search
    recipes: dict[str, Recipe]  # by contender


def sample_rows(truth: Integers, groups: Sequence[str]) -> Integers:
    """At most about MAX_SEARCHED rows, spread evenly over the classes and their groups."""
    order: Integers = np.random.default_rng(0).permutation(len(truth))
    if len(truth) > MAX_SEARCHED:
        for keys in (list(zip(truth, groups, strict=True)), truth.tolist()):
            order = _in_turns(order, keys)
    return np.sort(order[: max(MAX_SEARCHED, 10 * len(set(truth)))])


def _in_turns(order: Integers, keys: Sequence[object]) -> Integers:
    """Reorder rows so that each key has its first turn before any has its second."""
    counts: dict[object, int] = {}
    turns = []
    for row in order:
        counts[keys[row]] = counts.get(keys[row], 0) + 1
        turns.append(counts[keys[row]])
    return order[np.argsort(turns, kind="stable")]


def describe_blocks(spec: FeatureSpec, images: Sequence[Image]) -> list[Samples]:
    """Each block's values for these images, all of which must show their part, if any."""
    extractor, spans = Extractor(spec), spec.spans
    kept = [None if block.length <= _MAX_WHITENED else 1 for block in spec.blocks]

    def describe(frame: Pixels) -> list[Floats]:
        rows = np.asarray(extractor.describe(frame))
        return [rows[:count, span].copy() for span, count in zip(spans, kept, strict=True)]

    described = map_images(describe, images, "Describing the candidates")
    return [Samples.of(block) for block in zip(*described, strict=True)]


def even_out(block: Samples) -> Floats:
    """Whiten a block's noise as training will, and give each coordinate a mean square of one."""
    points = whitening(block.vectors, block.sub_images)(block.vectors)
    return points / (float(np.sqrt(np.square(points).mean())) or 1.0)


def choose(
    blocks: Sequence[Samples],
    truth: Integers,
    groups: Sequence[str],
    preset: Subset,
    budget: Budget,
    settings: SearchSettings,
    patterns: Subset | None = None,
) -> Choice:
    """Search these rows. The splines are scored by the ridge discriminant that they stand on."""
    folds = units(truth, groups) if settings.leaves_one_out else deal_folds(truth, groups)
    linear = ridge([even_out(block) for block in blocks], truth, folds)
    vectors = [block.vectors for block in blocks]
    classifiers = {
        name: linear if name == SPLINES else paper_held_out(name, vectors, truth, folds)
        for name in settings.classifiers
    }
    scorer, everything = best_of(classifiers, truth), range(len(blocks))
    if settings.backward:
        search = search_backward(scorer, everything, budget)
    else:
        search = search_forward(scorer, everything, budget)

    by_splines = best_of({SPLINES: linear}, truth)
    classifier = SPLINES if settings.deploy_splines else search.score.classifier
    recipes = {
        PRESET: Recipe(trim(by_splines, preset, budget) or search.subset),
        SELECTED: Recipe(search.subset, classifier),
        COMBINED: Recipe(trim(by_splines, preset | search.subset, budget)),
    }
    if patterns:
        recipes[WIDENED] = Recipe(trim(by_splines, preset | patterns, budget))
    return Choice(search, recipes)
