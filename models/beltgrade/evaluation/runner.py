"""Running every trial on every split."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from beltgrade.arrays import Integers
from beltgrade.errors import BeltgradeError
from beltgrade.evaluation.extraction import Features, extract_features
from beltgrade.evaluation.methods import predict
from beltgrade.evaluation.protocol import Protocol, Trial
from beltgrade.evaluation.results import Evaluation, TrialScores, Variety
from beltgrade.evaluation.splits import MIN_LABELS, Split, class_numbers, draw_split
from beltgrade.io.dataset import Dataset
from beltgrade.progress import track

Extract = Callable[[Dataset, Sequence[str]], Mapping[str, Features]]


def run_protocol(
    datasets: Sequence[Dataset], protocol: Protocol, extract: Extract = extract_features
) -> Evaluation:
    """Each data set is a variety, trained and tested by itself. All methods get the same splits."""
    # Drawn first, so that a folder which cannot be split is refused before any long work.
    splits = [_draw_splits(dataset, protocol, number) for number, dataset in enumerate(datasets)]
    feature_names = list(dict.fromkeys(trial.features for trial in protocol.trials))
    varieties = []
    for name, dataset, own_splits in zip(_names(datasets), datasets, splits, strict=True):
        features = extract(dataset, feature_names)
        outcomes = _run_variety(name, dataset, features, own_splits, protocol)
        groups = len(set(dataset.groups))
        images, own_split = len(dataset.paths), bool(dataset.splits)
        varieties.append(Variety(name, dataset.classes, images, groups, outcomes, own_split))
    return Evaluation(protocol, varieties)


def _names(datasets: Sequence[Dataset]) -> list[str]:
    """Each folder's own name, with as many parents as it takes to tell them apart."""
    folders = [Path(os.path.normpath(dataset.folder.absolute())) for dataset in datasets]
    folder, count = Counter(folders).most_common(1)[0]
    if count > 1:
        raise BeltgradeError(f"{folder} is given twice; name each variety once")
    depth = 1
    while len({folder.parts[-depth:] for folder in folders}) < len(folders):
        depth += 1
    return [Path(*folder.parts[-depth:]).as_posix() for folder in folders]


def _draw_splits(dataset: Dataset, protocol: Protocol, number: int) -> dict[float, list[Split]]:
    return {
        rate: [
            draw_split(dataset, rate, (protocol.seed, number, repeat), protocol.test_on_pool)
            for repeat in range(protocol.repeats)
        ]
        for rate in {trial.label_rate for trial in protocol.trials}
    }


def _run_variety(
    name: str,
    dataset: Dataset,
    features: Mapping[str, Features],
    splits: dict[float, list[Split]],
    protocol: Protocol,
) -> dict[Trial, TrialScores]:
    classes, groups = class_numbers(dataset), np.unique(dataset.groups, return_inverse=True)[1]
    tasks = [
        delayed(_run_split)(trial, features[trial.features], classes, groups, split, repeat)
        for trial in protocol.trials
        for repeat, split in enumerate(splits[trial.label_rate])
    ]
    finished = track(Parallel(return_as="generator")(tasks), f"Testing {name}", len(tasks))
    confusions = np.split(np.stack(list(finished)), len(protocol.trials))
    outcomes = {}
    for trial, own in zip(protocol.trials, confusions, strict=True):
        used = splits[trial.label_rate]
        labelled = float(np.mean([len(split.labelled) for split in used]))
        tested = np.unique(np.concatenate([split.test for split in used]))
        outcomes[trial] = TrialScores(own, labelled, len(set(groups[tested])))
    return outcomes


def _run_split(
    trial: Trial, features: Features, classes: Integers, groups: Integers, split: Split, seed: int
) -> Integers:
    count = classes.max() + 1
    if (images := features.images) is not None:
        classes, groups = classes[images], groups[images]
        split = Split(*(np.flatnonzero(np.isin(images, side)) for side in split))
    visible = Split(*(side[features.found[side]] for side in split))
    if np.bincount(classes[visible.labelled], minlength=count).min() < MIN_LABELS:
        raise BeltgradeError(
            f"with {trial.label_rate:.0%} labelled, too few of the labelled images show a part; "
            "remove the empty frames, or raise --label-rates"
        )
    # A frame in which no part was found would be graded "empty", so it counts as a mistake.
    predicted = np.full(len(classes), count)
    if len(visible.test):
        known = classes[visible.labelled], groups[visible.labelled]
        with threadpool_limits(1):
            predicted[visible.test] = predict(trial, features, visible, *known, seed)
    confusion = np.zeros((count, count + 1), np.int64)
    np.add.at(confusion, (classes[split.test], predicted[split.test]), 1)
    return confusion
