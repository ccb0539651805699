"""COSC-Boosting: TPS and MARS label unlabelled vectors for each other.

docs/internals/learning.md says where the default rule departs from the printed one, and why.
"""

import math
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.learners.bases import Samples
from beltgrade.learners.ensemble import Ensemble, fit_ensemble
from beltgrade.learners.familiarity import Familiarity
from beltgrade.learners.printed_rule import training_error_drops
from beltgrade.learners.projection import balanced_weights, softmax
from beltgrade.learners.space import Space, fit_space
from beltgrade.learners.splines import Splines
from beltgrade.learners.validation import balanced_error, splits, standard_errors_worse
from beltgrade.progress import track

# A larger pool is sampled down to this: more changes the fit little, and it bounds the cost.
MAX_POOL = 3000
_SETTLING_ROUNDS = 3  # rounds after the last draw, in which pseudo-labels are only re-judged
_CONFIDENT = 0.9
_FIRST_SHARE = 0.25  # of each class's guesses, taken if none is confident
_MIX_STEPS = 15
_DRIFTED = 1.5  # standard errors
_STEERING_ROUNDS = 5
_LIGHT_TRUST = 0.2  # of a pseudo-label, against a true one
_MOST_UNDECIDED = 0.25  # with more of the pool than this on the border, it has no gap to find
_MOST_MISTAKEN = 0.18  # with more of the true labels on its wrong side, the gap is not the classes'


class CoscSettings(NamedTuple):
    rule: Literal["loo", "printed"] = "loo"
    pool_size: int | None = None  # the paper's M'; by default, enough to visit the whole pool
    rounds: int = 8  # of drawing from the pool
    seed: int = 0


class PoolUse(StrEnum):
    NONE = "none"
    NOISE = "noise"  # its sub-images refined the noise model
    PSEUDO_LABELS = "pseudo-labels"  # that, and it was labelled


class CoscFit(NamedTuple):
    splines: Splines
    use: PoolUse
    pool_labels: Integers  # for each pool row its pseudo-label, or -1
    junk: int  # pool rows left out as unfamiliar, among those looked at
    held_out: dict[PoolUse, Floats]  # cross-validated scores of the labelled rows, for each use

    @property
    def pseudo_labelled(self) -> int:
        return int(np.count_nonzero(self.pool_labels >= 0))


class _Fit(NamedTuple):
    splines: Splines
    pool_labels: Integers
    steered: bool = False


def fit_cosc(
    labelled: Samples,
    classes: Integers,
    pool: Samples | None = None,
    groups: Sequence[str] | None = None,
    settings: CoscSettings = CoscSettings(),  # noqa: B008 - immutable
) -> CoscFit:
    """Make as much use of the pool as the true labels bear out under cross-validation."""
    rng = np.random.default_rng(settings.seed)
    pool = labelled.take(np.arange(0)) if pool is None or not len(pool.vectors) else pool
    drawn = rng.permutation(len(pool.vectors))[:MAX_POOL]
    known = drawn[Familiarity.fit(labelled.vectors, classes).knows(pool.vectors[drawn])]
    usable = pool.take(known)
    grow = _grow_as_printed if settings.rule == "printed" else _grow

    def fit(rows: Integers) -> dict[PoolUse, _Fit]:
        seen, truth, none = labelled.take(rows), classes[rows], np.full(len(known), -1)
        lots = None if groups is None else [groups[row] for row in rows]
        space = fit_space(seen, truth, lots)
        fits = {PoolUse.NONE: _Fit(fit_ensemble(space, space(seen.vectors), truth).splines, none)}
        if len(known) and settings.rule == "loo" and any(len(r) > 1 for r in usable.sub_images):
            space = fit_space(seen, truth, lots, usable)
            fits[PoolUse.NOISE] = _Fit(
                fit_ensemble(space, space(seen.vectors), truth).splines, none
            )
        if len(known):
            learner = _Learner(space, space(seen.vectors), truth, space(usable.vectors))
            ensemble, labels = grow(learner, settings)
            if (labels >= 0).any():
                fits[PoolUse.PSEUDO_LABELS] = _Fit(ensemble.splines, labels, space.is_curved)
        return fits

    fits = fit(np.arange(len(classes)))
    held_out = _cross_validate(fit, list(fits), labelled.vectors, classes, groups)
    use = list(fits)[-1] if settings.rule == "printed" else _choose(fits, held_out, classes)
    pool_labels = np.full(len(pool.vectors), -1)
    pool_labels[known] = fits[use].pool_labels
    return CoscFit(fits[use].splines, use, pool_labels, len(drawn) - len(known), held_out)


