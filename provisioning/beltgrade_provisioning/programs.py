"""Running an outside program, with its failure reduced to one line."""

import subprocess
from pathlib import Path

from beltgrade.errors import BeltgradeError


def run(*command: str | Path) -> str:
    """Returns what it printed."""
    name = "pip" if "pip" in command else Path(command[0]).name
    try:
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    except FileNotFoundError:
        raise BeltgradeError(f"this needs {name}; run it on Debian or Raspberry Pi OS") from None
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        errors = [line for line in lines if line.startswith(("E:", "ERROR:"))]
        raise BeltgradeError(f"{name} failed: {' '.join(errors[:2] or lines[-1:])}")
    return done.stdout
