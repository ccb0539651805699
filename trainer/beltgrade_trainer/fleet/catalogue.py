"""Every model that a recipe has had. None is ever deleted."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, or_, select

from beltgrade.errors import BeltgradeError
from beltgrade_protocol.orders import MAX_MODEL_BYTES
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.database import upsert
from beltgrade_trainer.store.lookup import Row, any_row, find, newest
from beltgrade_trainer.store.schema import deployments, model_files, models, recipes

if TYPE_CHECKING:
    from beltgrade.model.grading import Model

OBJECTS_PRESET = "parts"


def get_model(db: Connection, model_id: int) -> Row:
    return find(db, models, model_id)


def named_model(db: Connection, name: str) -> Row:
    """By its number or, given a recipe, the newest that is on its way, or else the live one."""
    if name.isascii() and name.isdigit() and len(name) < 20:
        try:
            return get_model(db, int(name))
        except NotFound:
            if not any_row(db, recipes.c.name == name):  # varieties have names such as 1121
                raise
    recipe = find(db, recipes, name)
    if (model := pending_model(db, recipe) or current_model(db, recipe)) is None:
        raise NotFound(f"{name!r} has no candidate and no live model; train one")
    return model


def model_data(db: Connection, model_id: int) -> bytes:
    return model_file(db, get_model(db, model_id).sha256)


def load_model(db: Connection, digest: str) -> Model:
    return parse(model_file(db, digest))


def load_renamed(db: Connection, row: Row) -> Model:
    """A stored model, with its classes named as its recipe names them now."""
    from beltgrade.model.renaming import with_class_names

    return with_class_names(load_model(db, row.sha256), row.summary.get("renamed", {}))


def is_deployed(db: Connection, board: str, digest: str) -> bool:
    """A board may fetch only the models that it has been sent."""
    names_it = or_(deployments.c.model == digest, deployments.c.shadow == digest)
    return any_row(db, deployments.c.board == board, names_it)


def current_model(db: Connection, recipe: Row) -> Row | None:
    """The live model or, before there is one, the latest that is on its way."""
    if recipe.live_model_id is not None:
        return get_model(db, recipe.live_model_id)
    return pending_model(db, recipe)


def pending_model(db: Connection, recipe: Row) -> Row | None:
    is_pending = models.c.state.in_(("candidate", "rolling out"))
    return newest(db, models, models.c.recipe == recipe.name, is_pending)


def finds_objects(db: Connection, recipe: Row, preset: str | None = None) -> bool:
    """Whether the recipe's next model judges single objects. `preset` is one that it is to get.

    Training keeps to the current model's features, and an uploaded one's may be of any preset.
    """
    preset, model = preset or recipe.preset, current_model(db, recipe)
    if model and model.summary["preset"] == preset and "finds_objects" in model.summary:
        return bool(model.summary["finds_objects"])
    return preset == OBJECTS_PRESET


def model_numbers(db: Connection) -> dict[tuple[str, str], int]:
    """By recipe and hash, which is how boards name a model."""
    known = db.execute(select(*models.c["recipe", "sha256", "id"]).order_by(models.c.id))
    former = {row.name: row.former_names for row in db.execute(recipes.select())}
    return {
        (name, digest): number
        for recipe, digest, number in known
        for name in (recipe, *former.get(recipe, ()))
    }


def present_recipe(db: Connection, name: str, digest: str | None) -> str:
    """What the recipe is called now, which a board ran under this name and with this model."""
    known = db.execute(select(*recipes.c["name", "former_names"]).order_by(recipes.c.name)).all()
    names = [one.name for one in known if one.name == name]
    names += [one.name for one in known if name in one.former_names]
    owners = set(db.scalars(select(models.c.recipe).where(models.c.sha256 == digest)))
    return str(next(chain((one for one in names if one in owners), names), name))


@lru_cache(maxsize=6)  # with a backbone, each may be 60 MB
def parse(data: bytes) -> Model:
    # Imported here, so that ingest and most commands do without numba.
    from beltgrade.model.file import parse_model

    if len(data) > MAX_MODEL_BYTES:
        raise BeltgradeError(f"boards take models of up to {MAX_MODEL_BYTES // 10**6} MB")
    return parse_model(data)


def add_candidate(
    db: Connection,
    recipe: Row,
    data: bytes,
    *,
    actor: str,
    origin: str,
    trained_on: Sequence[int] = (),
    comparison: dict[str, Any] | None = None,
    preset: str | None = None,
) -> int:
    """Store a model, in place of any candidate that nobody has approved.

    `preset` is the one that it was trained for, if that is not the recipe's.
    """
    model, digest = parse(data), sha256(data)
    scores = model.scores
    summary = {
        "classes": list(model.classes),
        "reject_classes": list(model.reject_classes),
        "limits": [str(limit) for limit in model.rules.limits],
        "measurements": list(model.measurements),
        "finds_objects": model.finds_objects,
        "limits_alone": model.only_measures,
        "tile_size_px": model.required_size_px,
        "mm_per_px": model.geometry.mm_per_px,
        "correction": model.geometry.correction,
        "fingerprint": model.spec.fingerprint,
        "preset": preset or recipe.preset,
        "confusion": [[float(count) for count in row] for row in scores.confusion],
        "balanced_error": scores.balanced_error,
        "good_lost": model.trade_off(model.sensitivity)[0],
        "labelled": scores.labelled,
        "unlabelled": scores.unlabelled,
        "pseudo_labelled": scores.pseudo_labelled,
        "note": scores.note,
        "backbone": model.spec.backbone and model.spec.backbone.name,
        "bytes": len(data),
    }
    if quantity := model.quantity:
        shown = quantity.model_dump(include={"name", "bags", "error", "precision"})
        summary["quantity"] = shown | {"is_informative": quantity.is_informative}
    db.execute(upsert(db, model_files).values(sha256=digest, data=data).on_conflict_do_nothing())
    withdraw_candidates(db, recipe.name)
    insert = models.insert().values(
        recipe=recipe.name,
        sha256=digest,
        state="candidate",
        origin=origin,
        actor=actor,
        created_s=time.time(),
        summary=summary,
        comparison=comparison,
        trained_on=list(trained_on),
    )
    model_id: int = db.execute(insert.returning(models.c.id)).scalar_one()
    detail = f"model {model_id} ({digest[:12]}), from {origin}"
    audit.record(db, actor, "add model", detail, recipe=recipe.name)
    return model_id


def withdraw_candidates(db: Connection, recipe: str) -> None:
    waiting = models.update().where(models.c.recipe == recipe, models.c.state == "candidate")
    db.execute(waiting.values(state="superseded"))


def find_same(db: Connection, recipe: str, data: bytes) -> int | None:
    """The id of this very model, if it is live or on its way already."""
    same = select(models.c.id).where(
        models.c.recipe == recipe,
        models.c.sha256 == sha256(data),
        models.c.state.in_(("candidate", "rolling out", "live")),
    )
    model_id: int | None = db.scalar(same)
    return model_id


def model_file(db: Connection, digest: str) -> bytes:
    data: bytes | None = db.scalar(select(model_files.c.data).where(model_files.c.sha256 == digest))
    if data is None:
        raise NotFound(f"the trainer does not have the model {digest[:12]}")
    return data