def _cross_validate(
    fit: Callable[[Integers], dict[PoolUse, _Fit]],
    uses: list[PoolUse],
    vectors: Floats,
    classes: Integers,
    groups: Sequence[str] | None,
) -> dict[PoolUse, Floats]:
    count = int(classes.max()) + 1
    held_out: dict[PoolUse, Floats] = {use: np.zeros((len(classes), count)) for use in uses}
    folds = splits(classes, groups)
    for rest, held in track(folds, "Cross-validating", len(folds)):
        fits = fit(rest)
        for use, scores in held_out.items():
            splines = fits.get(use, list(fits.values())[-1]).splines
            scores[held] = splines.decide(vectors[held])
    return held_out


def _choose(
    fits: dict[PoolUse, _Fit], held_out: dict[PoolUse, Floats], classes: Integers
) -> PoolUse:
    """The fullest use of the pool that does no harm on the held-out labels.

    Harm is a clearly larger squared error, or any larger one that comes with more mistakes.
    Steering risks little, so a few labels' chance mistakes do not count against it.
    """
    targets, weights = np.eye(classes.max() + 1)[classes], balanced_weights(classes)
    losses = {
        use: weights * np.square(scores.clip(0, 1) - targets).sum(axis=1)
        for use, scores in held_out.items()
    }
    errors = {use: balanced_error(scores, classes) for use, scores in held_out.items()}
    chosen = PoolUse.NONE
    for use in list(losses)[1:]:
        worse = standard_errors_worse(losses[use], losses[chosen])
        if worse <= (0 if errors[use] > errors[chosen] and not fits[use].steered else 2):
            chosen = use
    return chosen


class _Learner(NamedTuple):
    space: Space
    points: Floats  # of the labelled rows, in that space
    classes: Integers
    pool: Floats

    def fit(self, pool_labels: Integers, anchored: bool = False) -> Ensemble:
        """The true labels come first among the ensemble's rows, then the pseudo-labelled ones.

        Anchored, the true labels together have as much say as all the pseudo-labels.
        """
        taken = pool_labels >= 0
        points = np.concatenate([self.points, self.pool[taken]])
        trust = np.ones(len(points))
        if anchored:
            trust[: len(self.points)] = max(taken.sum() / len(self.points), 1)
        return fit_ensemble(self.space, points, np.append(self.classes, pool_labels[taken]), trust)

    def mistakes(self, ensemble: Ensemble) -> Floats:
        """The weight of each true label that the ensemble, leaving it out, gets wrong."""
        scores = (ensemble.tps_scores + ensemble.mars_scores)[: len(self.classes)]
        wrong: Floats = balanced_weights(self.classes) * (scores.argmax(axis=1) != self.classes)
        return wrong


def _grow(learner: _Learner, settings: CoscSettings) -> tuple[Ensemble, Integers]:
    """Draw M' more rows each round, and judge every row so far by a fit that leaves it out.

    Left to themselves, pseudo-labels can drift to whatever varies most, such as the lighting. So
    the true labels anchor the growing rounds, and must still agree with the result at the end.
    """
    if learner.space.is_curved:
        return _steer(learner)
    total = len(learner.pool)
    step = settings.pool_size or math.ceil(total / settings.rounds)
    labels = np.full(total, -1)
    ensemble = start = learner.fit(labels)
    for round_number in range(1, settings.rounds + _SETTLING_ROUNDS + 1):
        drawn = min(round_number, settings.rounds) * step  # the pool is already in random order
        labels[:drawn] = _judge(learner, ensemble, labels[:drawn])
        ensemble = learner.fit(labels, anchored=round_number < settings.rounds)
    mistakes = learner.mistakes(ensemble)
    drifted = standard_errors_worse(mistakes, learner.mistakes(start)) > _DRIFTED
    undecided = np.mean(labels[:drawn] < 0)
    if drifted or undecided > _MOST_UNDECIDED or mistakes.mean() > _MOST_MISTAKEN:
        return start, np.full(total, -1)
    return ensemble, labels


