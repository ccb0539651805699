"""`beltgrade doctor`: is this board fit to sort?"""

import json
from pathlib import Path
from typing import Annotated

import typer


def doctor(
    config: Annotated[Path, typer.Argument(help="The board's TOML config.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Check the camera, pins, clocks, power, disk, motion blur, belt coverage and frame time.

    It opens no valve. The exit status is 1 if a check fails.
    """
    from beltgrade_edge.commissioning.checkup import examine

    failed = False
    for diagnosis in examine(config):
        failed |= diagnosis.level == "failed"
        text = f"{diagnosis.level:<8} {diagnosis.check:<14} {diagnosis.found}"
        if diagnosis.cure:
            text += f"\n{'':<23} -> {diagnosis.cure}"
        print(json.dumps(diagnosis._asdict()) if as_json else text, flush=True)
    if failed:
        raise typer.Exit(1)
