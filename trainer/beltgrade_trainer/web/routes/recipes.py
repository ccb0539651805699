"""Recipes: one product each, with its classes. Names may hold any character, so go in the query."""

from collections import defaultdict
from typing import Annotated, Literal

from fastapi import APIRouter
from pydantic import Field
from sqlalchemy import func, select

from beltgrade_trainer.answers import Answer, Name, RequestBody
from beltgrade_trainer.fleet.recipes import change_recipe, create_recipe
from beltgrade_trainer.labels.lab import Limit
from beltgrade_trainer.store.dashboard_schema import lab_limits
from beltgrade_trainer.store.schema import boards, frames, models, recipes
from beltgrade_trainer.web.access import Admin, CurrentSite, Reading, Viewer

router = APIRouter(tags=["Recipes"])

Preset = Literal["bulk", "parts", "paper"]
Classes = Annotated[list[Name], Field(max_length=50)]


class NewRecipe(RequestBody):
    name: Name
    classes: Classes = Field(min_length=2)
    reject_classes: Classes
    preset: Preset = "bulk"
    automatic: bool = Field(False, description="Roll better models out without approval.")


class RecipeChange(RequestBody):
    classes: Classes | None = None
    reject_classes: Classes | None = None
    automatic: bool | None = None
    preset: Preset | None = None
    trial_frames: int | None = Field(None, description="Compared at each stage of a rollout.")


class Recipe(Answer):
    name: str
    preset: str
    classes: list[str]
    reject_classes: list[str]
    automatic: bool
    live_model_id: int | None
    has_candidate: bool = Field(description="A model is waiting for a decision.")
    belts: list[str]
    labelled: dict[str, int] = Field(description="Frames, by class.")
    unlabelled: int
    lab_limit: Limit | None


@router.get("/recipes")
def list_recipes(_: Viewer, db: Reading) -> list[Recipe]:
    counts: dict[str, dict[str | None, int]] = defaultdict(dict)
    by_label = frames.c.recipe, frames.c.label
    for recipe, label, count in db.execute(select(*by_label, func.count()).group_by(*by_label)):
        counts[recipe][label] = count
    belts = defaultdict(list)
    for board in db.execute(select(*boards.c["name", "recipe"]).where(~boards.c.retired)):
        belts[board.recipe].append(board.name)
    waiting = set(db.scalars(select(models.c.recipe).where(models.c.state == "candidate")))
    limits = {
        row.recipe: Limit.model_validate(row, from_attributes=True)
        for row in db.execute(lab_limits.select())
    }
    return [
        Recipe.of(
            row,
            has_candidate=row.name in waiting,
            belts=sorted(belts[row.name]),
            labelled={name: counts[row.name].get(name, 0) for name in row.classes},
            unlabelled=counts[row.name].get(None, 0),
            lab_limit=limits.get(row.name),
        )
        for row in db.execute(recipes.select().order_by(recipes.c.name))
    ]


@router.post("/recipes", status_code=204)
def add_recipe(wanted: NewRecipe, site: CurrentSite, caller: Admin) -> None:
    """A belt on a recipe with no model ejects nothing, and collects frames to label."""
    with site.store.write() as db:
        create_recipe(db, actor=caller.name, **wanted.model_dump())


@router.put("/recipes", status_code=204)
def edit_recipe(recipe: Name, wanted: RecipeChange, site: CurrentSite, caller: Admin) -> None:
    """Keys that are left out stay as they are."""
    with site.store.write() as db:
        change_recipe(db, recipe, actor=caller.name, **wanted.model_dump())