def _steer(learner: _Learner) -> tuple[Ensemble, Integers]:
    """Let less trusted pseudo-labels turn the discriminant, and true ones place the border.

    Bumps can carve a gap anywhere, so confident pseudo-labels would only confirm themselves.
    """
    known = len(learner.classes)
    ensemble = learner.fit(np.full(len(learner.pool), -1))
    contrasts: Floats = learner.pool @ ensemble.discriminant
    points = np.concatenate([learner.points, learner.pool])
    trust = np.append(np.ones(known), np.full(len(learner.pool), _LIGHT_TRUST))
    for _ in range(_STEERING_ROUNDS):
        splines = ensemble.splines
        inside = contrasts.clip(splines.low, splines.high)
        labels = (splines.tps.predict(inside) + splines.mars.predict(inside)).argmax(axis=1)
        classes = np.append(learner.classes, labels)
        ensemble = fit_ensemble(learner.space, points, classes, trust, known)
        contrasts = ensemble.contrasts[known:]
    return ensemble, labels


def _judge(learner: _Learner, ensemble: Ensemble, labels: Integers) -> Integers:
    """New labels for the first pool rows: -1 unless both learners agree, and confidently."""
    splines, members, labelled = ensemble.splines, labels >= 0, len(learner.classes)
    points = learner.pool[: len(labels)] @ ensemble.discriminant
    inside = points.clip(splines.low, splines.high)
    by_tps, by_mars = splines.tps.predict(inside), splines.mars.predict(inside)
    # Otherwise each pseudo-label would vote for itself, and no mistake would ever be undone.
    points[members] = ensemble.contrasts[labelled:]
    by_tps[members] = ensemble.tps_scores[labelled:]
    by_mars[members] = ensemble.mars_scores[labelled:]

    guesses = by_tps.argmax(axis=1)
    chances = _posteriors(ensemble.contrasts[:labelled], learner.classes, points)
    chances = chances[np.arange(len(labels)), guesses]
    confident = chances >= _CONFIDENT
    if not confident.any():
        # A few labels may leave nothing sure, and then the pool would never be tried.
        for k in np.unique(guesses):
            own = guesses == k
            confident[own] = chances[own] >= np.quantile(chances[own], 1 - _FIRST_SHARE)
    return np.where(confident & (guesses == by_mars.argmax(axis=1)), guesses, -1)


def _posteriors(anchors: Floats, classes: Integers, points: Floats) -> Floats:
    """Class probabilities for pool points, allowing for the pool's own, unknown, class mix.

    Gaussians of one covariance are fitted along the discriminant by expectation-maximisation, held
    in place by the labelled `anchors`. Where rejects are rare, an odd good frame then stays good.
    """
    count = int(classes.max()) + 1
    rows, truth = np.concatenate([anchors, points]), np.eye(count)[classes]
    chances: Floats = np.zeros((len(points), count))
    mix = np.full(count, 1 / count)
    for _ in range(_MIX_STEPS):
        shares = np.concatenate([truth, chances])
        offsets = rows[:, None] - shares.T @ rows / shares.sum(axis=0)[:, None]
        flat = offsets.reshape(-1, count - 1)
        covariance = (flat.T * shares.ravel()) @ flat / shares.sum() + 1e-9 * np.eye(count - 1)
        offsets = offsets[len(anchors) :]
        distances = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=2)
        chances = softmax(np.log(mix) - distances / 2)
        mix = (chances.sum(axis=0) + 0.5) / (len(points) + count / 2)
    return chances


def _grow_as_printed(learner: _Learner, settings: CoscSettings) -> tuple[Ensemble, Integers]:
    """Algorithm 1: each learner picks the agreed row that most lowers its training error."""
    rng = np.random.default_rng(settings.seed)
    labels = np.full(len(learner.pool), -1)
    ensemble = learner.fit(labels)
    corners = np.eye(learner.classes.max() + 1)
    for _ in range(settings.rounds):
        drawn = rng.integers(len(labels), size=settings.pool_size or 100)
        splines = ensemble.splines
        points = (learner.pool[drawn] @ ensemble.discriminant).clip(splines.low, splines.high)
        guesses = splines.tps.predict(points).argmax(axis=1)
        targets = corners[np.append(learner.classes, labels[labels >= 0])]
        drops = training_error_drops(ensemble.contrasts, targets, points, corners[guesses])
        passed = guesses == splines.mars.predict(points).argmax(axis=1)
        passed &= (drops >= 0).all(axis=1) & (labels[drawn] < 0)
        if not passed.any():
            break
        picks = np.where(passed[:, None], drops, -np.inf).argmax(axis=0)
        labels[drawn[picks]] = guesses[picks]
        ensemble = learner.fit(labels)
    return ensemble, labels
