"""The central service: ingest, store, training, rollout and dashboard."""

from beltgrade.cli import Commands

COMMANDS = Commands(
    5,
    "On the trainer",
    "beltgrade_trainer.commands.{}",
    {
        "serve": "Run the trainer and the dashboard",
        "fleet": "Manage recipes, labels, models, rollouts and backups",
        "users": "Manage dashboard accounts and API tokens",
    },
)
