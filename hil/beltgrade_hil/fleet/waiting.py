"""Waiting for other processes to reach a state, and doing chores meanwhile."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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


@contextmanager
def repeating(every_s: float, *jobs: Callable[[], None]) -> Iterator[None]:
    """Repeat each job in a thread of its own. An error in one is raised at the end."""
    over = threading.Event()

    def repeat(job: Callable[[], None]) -> None:
        while not over.wait(every_s):
            job()

    with ThreadPoolExecutor(len(jobs)) as threads:
        results = threads.map(repeat, jobs)
        try:
            yield
        finally:
            over.set()
        list(results)
