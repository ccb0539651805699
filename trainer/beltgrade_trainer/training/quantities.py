"""Learning a recipe's lab results as a quantity, and comparing models by it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.errors import BeltgradeError
from beltgrade.features.changes import evenly
from beltgrade.model.grading import Model
from beltgrade.model.limits import Limit
from beltgrade.model.verdict import Verdict
from beltgrade.quantity.fitting import Bags
from beltgrade.quantity.names import FEWEST_BAGS
from beltgrade.quantity.training import CHANGED_FRAMES, with_quantity
from beltgrade.quantity.wording import describe_quantity
from beltgrade_trainer.fleet.lab_results import LabQuantity, lab_quantity, measured_frames
from beltgrade_trainer.fleet.recipes import add_limit, get_recipe
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.training import training_set
from beltgrade_trainer.training.holdout import Example

_MOST_ROWS = 20_000  # frames or objects, of the newest bags


def learn_quantity(
    store: Store,
    model: Model,
    recipe: str,
    name: str,
    rows_of: Mapping[Example, list[Floats]],
    trained_on: Sequence[Example],
    pool: Sequence[Floats],
) -> tuple[Model, list[Example]]:
    """The model with the quantity, if enough bags can be used, and the examples that taught it.

    Bags that were to be held out teach it too, if the rest are too few.
    """
    with store.read() as db:
        results = measured_frames(db, recipe)
    for examples in (trained_on, list(rows_of)):
        measured = [one for one in examples if one.frame_id in results and not one.box]
        taught = [(one, rows) for one in measured for rows in rows_of[one]][-_MOST_ROWS:]
        bags = _bags([one for one, _ in taught], results)
        if not bags.shortage:
            break
    else:
        return model, []
    others = [rows for one in trained_on if one.frame_id not in results for rows in rows_of[one]]
    frames = training_set.pictures(store, evenly([e.frame_id for e in measured], CHANGED_FRAMES))
    described = [rows for _, rows in taught]
    return with_quantity(model, name, described, bags, others, pool, frames), measured


def settle_quantity(store: Store, recipe: Row, lab: LabQuantity, model: Model) -> str:
    """Have the estimate eject where no class can, and say what was learned, after a space."""
    lacks_class = lab.above in recipe.reject_classes and lab.above not in model.classes
    if model.quantity is None:
        if lacks_class and len(model.classes) == 1:
            raise BeltgradeError(
                f"no bag is over the lab limit, and too few can be used to learn {lab.name}; "
                "import more results"
            )
        return f" It has not learned {lab.name}, as too few bags can be used."
    said = f" {describe_quantity(model.quantity, model.spec.example_noun)}"
    if not lacks_class:
        return said
    if not model.quantity.is_informative:
        raise BeltgradeError(f"no bag is over the lab limit, so only an estimate can eject.{said}")
    with store.write() as db:
        limits = get_recipe(db, recipe.name).limits
        if any(Limit.parse(text).measurement in model.quantity.names for text in limits):
            return said
        add_limit(db, recipe.name, str(lab.limit), actor=audit.TRAINER)
    return f"{said} No bag was over the lab limit, so the recipe now ejects {lab.limit}."


def _bags(examples: Sequence[Example], results: Mapping[int, float]) -> Bags:
    """Bags of one lot are near relatives, so lots are held out whole where there are enough."""
    groups = [one.group for one in examples]
    if len(set(groups)) < 2 * FEWEST_BAGS:
        groups = [str(one.bag) for one in examples]
    return Bags.of([results[one.frame_id] for one in examples], groups)


def compare_quantity(
    store: Store,
    recipe: str,
    held: Sequence[Example],
    verdicts: Mapping[str, Mapping[int, Verdict]],
) -> dict[str, Any] | None:
    """Each model's mean miss of the held-out bags' results. `verdicts` are by model, then frame."""
    with store.read() as db:
        quantity, results = lab_quantity(db, recipe), measured_frames(db, recipe)
    measured = [one for one in held if one.frame_id in results and not one.box]
    if not (quantity and measured):
        return None

    def error(own: Mapping[int, Verdict]) -> float | None:
        seen = [e for e in measured if e.frame_id in own]
        if not (seen := [e for e in seen if quantity.name in own[e.frame_id].measurements]):
            return None
        bags = Bags.of([results[one.frame_id] for one in seen], [str(one.bag) for one in seen])
        estimates = np.array([own[one.frame_id].measurements[quantity.name] for one in seen])
        return float(np.abs(bags.means(estimates) - bags.values).mean())

    errors = {side: error(own) for side, own in verdicts.items()}
    facts = {"name": quantity.name, "bags": len({one.bag for one in measured})}
    return facts | errors if any(one is not None for one in errors.values()) else None
