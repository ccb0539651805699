"""From labelled images to a model on the best blocks that fit the time for a frame."""

import logging
import math
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Integers, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.descriptors.backbone import Backbone
from beltgrade.features.extractor import Image, check_frame, describe_files, map_labelled
from beltgrade.features.presets import LOCAL_PATTERNS
from beltgrade.features.spec import FeatureSpec
from beltgrade.handfuls import examples_of, finder_for
from beltgrade.images import read_image
from beltgrade.io.networks import BackboneSource, read_backbone
from beltgrade.learners.classifiers import CLASSIFIERS, paper_classifier
from beltgrade.learners.validation import splits
from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Classifier, Model
from beltgrade.model.onnx_classifier import OnnxClassifier
from beltgrade.model.onnx_export import pipeline_graph
from beltgrade.progress import track
from beltgrade.selection.candidates import Candidates, candidates
from beltgrade.selection.costs import Costs, measure_costs
from beltgrade.selection.search import Budget, Search, Subset
from beltgrade.selection.selector import (
    SELECTED,
    SPLINES,
    Choice,
    Recipe,
    SearchSettings,
    choose,
    describe_blocks,
    sample_rows,
)
from beltgrade.selection.trial import Described, Result, run_trial, winner_of
from beltgrade.spots.learning import learn_spots
from beltgrade.training import (
    all_in_colour,
    build_model,
    choose_rejects,
    class_names,
    groups_note,
    least_images,
    spec_for,
    train_frames,
)

# A real spline model may have more centres than the one that `bench` times, or a curved space.
_VERDICT_ALLOWANCE = 2

_log = logging.getLogger(__name__)


class Contender(NamedTuple):
    recipe: Recipe  # chosen on all the images
    result: Result  # of choosing likewise in each fold


class Selection(NamedTuple):
    offered: Candidates  # those that fit the budget
    preset_fits: bool
    costs: Costs
    budget: Budget
    search: Search
    searched: int  # how many images
    contenders: dict[str, Contender]
    winner: str
    described: Described

    @property
    def recipe(self) -> Recipe:
        return self.contenders[self.winner].recipe

    @property
    def is_the_preset(self) -> bool:
        return self.preset_fits and self.recipe == Recipe(self.offered.preset)

    def names(self, subset: Subset) -> list[str]:
        return [self.offered.spec.blocks[block].name for block in sorted(subset)]


def select_model(
    frames: Sequence[Image],
    labels: Sequence[str],
    *,
    groups: Sequence[str] | None = None,
    pool: Sequence[Image] = (),
    preset: str = "bulk",
    reject_classes: Iterable[str] | None = None,
    geometry: Geometry = Geometry(),  # noqa: B008 - immutable
    budget_ms: float | None = None,
    costs: Costs | None = None,
    backbone: BackboneSource | None = None,
    settings: SearchSettings = SearchSettings(),  # noqa: B008 - immutable
) -> tuple[Model, Selection]:
    """Like `train_frames`, on the best blocks. Without `costs`, they are measured here."""
    rejects = choose_rejects(reject_classes, class_names(labels, least_images(preset)))
    if len(set(labels)) < 2:
        raise BeltgradeError(
            "features are selected by how well they tell classes apart, which needs two or more; "
            "for good product alone, use `train` without --budget-ms, and `bench` to time it"
        )
    if budget_ms is not None and not 0 < budget_ms < math.inf:
        raise BeltgradeError(f"the budget must be a positive number of ms, not {budget_ms}")
    if unknown := set(settings.classifiers) - {SPLINES, *CLASSIFIERS}:
        raise BeltgradeError(
            f"there is no classifier {min(unknown)!r}; choose {SPLINES}, {', '.join(CLASSIFIERS)}"
        )
    if pool:
        settings = settings._replace(deploy_splines=True)
    block = read_backbone(backbone) if backbone else None
    task = _prepare(frames, labels, groups, preset, costs, settings.grid, block)

    def attempt(verdict_ms: float) -> tuple[Model, Selection]:
        selection = _select(task, verdict_ms + task.costs.spots_ms, budget_ms or math.inf, settings)
        spec, _ = selection.described.keep(selection.recipe)
        model = train_frames(
            frames,
            labels,
            groups=groups,
            pool=pool,
            preset=spec,
            reject_classes=rejects,
            geometry=geometry,
            spots=False,
        )
        return (model if selection.is_the_preset else _deploy(model, selection)), selection

    model, selection = attempt(_VERDICT_ALLOWANCE * task.costs.verdict_ms)
    # What the paper's classifiers cost is known only once one is fitted.
    while selection.recipe.classifier != SPLINES:
        verdict_ms = task.costs.verdict_ms_of(model)
        features_ms = task.costs.features_ms(selection.names(selection.recipe.subset))
        if features_ms + verdict_ms + task.costs.spots_ms <= selection.budget.limit_ms:
            break
        # It exceeded what was set aside, so each round sets aside more, until nothing fits.
        model, selection = attempt(1.2 * verdict_ms)
    if block and not model.spec.backbone:
        cost_ms = task.costs.features_ms([block.name])
        _log.warning("The backbone takes %.3g ms a frame, and was not chosen.", cost_ms)
    return learn_spots(model, frames, labels, groups), selection


class _Task(NamedTuple):
    offered: Candidates
    costs: Costs
    frames: list[Image]
    truth: Integers
    groups: list[str]


