"""Training one learner on one split, and grading its test images."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from beltgrade.arrays import Integers
from beltgrade.evaluation.baselines import SEMI_SUPERVISED, SUPERVISED
from beltgrade.evaluation.extraction import Features
from beltgrade.evaluation.protocol import COSC, LABELS_ONLY, PRINTED, Trial
from beltgrade.evaluation.splits import Split
from beltgrade.learners.bases import Samples
from beltgrade.learners.cosc import CoscSettings, fit_cosc

_BASELINES = SEMI_SUPERVISED | SUPERVISED
LEARNERS = (COSC, LABELS_ONLY, PRINTED, *_BASELINES)


def predict(
    trial: Trial, features: Features, split: Split, classes: Integers, groups: Integers, seed: int
) -> Integers:
    """`classes` and `groups` are those of the labelled images: no learner is shown the others'."""
    uses_pool = trial.learner in (COSC, PRINTED, *SEMI_SUPERVISED)
    pool = split.pool if uses_pool else split.pool[:0]
    test = features.vectors(split.test).astype(np.float64)
    if trial.learner in _BASELINES:
        scaler = StandardScaler()
        seen = features.vectors(np.append(split.labelled, pool)).astype(np.float64)
        known = np.append(classes, np.full(len(pool), -1))
        baseline = _BASELINES[trial.learner]
        return baseline(scaler.fit_transform(seen), known, scaler.transform(test), seed)
    settings = CoscSettings(pool_size=trial.pool_size, seed=seed)
    fit = fit_cosc(
        Samples.of(features.descriptions(split.labelled), features.spec),
        classes,
        Samples.of(features.descriptions(pool)) if len(pool) else None,
        list(map(str, groups)),
        settings._replace(rule="printed") if trial.learner == PRINTED else settings,
    )
    return np.asarray(fit.splines.decide(test).argmax(axis=1))
