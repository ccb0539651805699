"""Waiting for other processes to reach a state."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(
    condition: Callable[[], T | None], what: str = "a condition", limit_s: float = 60.0
) -> T:
    """Return the condition's first true result."""
    started_s = time.monotonic()
    while not (result := condition()):
        waited_s = time.monotonic() - started_s
        if waited_s > limit_s:
            raise TimeoutError(f"waited {limit_s:g} s for {what}")
        time.sleep(min(0.005 + waited_s / 20, 0.1))
    return result
