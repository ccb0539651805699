"""Scoring a candidate and the live model on the same held-out frames."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit
from sqlalchemy import select

from beltgrade.model.grading import Model
from beltgrade.model.verdict import Verdict
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.labels.objects import match_boxes
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import models, recipes
from beltgrade_trainer.training import training_set
from beltgrade_trainer.training.copies import with_copies_grouped
from beltgrade_trainer.training.holdout import Example, Holdout, kind_of, unseen_holdout
from beltgrade_trainer.training.quantities import compare_quantity

DRAWS = 4000
FILE_SCORED_ON = 2000  # the newest labels, so that a large store does not keep an upload waiting


def compare(
    store: Store, recipe: str, candidate: Model, live: Row | None, holdout: Holdout
) -> dict[str, Any] | None:
    """What is kept in `models.comparison`."""
    if not (held := holdout.examples):
        return None
    # Frames that the live model was unsure of would count unfairly against it.
    blind = [one for one in held if one.blind]
    is_fair = {one.label for one in blind} == {one.label for one in held}
    held = blind if is_fair else held
    with store.read() as db:
        live_model = catalogue.load_renamed(db, live) if live else None
    rejects = {*candidate.reject_classes, *(live_model.reject_classes if live_model else ())}
    truth = [one.label for one in held]
    groups = [one.group for one in held]
    classes = sorted({*truth, *candidate.classes, *(live_model.classes if live_model else ())})
    unseen = "neither model has seen" if live else "it has not seen"
    note = f"Scored on {len(held)} labelled {kind_of(held)} that {unseen}"
    if holdout.by_lot:
        note += ", and no lot is on both sides."
    elif not all(one.has_lot for one in held):
        note += ", but with no lot to keep them from those in training, which flatters. Use lots."
    else:
        note += ", but from lots seen in training, which flatters. Label another lot."
    if not is_fair:
        note += " Some were picked for being hard, so errors on the belt should be fewer."
    frame_ids = list(dict.fromkeys(one.frame_id for one in held))
    sides = {"candidate": candidate} | ({"live": live_model} if live_model else {})
    # A limit is a setting, which a candidate gets only later. It is no error of either model.
    sides = {side: model.with_settings(limits=()) for side, model in sides.items()}
    verdicts = {side: _verdicts(store, model, frame_ids) for side, model in sides.items()}
    scores = {
        side: score(classes, truth, _answers(verdicts[side], model, held, rejects), groups)
        for side, model in sides.items()
    }
    return {
        "classes": classes,
        "frames": len(held),
        "groups": len(set(groups)),
        "by_lot": holdout.by_lot,
        "note": note,
        "candidate": scores["candidate"],
        "live": scores.get("live"),
        "quantity": compare_quantity(store, recipe, held, verdicts),
        "live_model_id": live.id if live else None,
    }


def compare_file(store: Store, model_id: int) -> None:
    """Score an uploaded model on the labels that neither it nor the live model is known to have."""
    with store.read() as db:
        row = find(db, models, model_id)
        if row.origin != "file" or row.state != "candidate":
            return
        live_id = find(db, recipes, row.recipe).live_model_id
        live = None if live_id is None else find(db, models, live_id)
        seen = set(live.trained_on if live else ())
        # The file may be one that this trainer made.
        for trained_on in db.scalars(
            select(models.c.trained_on).where(models.c.sha256 == row.sha256)
        ):
            seen.update(trained_on)
        suited, _ = training_set.alike(training_set.labelled_frames(db, row.recipe))
        candidate = catalogue.load_renamed(db, row)
        examples = training_set.examples_in(db, row.recipe, suited)
    examples = with_copies_grouped(store, examples, suited)
    holdout = unseen_holdout(examples, seen, FILE_SCORED_ON, min(len(candidate.classes), 2))
    if comparison := compare(store, row.recipe, candidate, live, holdout):
        comparison["note"] += " That holds only if the file was not trained on these frames."
    with store.write() as db:
        db.execute(models.update().where(models.c.id == model_id).values(comparison=comparison))


def _answers(
    verdicts: dict[int, Verdict], model: Model, held: Sequence[Example], rejects: set[str]
) -> list[str]:
    """`rejects` are the classes that ought to be ejected. No verdict gives the answer ""."""

    def answer(verdict: Verdict, truth: str) -> str:
        if verdict.reject == (verdict.label in model.reject_classes):
            return verdict.label
        # Its class did not decide, as when it has a spot. So only its fate can be right or wrong.
        return truth if verdict.reject == (truth in rejects) else ""

    def usual(verdict: Verdict, truth: str) -> str:
        """A frame of many objects gets the answer that most of them get."""
        return Counter(answer(one, truth) for one in verdict.judged).most_common(1)[0][0]

    judged = _own_verdicts(held, verdicts)
    return [usual(judged[one], one.label) if one in judged else "" for one in held]


def _own_verdicts(held: Sequence[Example], verdicts: dict[int, Verdict]) -> dict[Example, Verdict]:
    """An object's is that of the region in its place, if the model found one there."""
    own, boxed = {}, defaultdict(list)
    for one in held:
        if one.frame_id in verdicts and one.box:
            boxed[one.frame_id].append(one)
        elif one.frame_id in verdicts:
            own[one] = verdicts[one.frame_id]
    for frame_id, examples in boxed.items():
        regions = [one for one in verdicts[frame_id].regions if verdicts[frame_id].per_object]
        found = match_boxes([r.box for r in regions if r.box], [e.box for e in examples if e.box])
        own |= {examples[at]: one for one, at in zip(regions, found, strict=True) if at is not None}
    return own


