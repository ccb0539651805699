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
    print(plain(f"Ejects: {', '.join(summary['reject_classes']) or 'nothing'}"))
    print(plain(f"Trained on {summary['labelled']} labels. {summary['note']}"))
    if comparison:
        print(f"\n{plain(comparison['note'])}")
        for name in ("candidate", "live"):
            if scores := comparison[name]:
                low, high = scores["interval"]
                print(
                    f"\n{name.capitalize()}: balanced error {scores['balanced_error']:.1%} "
                    f"(95%: {low:.1%} to {high:.1%})"
                )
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
