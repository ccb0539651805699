"""Printing a model: how it scored, and how its rollout stands."""

from sqlalchemy import Connection

from beltgrade_trainer.commands.output import note, plain, print_columns, print_rows
from beltgrade_trainer.rollout.automatic import warning
from beltgrade_trainer.rollout.overview import rollout_of
from beltgrade_trainer.store.lookup import Row


def warn_about(model: Row) -> None:
    if text := warning(model):
        note(f"Warning: {text}")


def show_model(db: Connection, model: Row, as_json: bool) -> None:
    warn_about(model)
    rollout = rollout_of(db, model.id)
    if as_json:
        facts = {key: getattr(model, key) for key in ("recipe", "state", "sha256", "comparison")}
        facts["rollout"] = rollout and rollout.model_dump()
        print_rows([{"model": model.id} | facts | model.summary], True, "")
        return
    summary, comparison = model.summary, model.comparison
    print(plain(f"Model {model.id} of {model.recipe}: {model.state}"))
    is_good_alone = len(summary["classes"]) == 1
    no_class = "whatever is unlike good product" if is_good_alone else "no class"
    print(plain(f"Ejects: {', '.join(summary['reject_classes']) or no_class}"))
    print(plain(f"Trained on {summary['labelled']} labels. {summary['note']}"))
    if "good_lost" in summary:
        print(f"It expects to lose {summary['good_lost']:.1%} of good product.")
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
