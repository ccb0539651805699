"""Whether the evidence for a candidate is enough to do without a person."""

from sqlalchemy import Connection

from beltgrade_trainer.rollout.warnings import about_quantity, guessing_error
from beltgrade_trainer.store.lookup import Row, any_row, find
from beltgrade_trainer.store.schema import models

FEWEST_HELD_OUT = 10  # of each class; with fewer, a much worse model often draws level by luck


def doubt(db: Connection, recipe: Row, model: Row) -> str | None:
    """Why the trainer may not approve this candidate itself, or None if it may."""
    if _was_turned_down(db, model):
        return "the same model was rejected or rolled back before"
    live = None if recipe.live_model_id is None else find(db, models, recipe.live_model_id)
    if model.origin == "file":
        # A person chose it. But its scores prove nothing, as it may have seen any of the labels.
        return "it is not known what a model file was trained on" if live else None
    if live and set(live.summary["reject_classes"]) != set(model.summary["reject_classes"]):
        return "it ejects other classes than the live model"
    if live and set(live.summary.get("limits", ())) != set(model.summary.get("limits", ())):
        return "it has other limits than the live model"
    if len(model.summary["classes"]) == 1:
        return "good product alone cannot show what a model would miss"
    if not (comparison := model.comparison):
        return "there were no held-out labels to score it on"
    scores = comparison["candidate"]
    held_out = dict(zip(comparison["classes"], map(sum, scores["confusion"]), strict=True))
    summary = (live or model).summary
    classes = [summary.get("renamed", {}).get(name, name) for name in summary["classes"]]
    fewest, name = min((held_out.get(name, 0), name) for name in classes)
    if fewest < FEWEST_HELD_OUT:
        return f"it was scored on {fewest} labels of {name}, and each class needs {FEWEST_HELD_OUT}"
    if live is None:
        guessing = guessing_error(classes)
        return "it may be no better than guessing" if scores["interval"][1] >= guessing else None
    if comparison["live_model_id"] != live.id:
        return "it was compared with another model than the live one"
    if not comparison["by_lot"]:
        return "it was scored on lots seen in training, or on frames with no lot"
    if scores["balanced_error"] > comparison["live"]["balanced_error"]:
        return "it scored worse than the live model"
    if live.summary.get("quantity") and not model.summary.get("quantity"):
        return f"it does not estimate {live.summary['quantity']['name']}, as the live model does"
    return next(about_quantity(model), "").rstrip(".") or None


def _was_turned_down(db: Connection, model: Row) -> bool:
    """Training again on the same labels can give the very same model."""
    same = models.c.recipe == model.recipe, models.c.sha256 == model.sha256
    return any_row(db, *same, models.c.state.in_(("rejected", "rolled back")))