def _verdicts(store: Store, model: Model, frame_ids: list[int]) -> dict[int, Verdict]:
    """Of those frames that the model can read."""
    if not (described := training_set.describe(store, model.spec, frame_ids)):
        return {}
    if not model.needs_only_vectors_of(model):
        return {one: model.grade(*training_set.pictures(store, [one])) for one in described}
    vectors = np.array([one.rows[0] for [one] in described.values()])
    return dict(zip(described, model.grade_vectors(vectors), strict=True))


def score(
    classes: Sequence[str], truth: Sequence[str], answers: Sequence[str], groups: Sequence[str]
) -> dict[str, Any]:
    """The confusion matrix (rows are the truth), and the balanced error with a 95% interval.

    Each class's error rate gets a Jeffreys posterior. Frames of one group that fail together count
    as fewer frames, by the design effect of a cluster sample.
    An answer outside `classes`, such as "empty", is a mistake that has no column.
    """
    confusion = np.zeros((len(classes), len(classes)), int)
    for true, answer in zip(truth, answers, strict=True):
        if answer in classes:
            confusion[classes.index(true), classes.index(answer)] += 1
    totals = np.array([truth.count(name) for name in classes])
    present = totals > 0
    right, totals = confusion.diagonal()[present], totals[present]
    error = float(np.mean(1 - right / totals))
    labels, group = np.array(truth), np.array(groups)
    wrong = labels != np.array(answers)
    effects = [
        _design_effect(wrong[labels == c], group[labels == c]) for c in np.array(classes)[present]
    ]
    right, totals = right / effects, totals / effects
    draws = np.random.default_rng(0).beta(totals - right + 0.5, right + 0.5, (DRAWS, len(right)))
    low, high = np.quantile(draws.mean(axis=1), [0.025, 0.975])
    return {
        "confusion": confusion.tolist(),
        "balanced_error": error,
        "interval": [min(float(low), error), max(float(high), error)],
    }


def _design_effect(wrong: NDArray[np.bool_], groups: NDArray[np.str_]) -> float:
    """The error rate's variance going by its groups, over that of independent frames."""
    names, members = np.unique(groups, return_inverse=True)
    if len(names) < 2 or not wrong.var():
        return 1.0
    residuals = np.bincount(members, wrong - wrong.mean())
    by_group = np.square(residuals).sum() * len(names) / (len(names) - 1)
    few_groups = (stdtrit(len(names) - 1, 0.975) / ndtri(0.975)) ** 2  # so that variance is unsure
    effect = few_groups * by_group / (len(wrong) * wrong.var(ddof=1))
    return float(np.clip(effect, 1, len(wrong) / len(names)))