def _prepare(
    frames: Sequence[Image],
    labels: Sequence[str],
    groups: Sequence[str] | None,
    preset: str,
    costs: Costs | None,
    grid: int,
    backbone: Backbone | None,
) -> _Task:
    """Cut out any objects, and find the candidates and their costs."""
    colour = all_in_colour(frames)
    offered = candidates(preset, colour, grid, backbone)
    if offered.spec.part:
        finder = finder_for(frames, labels)
        offered = offered._replace(spec=FeatureSpec(blocks=offered.spec.blocks, part=finder))
    images, labels, groups = examples_of(offered.spec, frames, labels, groups)

    def work(frame: Pixels) -> tuple[int, int]:
        objects = len(finder.find(frame)) if offered.spec.part else 1
        return objects, math.prod(check_frame(frame).shape[:2])

    sizes = map_labelled(work, frames, "Checking images")
    if costs is None:
        # The budget must hold for every frame, so the fullest and largest is timed.
        largest = frames[sizes.index(max(sizes))]
        frame = read_image(largest) if isinstance(largest, Path) else check_frame(largest)
        costs = measure_costs(offered.spec, frame)
    elif not costs.covers(offered.spec):
        raise BeltgradeError(
            "the costs are for other features; make them with `beltgrade bench --preset "
            f"{preset}{' --colour' * colour}{f' --grid {grid}' * (grid > 1)}"
            f"{' --backbone NETWORK' * bool(backbone)} -o FILE`"
        )
    classes = class_names(labels)
    truth = np.array([classes.index(label) for label in labels])
    lots = [str(row) for row in range(len(images))] if groups is None else list(groups)
    return _Task(offered, costs, list(images), truth, lots)


def _select(task: _Task, verdict_ms: float, limit_ms: float, settings: SearchSettings) -> Selection:
    """Search each fold's training images and then all of them; test the folds' choices."""
    offered, costs, frames, truth, groups = task
    offered = _affordable(offered, costs, verdict_ms, limit_ms)
    names = [block.name for block in offered.spec.blocks]
    budget = Budget(
        cache(lambda subset: costs.features_ms([names[i] for i in subset]) + verdict_ms), limit_ms
    )
    spec = spec_for(offered.spec, frames)
    patterns = frozenset(
        number for number, block in enumerate(spec.blocks) if block in LOCAL_PATTERNS
    )
    patterns = frozenset() if spec.part else patterns
    sample = sample_rows(truth, groups)
    blocks = describe_blocks(spec, [frames[row] for row in sample])

    def choose_on(rows: Integers) -> Choice:
        places = np.flatnonzero(np.isin(sample, rows))
        seen = [block.take(places) for block in blocks]
        seen_groups = [groups[row] for row in sample[places]]
        classes = truth[sample[places]]
        return choose(seen, classes, seen_groups, offered.preset, budget, settings, patterns)

    folds = splits(truth, groups)
    trainings = [*(rest for rest, _ in folds), sample]
    *choices, final = (choose_on(rows) for rows in track(trainings, "Searching", len(trainings)))

    needed = sorted({i for c in (*choices, final) for r in c.recipes.values() for i in r.subset})
    used, _ = spec.keep(needed)
    descriptions = [np.asarray(rows) for rows in describe_files(used, frames)]
    described = Described(used, needed, descriptions, truth, groups)
    results = run_trial(described, folds, choices)
    contenders = {name: Contender(final.recipes[name], results[name]) for name in results}
    return Selection(
        offered,
        len(offered.preset) == len(task.offered.preset) and budget.allows(offered.preset),
        costs,
        budget,
        final.search,
        len(sample),
        contenders,
        SELECTED if settings.keep_selected else winner_of(results),
        described,
    )


def _affordable(
    offered: Candidates, costs: Costs, verdict_ms: float, limit_ms: float
) -> Candidates:
    """Drop the blocks that exceed the budget by themselves, before any image is described."""
    alone_ms = [costs.features_ms([block.name]) + verdict_ms for block in offered.spec.blocks]
    kept = [block for block, cost_ms in enumerate(alone_ms) if cost_ms <= limit_ms]
    if not kept:
        raise BeltgradeError(
            f"nothing fits {limit_ms:g} ms: the cheapest block, the classifier and spots take "
            f"{min(alone_ms):.3g} ms at {costs.setting}; raise the budget or use smaller frames"
        )
    preset = frozenset(new for new, old in enumerate(kept) if old in offered.preset)
    return Candidates(offered.spec.keep(kept)[0], preset)


def _deploy(model: Model, selection: Selection) -> Model:
    """Give the model the winner's classifier, and scores that the search did not flatter."""
    described, name = selection.described, selection.recipe.classifier
    classifier: Classifier = model.classifier
    if name != SPLINES:
        _, columns = described.keep(selection.recipe)
        vectors = np.array([rows[0, columns] for rows in described.descriptions])
        pipeline = paper_classifier(name, len(columns)).fit(vectors, described.truth)
        classifier = OnnxClassifier(pipeline_graph(pipeline))
    note = "The blocks were selected afresh in each fold of the cross-validation."
    if model.scores.unlabelled:
        note += (
            f" It did not use the {model.scores.unlabelled:,} unlabelled frames, of which the "
            f"model pseudo-labelled {model.scores.pseudo_labelled:,}."
        )
    return build_model(
        model.spec,
        classifier,
        model.classes,
        described.truth,
        selection.contenders[selection.winner].result.scores,
        model.header.familiarity,
        lighting=model.header.lighting,
        bare_belt=model.header.bare_belt,
        reject_classes=model.reject_classes,
        geometry=model.geometry,
        unlabelled=model.scores.unlabelled,
        pseudo_labelled=model.scores.pseudo_labelled,
        note=note + groups_note([model.classes[k] for k in described.truth], described.groups),
    )
