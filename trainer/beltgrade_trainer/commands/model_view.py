"""Printing a model: how it scored, and how its rollout stands."""

from sqlalchemy import Connection

from beltgrade_trainer.commands.output import note, plain, print_columns, print_rows
from beltgrade_trainer.fleet.ejection import differences
from beltgrade_trainer.rollout.overview import in_force, rollout_of
from beltgrade_trainer.rollout.warnings import read_cameras, warnings
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import recipes


def warn_about(db: Connection, model: Row) -> None:
    recipe = find(db, recipes, model.recipe)
    unlike = [f"it {one.text}." for one in differences(model.summary, recipe)]
    for text in (*warnings(model, recipe, read_cameras(db, recipe.name)), *unlike):
        note(f"Warning: {text}")


def note_in_force(db: Connection, name: str) -> None:
    """Name the belts that do not yet do as the recipe asks, or that may not."""
    recipe = find(db, recipes, name)
    for group in in_force(db, recipe):
        for one in group.differences:
            note(f"Note: the model on {', '.join(group.belts)} {one.text}.")
        if group.offline and group.model_id != recipe.live_model_id:
            model = f"model {group.model_id}" if group.model_id else "what it had"
            note(
                f"Note: offline, and keeping {model} until it is back: {', '.join(group.offline)}."
            )


def show_model(db: Connection, model: Row, as_json: bool) -> None:
    warn_about(db, model)
    rollout = rollout_of(db, model.id)
    if as_json:
        facts = {key: getattr(model, key) for key in ("recipe", "state", "sha256", "comparison")}
        facts["rollout"] = rollout and rollout.model_dump()
        print_rows([{"model": model.id} | facts | model.summary], True, "")
        return
    summary, comparison = model.summary, model.comparison
    print(plain(f"Model {model.id} of {model.recipe}: {model.state}"))
    is_good_alone = len(summary["classes"]) == 1 and not summary.get("limits_alone")
    no_class = "whatever is unlike good product" if is_good_alone else "no class"
    ejected = [*(summary["reject_classes"] or [no_class]), *summary.get("limits", ())]
    print(plain(f"Ejects: {', '.join(ejected)}"))
    if summary.get("limits_alone"):
        print("It only finds and measures objects.")
    else:
        print(plain(f"Trained on {summary['labelled']} labels. {summary['note']}"))
    if "good_lost" in summary and not summary.get("limits_alone"):
        print(f"It expects to lose {summary['good_lost']:.1%} of good product.")
    if summary.get("backbone"):
        print(f"It reads a pretrained network, {summary['backbone']}.")
    if quantity := summary.get("quantity"):
        print(
            f"It estimates {quantity['name']} from {quantity['bags']} bags, and missed them by "
            f"{quantity['error']:.3g} on average in cross-validation."
        )
    if held := (comparison or {}).get("quantity"):
        sides = (side for side in ("candidate", "live") if held.get(side) is not None)
        misses = ", ".join(f"{side} {held[side]:.3g}" for side in sides)
        print(f"Mean miss of {held['name']} on {held['bags']} held-out bags: {misses}.")
    if comparison:
        has_classes = len(comparison["classes"]) > 1
        measure = "balanced error" if has_classes else "good product lost"
        print(f"\n{plain(comparison['note'])}")
        for name in ("candidate", "live"):
            if scores := comparison[name]:
                low, high = scores["interval"]
                print(
                    f"\n{name.capitalize()}: {measure} {scores['balanced_error']:.1%} "
                    f"(95%: {low:.1%} to {high:.1%})"
                )
            if scores and has_classes:
                truths = zip(comparison["classes"], scores["confusion"], strict=True)
                header = ["  truth \\ answer", *comparison["classes"]]
                print_columns([header, *([f"  {true}", *map(str, row)] for true, row in truths)])
    if rollout:
        print(f"\nRollout: {rollout.stage}; {plain(rollout.message)}")
        for stage, seen in rollout.evidence.items():
            print(
                f"  {stage}: of {seen['frames']} frames it rejected {seen['candidate_rejects']}, "
                f"and the live model {seen['live_rejects']}"
            )
