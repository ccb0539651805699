"""Recipes: one product each, with its classes. Names may hold any character, so go in the query."""

from typing import Annotated, Literal

from fastapi import APIRouter
from pydantic import Field

from beltgrade_protocol.orders import MAX_MODEL_BYTES
from beltgrade_trainer.api_types import Line, Name, RequestBody
from beltgrade_trainer.fleet import backbones, recipes
from beltgrade_trainer.labels import good_product, renaming
from beltgrade_trainer.training.learning import Learning, get_learning, latest_learning
from beltgrade_trainer.web.access import (
    Admin,
    Asked,
    Operator,
    Reading,
    State,
    Upload,
    Viewer,
    file_body,
)

router = APIRouter(tags=["Recipes"])

Preset = Literal["bulk", "parts", "paper"]
Classes = Annotated[list[Name], Field(max_length=50)]


class NewRecipe(RequestBody):
    name: Name
    classes: Classes = Field(min_length=1)
    reject_classes: Classes
    preset: Preset = "bulk"
    automatic: bool = Field(False, description="Roll better models out without approval.")


class Ejection(RequestBody):
    classes: Classes | None = None
    reject_classes: Classes | None = None
    limits: list[Line] | None = Field(None, max_length=50, examples=[["length_mm<4.5"]])


class Renaming(RequestBody):
    name: Name
    of_class: Name | None = Field(None, description="Rename this class, and not the recipe.")


class RecipeChange(Ejection):
    was: Ejection | None = Field(None, description="Refuse with 409 unless these still hold.")
    automatic: bool | None = None
    preset: Preset | None = None
    trial_frames: int | None = Field(None, description="Compared at each stage of a rollout.")


class NewLearning(RequestBody):
    board: Name
    recipe: Name = Field(description="A new one, or one of good product alone.")
    preset: Preset = Field("bulk", description="For a new recipe.")
    frames: int = good_product.MOST_FRAMES
    seconds: float = Field(good_product.DEFAULT_WINDOW_S, description="The frames span this.")


@router.get("/recipes")
def list_recipes(_: Viewer, db: Reading) -> list[recipes.RecipeSummary]:
    return recipes.list_recipes(db)


@router.post("/recipes", status_code=204)
def add_recipe(body: NewRecipe, state: State, caller: Admin) -> None:
    """A belt on a recipe with no model ejects nothing, and collects frames to label."""
    with state.store.write() as db:
        recipes.create_recipe(db, actor=caller.name, **body.model_dump())


@router.put("/recipes", status_code=204)
def edit_recipe(recipe: Name, body: RecipeChange, state: State, caller: Admin) -> None:
    """Keys that are left out stay as they are.

    Given reject classes or limits, the newest model is offered again with them, as a candidate.
    """
    with state.store.write() as db:
        recipes.change_recipe(db, recipe, actor=caller.name, **body.model_dump(exclude_none=True))


@router.post("/recipes/backbone", status_code=204, **file_body(MAX_MODEL_BYTES))
def add_backbone(
    recipe: Name, state: State, caller: Admin, data: Upload, name: Line = "the file"
) -> None:
    """Give the recipe's next models this pretrained ONNX network, as one more descriptor."""
    from beltgrade.io.networks import parse_backbone  # here, so that `serve` starts without numba

    backbone = parse_backbone(data, name)
    with state.store.write() as db:
        backbones.set_backbone(db, recipe, backbone, name, actor=caller.name)


@router.delete("/recipes/backbone", status_code=204)
def remove_backbone(recipe: Name, state: State, caller: Admin) -> None:
    with state.store.write() as db:
        backbones.set_backbone(db, recipe, None, actor=caller.name)


@router.post("/recipes/rename", status_code=204)
def rename(recipe: Name, body: Renaming, state: State, caller: Admin) -> None:
    """Rename a recipe that no belt runs, or a class."""
    with state.store.write() as db:
        if body.of_class is None:
            renaming.rename_recipe(db, recipe, body.name, actor=caller.name)
        else:
            renaming.rename_class(db, recipe, body.of_class, body.name, actor=caller.name)


@router.post("/learnings", status_code=202)
def learn_good_product(body: NewLearning, state: State, caller: Admin, asked: Asked) -> Learning:
    """Put a belt on the recipe, label what it is running as good, and train a candidate."""
    with state.store.write() as db:
        started = good_product.start(db, actor=caller.name, intent=asked, **body.model_dump())
        return get_learning(db, started)


@router.get("/learnings/latest")
def get_latest_learning(recipe: Name, _: Viewer, db: Reading) -> Learning | None:
    return latest_learning(db, recipe)


@router.delete("/learnings/{learning_id}", status_code=204)
def cancel_learning(learning_id: int, state: State, caller: Operator) -> None:
    """Stop gathering, and take the label away from the frames so far."""
    with state.store.write() as db:
        good_product.cancel(db, learning_id, actor=caller.name)
