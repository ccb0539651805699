"""What a recipe asks to eject, and how a model differs from that or is made to follow it.

Belts eject what their model says. So a recipe's reject classes and limits are only a wish, until a
model that holds them has been approved and has reached the belts.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field
from sqlalchemy import Connection, select

from beltgrade.errors import BeltgradeError
from beltgrade.model.limits import COUNT, SIZES_MM, SIZES_PX, Limit, match_limits
from beltgrade.quantity.names import quantity_name
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.store.lookup import Row, newest
from beltgrade_trainer.store.schema import lab_limits, models

if TYPE_CHECKING:
    from beltgrade.model.grading import Model

MAX_LIMITS = 16
_OF_OBJECTS = [*SIZES_MM, *SIZES_PX, COUNT]


class Difference(Answer):
    text: str = Field(description='It follows a subject: "passes broken, which the recipe ejects".')
    needs_training: bool = Field(False, description="Other settings alone cannot mend it.")


def measurable(db: Connection, recipe: Row, preset: str | None = None) -> list[str]:
    """The names that a limit may use: what its model measures, or its next one will."""
    preset = preset or recipe.preset
    model = catalogue.pending_model(db, recipe) or catalogue.current_model(db, recipe)
    names = _OF_OBJECTS if catalogue.finds_objects(db, recipe, preset) else []
    if model and model.summary["preset"] == preset:
        names = model.summary.get("measurements", names)
    lab = db.scalars(select(lab_limits.c.measurement).where(lab_limits.c.recipe == recipe.name))
    return list(dict.fromkeys([*names, *map(quantity_name, lab)]))


def clean_limits(
    db: Connection, recipe: Row, texts: Iterable[str], preset: str | None
) -> list[str]:
    """Refuses limits that would never eject, or would eject everything."""
    limits = list(dict.fromkeys(map(Limit.parse, texts)))
    if len(limits) > MAX_LIMITS:
        raise BeltgradeError(f"a recipe can have at most {MAX_LIMITS} limits")
    names = measurable(db, recipe, preset)
    if (new := [limit for limit in limits if str(limit) not in recipe.limits]) and not names:
        raise BeltgradeError(
            f"{recipe.name!r} measures nothing; sizes need a recipe of separate parts"
        )
    match_limits(new, names)
    for under in (limit for limit in limits if limit.side == "<"):
        for over in (limit for limit in limits if limit.side == ">"):
            if over.measurement == under.measurement and over.value <= under.value:
                raise BeltgradeError(f"{under} and {over} would eject everything; swap the two")
    return [str(limit) for limit in limits]


def conformed(model: Model, recipe: Row) -> Model:
    """The model with the recipe's reject classes, and those of its limits that it can measure."""
    measured = model.measurements
    return model.with_settings(
        reject_classes=_wanted_rejects(model.classes, model.reject_classes, recipe),
        limits=[text for text in recipe.limits if Limit.parse(text).measurement in measured],
    )


def differences(summary: Mapping[str, Any], recipe: Row) -> list[Difference]:
    """How what the model of this summary ejects departs from what the recipe asks."""
    renamed = summary.get("renamed", {})
    classes, ejected = (
        [renamed.get(name, name) for name in summary[key]] for key in ("classes", "reject_classes")
    )
    wanted, limits = _wanted_rejects(classes, ejected, recipe), summary.get("limits", [])
    lacking = [text for text in recipe.limits if text not in limits]
    measured = summary.get("measurements", _OF_OBJECTS)
    unmeasured = [text for text in lacking if Limit.parse(text).measurement not in measured]
    by_settings = {
        "passes {}, which the recipe ejects": _without(wanted, ejected)
        + _without(lacking, unmeasured),
        "ejects {}, which the recipe passes": _without(ejected, wanted)
        + _without(limits, recipe.limits),
        "still says {}": [f"{old} for {new}" for old, new in renamed.items()],
    }
    by_training = {
        "has not learned {}, which the recipe ejects": _without(recipe.reject_classes, classes),
        "cannot measure {}, which the recipe ejects": unmeasured,
    }
    return [
        Difference(text=text.format(", ".join(names)), needs_training=found is by_training)
        for found in (by_settings, by_training)
        for text, names in found.items()
        if names
    ]


def offer_conformed(db: Connection, recipe: Row, *, actor: str, sets_limits: bool = False) -> None:
    """Offer the newest model again as the recipe now wants it, unless it is that way already.

    The recipe has not yet taken on the limits of an upload that waits for approval. So those stay,
    unless the edit `sets_limits`.
    """
    from beltgrade.model.file import model_bytes

    base = catalogue.pending_model(db, recipe) or catalogue.current_model(db, recipe)
    if base is None:
        return

    def unchanged(row: Row | None) -> bool:
        return bool(row and model_bytes(catalogue.load_model(db, row.sha256)) == data)

    model = catalogue.load_renamed(db, base)
    keeps_limits = (base.origin, base.state) == ("file", "candidate") and not sets_limits
    own = model.rules.limits if keeps_limits else None
    data = model_bytes(conformed(model, recipe).with_settings(limits=own))
    if unchanged(base):
        return
    approved = (models.c.recipe == recipe.name) & models.c.state.in_(("rolling out", "live"))
    if unchanged(newest(db, models, approved)):  # a change was taken back before it was approved
        catalogue.withdraw_candidates(db, recipe.name)
        return
    # The copy of a candidate needs the same scrutiny as the candidate did.
    is_new = base.state == "candidate"
    catalogue.add_candidate(
        db,
        recipe,
        data,
        actor=actor,
        origin=base.origin if is_new else "settings",
        trained_on=base.trained_on,
        comparison=base.comparison if is_new else None,
        preset=base.summary["preset"],
    )


def _wanted_rejects(classes: Iterable[str], ejected: Iterable[str], recipe: Row) -> list[str]:
    """A class that the recipe does not name stays as it is, so nothing starts to pass unasked."""
    wanted = {*recipe.reject_classes, *_without(ejected, recipe.classes)}
    return [name for name in classes if name in wanted]


def _without(names: Iterable[str], others: list[str]) -> list[str]:
    return [name for name in names if name not in others]
