"""The pretrained network that a recipe's next models read beside their preset."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sqlalchemy import Connection

from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.database import upsert
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import model_files, recipes

if TYPE_CHECKING:
    from beltgrade.features.descriptors.backbone import Backbone
    from beltgrade.model.grading import Model

_LONGEST_NAME = 100


def set_backbone(
    db: Connection, recipe: str, backbone: Backbone | None, name: str = "", *, actor: str
) -> None:
    """Belts get it inside the next model that is trained and approved. `name` is its file's."""
    find(db, recipes, recipe)
    stored, name = {}, "".join(filter(str.isprintable, name))[-_LONGEST_NAME:]
    if backbone:
        file = {"sha256": backbone.network.sha256, "data": backbone.network.graph}
        db.execute(upsert(db, model_files).values(file).on_conflict_do_nothing())
        stored = {"name": name or backbone.name, "block": backbone.model_dump(mode="json")}
    db.execute(recipes.update().where(recipes.c.name == recipe).values(backbone=stored))
    detail = f"backbone: {stored.get('name', 'none')}"
    audit.record(db, actor, "change recipe", detail, recipe=recipe)


def backbone_name(db: Connection, recipe: Row) -> str | None:
    if recipe.backbone is not None:
        return recipe.backbone.get("name") or None
    current = catalogue.current_model(db, recipe)
    return current.summary.get("backbone") if current else None


def next_backbone(db: Connection, recipe: Row, current: Model | None) -> Backbone | None:
    """Until one is set or removed, a recipe keeps that of its model, which may be an upload."""
    from beltgrade.features.descriptors.backbone import Backbone

    if recipe.backbone is None:
        return current.spec.backbone if current else None
    if not (block := recipe.backbone.get("block")):
        return None
    network = catalogue.model_file(db, block["network"])
    return Backbone.model_validate(block, context={"network": network})
