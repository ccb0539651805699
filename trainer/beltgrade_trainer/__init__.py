"""The central service: ingest, store, training, rollout and dashboard."""

from beltgrade.cli import Command

COMMANDS = [
    Command(name, f"beltgrade_trainer.commands.{name}:{name}", summary)
    for name, summary in {
        "serve": "Run the trainer and the dashboard",
        "fleet": "Manage recipes, labels, models, rollouts and backups",
        "users": "Manage dashboard accounts and API tokens",
    }.items()
]
