"""Progress bars, on standard error and only for a person watching a command."""

import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# The command line turns this on, so a program that imports the library is never drawn on.
wanted = ContextVar("progress", default=False)


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    if total < 2 or not wanted.get() or not sys.stderr.isatty():
        yield from items
        return
    from rich import console, progress

    stderr = console.Console(stderr=True)
    # Results that are printed meanwhile must stay on standard output when that is redirected.
    with progress.Progress(
        console=stderr, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        wanted.set(False)  # work inside this loop draws no bar of its own
        try:
            yield from bar.track(items, total, description=description)
        finally:
            wanted.set(True)
