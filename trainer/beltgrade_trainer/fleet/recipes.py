"""A recipe is one product: its classes, which of them are ejected, and its live model."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, func, select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.api_types import Answer, Name, RequestBody
from beltgrade_trainer.errors import Outdated
from beltgrade_trainer.fleet import catalogue, ejection
from beltgrade_trainer.fleet.backbones import backbone_name
from beltgrade_trainer.fleet.lab_results import learnable_quantity
from beltgrade_trainer.fleet.names import clean_name, match_class
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.lookup import Row, any_row, find, not_created
from beltgrade_trainer.store.schema import boards, frames, lab_limits, models, objects, recipes

MAX_CLASSES = 32
DEFAULT_PRESET = "bulk"
DEFAULT_TRIAL_FRAMES = 150
TRIAL_FRAMES = range(10, 1_000_001)
FEWEST_LABELS = 2  # of each class
FEWEST_GOOD_ALONE = 20


class LabLimit(RequestBody):
    measurement: Name = Field(description='The heading of the lab\'s column, such as "% broken".')
    limit: float
    at_or_below: Name = Field(description="The class of a bag that is within the limit.")
    above: Name


class RecipeSummary(Answer):
    name: str
    preset: str
    finds_objects: bool = Field(description="Its models judge single objects, not whole frames.")
    classes: list[str]
    reject_classes: list[str] = Field(description="As asked. `models` says what belts eject.")
    limits: list[str] = Field(description='As asked, such as "length_mm<4.5".')
    measurements: list[str] = Field(description="Those that a limit may use.")
    automatic: bool
    live_model_id: int | None
    has_candidate: bool = Field(description="A model is waiting for a decision.")
    belts: list[str]
    labelled: dict[str, int] = Field(description="Frames and single objects, by class.")
    unlabelled: int
    can_train: bool = Field(description="It has enough labels, or limits and frames.")
    lab_limit: LabLimit | None
    backbone: str | None = Field(description="The pretrained network that its next model reads.")


def list_recipes(db: Connection, only: str | None = None) -> list[RecipeSummary]:
    counts, listed = label_counts(db, only), recipes.select().order_by(recipes.c.name)
    if only is not None:
        listed = listed.filter_by(name=only)
    belts = defaultdict(list)
    for board in db.execute(select(*boards.c["name", "recipe"]).where(~boards.c.retired)):
        belts[board.recipe].append(board.name)
    waiting = set(db.scalars(select(models.c.recipe).where(models.c.state == "candidate")))
    limits = {
        row.recipe: LabLimit.model_validate(row, from_attributes=True)
        for row in db.execute(lab_limits.select())
    }
    return [
        RecipeSummary.of(
            row,
            finds_objects=catalogue.finds_objects(db, row),
            backbone=backbone_name(db, row),
            has_candidate=row.name in waiting,
            belts=sorted(belts[row.name]),
            labelled={name: counts[row.name].get(name, 0) for name in row.classes},
            unlabelled=counts[row.name].get(None, 0),
            can_train=shortage(db, row, counts[row.name]) is None
            or learns_limits_alone(db, row, counts[row.name]),
            measurements=ejection.measurable(db, row),
            lab_limit=limits.get(row.name),
        )
        for row in db.execute(listed).all()
    ]


def label_counts(db: Connection, only: str | None = None) -> dict[str, Counter[str | None]]:
    """By recipe: its frames and single objects of each class, and under None its other frames."""
    counts: dict[str, Counter[str | None]] = defaultdict(Counter)
    for table in (frames, objects):
        by_label = table.c.recipe, table.c.label
        counting = select(*by_label, func.count()).group_by(*by_label)
        if table is objects:
            counting = counting.where(objects.c.label.is_not(None))
        if only is not None:
            counting = counting.filter_by(recipe=only)
        for recipe, label, count in db.execute(counting):
            counts[recipe][label] += count
    return counts


def learns_limits_alone(db: Connection, recipe: Row, counts: Mapping[str | None, int]) -> bool:
    """Sizes need no labels. But such a model must not replace one that has learned from some."""
    if not (recipe.limits and counts.get(None) and catalogue.finds_objects(db, recipe)):
        return False
    current = catalogue.current_model(db, recipe)
    return current is None or bool(current.summary.get("limits_alone"))


def shortage(db: Connection, recipe: Row, counts: Mapping[str | None, int]) -> str | None:
    """Why so many frames of each class are too few to train on, or None if they will do."""
    enough = [name for name, count in counts.items() if name and count >= FEWEST_LABELS]
    if len(enough) >= 2:
        return None
    needs = f"{FEWEST_LABELS} labels each of two classes"
    # A model of good product alone must not take the place of one that knows reject classes.
    current = catalogue.current_model(db, recipe)
    known = set(current.summary["classes"] if current else recipe.classes)
    if (lab := learnable_quantity(db, recipe.name)) and enough == [lab.at_or_below]:
        known -= {lab.above}  # its estimate will eject what is over the lab's limit
    if len(known) == 1:
        needs = f"{FEWEST_GOOD_ALONE} labels of good product"
        if (
            enough
            and enough[0] not in recipe.reject_classes
            and counts[enough[0]] >= FEWEST_GOOD_ALONE
        ):
            return None
    has = ", ".join(f"{counts[name]} {name}" for name in sorted(filter(None, counts))) or "none"
    return f"training needs {needs}, and {recipe.name!r} has {has}"


def missing_recipes(db: Connection) -> list[str]:
    """Advice on each recipe that boards run and the trainer does not have."""
    unknown = boards.c.recipe.not_in(select(recipes.c.name))
    run = select(boards.c.recipe).where(~boards.c.retired, boards.c.recipe.is_not(None), unknown)
    return [not_created(name) for name in db.scalars(run.distinct().order_by(boards.c.recipe))]


def get_recipe(db: Connection, name: str) -> Row:
    return find(db, recipes, name)


def create_recipe(
    db: Connection,
    name: str,
    *,
    actor: str,
    classes: Sequence[str] = (),
    reject_classes: Sequence[str] = (),
    preset: str = DEFAULT_PRESET,
    automatic: bool = False,
) -> str:
    """Start a recipe from nothing. Until it has a model, its boards only collect."""
    name = clean_name(name, "recipe")
    if any_row(db, recipes.c.name == name):
        raise BeltgradeError(f"there is a recipe {name!r} already; choose another name")
    _check_preset(preset)
    known = _distinct(classes or reject_classes)
    settings = {
        "classes": known,
        "reject_classes": _among(reject_classes, known),
        "preset": preset,
        "automatic": automatic,
    }
    db.execute(
        recipes.insert().values(
            name=name, trial_frames=DEFAULT_TRIAL_FRAMES, created_s=time.time(), **settings
        )
    )
    audit.record(db, actor, "create recipe", _in_words(settings), recipe=name)
    return name


def ensure_recipe(db: Connection, name: str, *, actor: str) -> Row:
    name = clean_name(name, "recipe")
    if not any_row(db, recipes.c.name == name):
        create_recipe(db, name, actor=actor)
    return get_recipe(db, name)


def change_recipe(
    db: Connection,
    name: str,
    *,
    actor: str,
    classes: Sequence[str] | None = None,
    reject_classes: Sequence[str] | None = None,
    automatic: bool | None = None,
    trial_frames: int | None = None,
    preset: str | None = None,
    limits: Sequence[str] | None = None,
    was: Mapping[str, Any] | None = None,
) -> None:
    """Change what is given. Reject classes and limits reach boards as a candidate, like any model.

    `was` holds settings as the caller saw them. If one has changed since, nothing is changed.
    """
    recipe = get_recipe(db, name)
    if stale := {
        key: now for key, old in (was or {}).items() if (now := getattr(recipe, key)) != old
    }:
        raise Outdated(f"{name} was edited meanwhile ({_in_words(stale)}); nothing was changed")
    is_asked = reject_classes is not None or limits is not None
    _store_changes(
        db,
        recipe,
        actor,
        classes,
        reject_classes,
        automatic=automatic,
        trial_frames=trial_frames,
        preset=preset,
        limits=None if limits is None else ejection.clean_limits(db, recipe, limits, preset),
    )
    if is_asked:
        sets_limits = limits is not None
        ejection.offer_conformed(db, get_recipe(db, name), actor=actor, sets_limits=sets_limits)


def add_classes(db: Connection, name: str, classes: Iterable[str], *, actor: str) -> None:
    change_recipe(db, name, actor=actor, classes=[*get_recipe(db, name).classes, *classes])


def add_limit(db: Connection, name: str, limit: str, *, actor: str) -> None:
    """For the model that is being trained. No other is offered with it."""
    recipe = get_recipe(db, name)
    _store_changes(db, recipe, actor, None, None, limits=[*recipe.limits, limit])


def adopt_settings(db: Connection, model: Row, *, actor: str) -> None:
    """The recipe takes a model's new classes, and its rejects and limits if it names none."""
    recipe, summary = get_recipe(db, model.recipe), model.summary
    renamed = summary.get("renamed", {})
    new = [name for name in summary["classes"] if renamed.get(name, name) not in recipe.classes]
    rejects = [
        renamed.get(name, name)
        for name in summary["reject_classes"]
        if name in new or not recipe.reject_classes
    ]
    classes, limits = [*recipe.classes, *new], recipe.limits or summary.get("limits")
    _store_changes(db, recipe, actor, classes, [*recipe.reject_classes, *rejects], limits=limits)


