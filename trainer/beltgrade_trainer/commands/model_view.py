"""Printing a model: how it scored, and how its rollout stands."""

import sys

from sqlalchemy import Connection, select

from beltgrade_trainer.commands.output import plain, print_columns, print_rows
from beltgrade_trainer.rollout.automatic import warning
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import rollouts


def warn_about(model: Row) -> None:
    if text := warning(model):
        print(f"Warning: {text}", file=sys.stderr)


def show_model(db: Connection, model: Row, as_json: bool) -> None:
    warn_about(model)
    progress = select(*rollouts.c["stage", "message", "approved_by", "evidence"]).where(
        rollouts.c.model_id == model.id
    )
    rollout = db.execute(progress.order_by(rollouts.c.id.desc()).limit(1)).first()
    if as_json:
        facts = {key: getattr(model, key) for key in ("recipe", "state", "sha256", "comparison")}
        facts |= {"rollout": rollout and rollout._asdict()}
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
