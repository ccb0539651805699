"""Testing whole selection procedures on images that their searches never saw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.features.spec import FeatureSpec
from beltgrade.learners.bases import Samples
from beltgrade.learners.calibration import fit_calibration
from beltgrade.learners.classifiers import class_scores, paper_classifier
from beltgrade.learners.ensemble import fit_ensemble
from beltgrade.learners.projection import balanced_weights
from beltgrade.learners.space import fit_space
from beltgrade.learners.validation import standard_errors_worse, units
from beltgrade.learners.widening import LEAST_ERROR
from beltgrade.progress import track
from beltgrade.selection.scorers import macro_f1
from beltgrade.selection.selector import PRESET, SPLINES, WIDENED, Choice, Recipe

# The best of many subsets often beats a good preset by luck, so the evidence must be this clear.
CLEARLY = 2.0  # standard errors


class Described(NamedTuple):
    """Labelled images, described by some of the candidate blocks."""

    spec: FeatureSpec
    numbers: list[int]  # each of the spec's blocks' number among the candidates
    descriptions: Sequence[Floats]
    truth: Integers
    groups: Sequence[str]

    def keep(self, recipe: Recipe) -> tuple[FeatureSpec, Integers]:
        return self.spec.keep([self.numbers.index(block) for block in sorted(recipe.subset)])

    def test(self, recipe: Recipe, seen: Integers, unseen: Integers) -> Floats:
        """Class scores for the rows `unseen`, by the recipe's own classifier fitted to `seen`."""
        spec, columns = self.keep(recipe)
        samples = Samples.of([self.descriptions[row][:, columns] for row in seen], spec)
        truth = self.truth[seen]
        vectors = np.array([self.descriptions[row][0, columns] for row in unseen])
        if recipe.classifier != SPLINES:
            pipeline = paper_classifier(recipe.classifier, spec.length)
            return class_scores(pipeline.fit(samples.vectors, truth), vectors)
        space = fit_space(samples, truth, [self.groups[row] for row in seen])
        return fit_ensemble(space, space(samples.vectors), truth).splines.decide(vectors)


class Result(NamedTuple):
    """How one procedure did."""

    scores: Floats  # (n, classes), each row from the fold that held it out
    f1: float
    lead: float  # over the preset, in standard errors

    def clearly_beats(self, preset: "Result") -> bool:
        return self.f1 > preset.f1 and self.lead > CLEARLY


def run_trial(
    described: Described, folds: Sequence[tuple[Integers, Integers]], choices: Sequence[Choice]
) -> dict[str, Result]:
    """Test the recipes chosen on each fold's training rows on the rows that it held out."""
    truth, groups = described.truth, described.groups
    scores = {name: np.zeros((len(truth), truth.max() + 1)) for name in choices[0].recipes}
    for (rest, held), choice in track(zip(folds, choices, strict=True), "Testing", len(folds)):
        tested = {r: described.test(r, rest, held) for r in set(choice.recipes.values())}
        for name, recipe in choice.recipes.items():
            scores[name][held] = tested[recipe]
    return {name: compare(own, scores[PRESET], truth, groups) for name, own in scores.items()}


def winner_of(results: dict[str, Result]) -> str:
    better = [name for name, result in results.items() if result.clearly_beats(results[PRESET])]
    # No search chose these blocks, so there is no luck to allow for.
    if (wider := results.get(WIDENED)) and wider.lead > 0 and results[PRESET].f1 < 1 - LEAST_ERROR:
        better += [WIDENED] * (wider.f1 >= results[PRESET].f1)
    return max(better, key=lambda name: results[name].f1, default=PRESET)


def compare(scores: Floats, preset: Floats, truth: Integers, groups: Sequence[str]) -> Result:
    """Pair two procedures' Brier losses by group, since a group's images err together."""
    unit_of = np.unique(units(truth, groups), return_inverse=True)[1]

    def losses(raw: Floats) -> Floats:
        misses = fit_calibration(raw, truth)(raw) - np.eye(raw.shape[1])[truth]
        each = balanced_weights(truth) * np.square(misses).sum(axis=1)
        return np.asarray(np.bincount(unit_of, each), np.float64)

    lead = standard_errors_worse(losses(preset), losses(scores))
    return Result(scores, macro_f1(truth, scores.argmax(axis=1)), lead)
