"""`beltgrade fleet`: everything that the dashboard can change, from the command line."""

import typer

from beltgrade_trainer.commands import fleet_boards, fleet_labels, fleet_models, fleet_store

fleet = typer.Typer(
    add_completion=False,
    help="Manage a trainer's boards, recipes, labels, models and backups, while `serve` runs.",
)
for topic in (fleet_boards, fleet_labels, fleet_models, fleet_store):
    fleet.add_typer(topic.app)
