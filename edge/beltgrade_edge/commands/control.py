"""`beltgrade control`: talk to the board that is running from a config."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from beltgrade.errors import BeltgradeError

# What each action needs after it, if anything.
VALUES: dict[str, tuple[type, str] | None] = {
    "status": None,
    "arm": None,
    "disarm": None,
    "recipe": (str, "a recipe's name"),
    "sensitivity": (float, "a number from 0 to 1"),
    "lot": (str, "the lot's name"),
    "pulse": (int, "a nozzle's number, from 0"),
    "baseline": None,
}
_NEEDS = "; for ".join(f"{action}, {needed[1]}" for action, needed in VALUES.items() if needed)


def control(
    config: Annotated[Path, typer.Argument(help="The running board's config.")],
    action: Annotated[str, typer.Argument(help=f"One of {', '.join(VALUES)}.")],
    value: Annotated[str | None, typer.Argument(help=f"For {_NEEDS}.")] = None,
) -> None:
    """Question or change a running board. Prints its health, or the settings now in force."""
    from beltgrade_edge.config.schema import read_uncalibrated
    from beltgrade_edge.health.control_socket import ask

    if action not in VALUES:
        raise BeltgradeError(f"there is no action {action!r}; use one of {', '.join(VALUES)}")
    parsed = None
    if needed := VALUES[action]:
        with suppress(ValueError):
            parsed = None if value is None else needed[0](value)
        if parsed is None:
            raise BeltgradeError(f"{action} needs {needed[1]} after it")
    elif value is not None:
        raise BeltgradeError(f"{action} takes nothing after it")
    print(json.dumps(ask(read_uncalibrated(config).state_dir, action, parsed), indent=2))
