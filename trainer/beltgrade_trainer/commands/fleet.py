"""`beltgrade fleet`: the dashboard's jobs, from the command line.

Each command imports the operation that it calls, so that `--help` loads no database code.
"""

import typer

from beltgrade_trainer.commands import (
    fleet_boards,
    fleet_labels,
    fleet_models,
    fleet_quality,
    fleet_rejects,
    fleet_store,
)

fleet = typer.Typer(
    add_completion=False,
    help="Manage boards, recipes, labels, models, reports and backups, while `serve` runs.",
)
for topic in (fleet_boards, fleet_labels, fleet_models, fleet_quality, fleet_rejects, fleet_store):
    fleet.add_typer(topic.app)