def check_classes(recipe: Row, classes: Sequence[str]) -> None:
    """Refuses a model whose classes the recipe could not take on."""
    known = _distinct([*recipe.classes, *classes])
    if respelt := min(set(classes) - set(known), default=None):
        raise BeltgradeError(
            f"the model's class {respelt!r} is {match_class(respelt, known)!r} in "
            f"{recipe.name!r}; spell the two alike, or add the model to a new recipe"
        )


def _store_changes(
    db: Connection,
    recipe: Row,
    actor: str,
    classes: Sequence[str] | None,
    reject_classes: Sequence[str] | None,
    **given: Any,
) -> None:
    preset, trial_frames = given.get("preset"), given.get("trial_frames")
    if preset is not None:
        _check_preset(preset)
    if trial_frames is not None and trial_frames not in TRIAL_FRAMES:
        raise BeltgradeError(
            f"a trial takes from {TRIAL_FRAMES[0]} to {TRIAL_FRAMES[-1]:,} frames, "
            f"not {trial_frames}"
        )
    named = recipe.classes if classes is None else _distinct(classes)
    # People label by a class's number, so those that stay keep their order.
    known = [one for one in recipe.classes if one in named]
    dropped = set(recipe.classes) - set(known)  # mostly none, so that uploads count no labels
    if dropped and (orphans := dropped & label_counts(db, recipe.name)[recipe.name].keys()):
        raise BeltgradeError(f"frames are labelled {min(orphans)!r}; relabel them first")
    known += [one for one in named if one not in known]
    if reject_classes is None:
        reject_classes = [one for one in recipe.reject_classes if one in known]
    given = {"classes": known, "reject_classes": _among(reject_classes, known)} | given
    if changes := {k: new for k, new in given.items() if new not in (None, getattr(recipe, k))}:
        db.execute(recipes.update().where(recipes.c.name == recipe.name).values(changes))
        audit.record(db, actor, "change recipe", _in_words(changes), recipe=recipe.name)


def _check_preset(name: str) -> None:
    if name != DEFAULT_PRESET:
        # Imported here, so that most commands do without numba.
        from beltgrade.features.presets import preset

        preset(name)


def _distinct(names: Iterable[str]) -> list[str]:
    classes: list[str] = []
    for name in names:
        if match_class(name, classes) is None:
            classes.append(clean_name(name, "class"))
        if len(classes) > MAX_CLASSES:
            raise BeltgradeError(f"a recipe can have at most {MAX_CLASSES} classes")
    return classes


def _among(names: Iterable[str], classes: list[str]) -> list[str]:
    rejects = set()
    for name in names:
        if (match := match_class(name, classes)) is None:
            raise BeltgradeError(f"{name!r} is not among the classes ({', '.join(classes)})")
        rejects.add(match)
    if len(rejects) == len(classes) > 1:
        raise BeltgradeError("that would eject every class; leave at least one to pass")
    return [name for name in classes if name in rejects]


def _in_words(settings: dict[str, Any]) -> str:
    def show(value: object) -> object:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return (", ".join(value) or "none") if isinstance(value, list) else value

    return "; ".join(f"{key.replace('_', ' ')}: {show(value)}" for key, value in settings.items())
