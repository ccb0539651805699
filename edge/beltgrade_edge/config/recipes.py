"""A recipe: the model, sensitivity, reject classes and limits for one product."""

import hashlib
from dataclasses import dataclass

from beltgrade.errors import BeltgradeError
from beltgrade.model.file import read_model
from beltgrade.model.grading import Model
from beltgrade_edge.config.schema import RecipeConfig


@dataclass(frozen=True)
class Recipe:
    name: str
    model: Model | None  # with the recipe's settings applied
    model_id: str | None
    missing: bool = False  # it should have a model, but that is lost or damaged


def load_recipe(name: str, config: RecipeConfig, threads: int = 1) -> Recipe:
    if config.model is None:
        return Recipe(name, None, None)
    model = read_model(config.model)
    model_id = hashlib.sha256(config.model.read_bytes()).hexdigest()
    return Recipe(name, configured(model, config, threads), model_id)


def configured(model: Model, config: RecipeConfig, threads: int) -> Model:
    model = model.with_settings(config.reject, config.sensitivity, threads, config.eject_if)
    if len(model.classes) > 1 and not (model.reject_classes or model.rules.limits):
        raise BeltgradeError(
            f"which of {', '.join(model.classes)} should be ejected? Pass --reject CLASS, or put "
            f'reject = ["{model.classes[-1]}"] beside the model in the config'
        )
    return model
