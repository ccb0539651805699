"""`beltgrade valves-off`: for systemd's ExecStopPost, since a pin outlives its process."""

from pathlib import Path
from typing import Annotated

import typer


def valves_off(config: Annotated[Path, typer.Argument(help="The board's config.")]) -> None:
    """Drive every valve and output of a stopped board low."""
    from beltgrade_edge.config.schema import read_uncalibrated
    from beltgrade_edge.nozzle.gpio import drive_off, use_simulator
    from beltgrade_edge.nozzle.wiring import plan_for

    plan = plan_for(read_uncalibrated(config))
    use_simulator(plan.simulator)
    drive_off(plan.output_pins)
