"""Wires and line ownership, kept in files so that they are shared by processes and outlive them."""

import errno
import fcntl
import mmap
import os
from pathlib import Path
from typing import NamedTuple

PINS = 54
HIGH_AT_POWER_UP = frozenset({*range(9), 14})
KEPT_EDGES = 1 << 16
_COUNT, _DRIVEN, _HEADER = 0, 1, 2


class Transition(NamedTuple):
    time_ns: int
    high: bool


class Wire:
    """The level of one pin, and its latest edges. Whoever owns the line is the only writer.

    It is a memory map, so it goes on working in a process that can no longer write to disk.
    """

    def __init__(self, folder: Path, pin: int) -> None:
        size = 8 * (_HEADER + KEPT_EDGES)
        with (folder / f"wire{pin}").open("a+b") as file:
            if file.tell() < size:
                file.truncate(size)
            self._cells = memoryview(mmap.mmap(file.fileno(), size)).cast("q")
        self._starts_high = pin in HIGH_AT_POWER_UP

    @property
    def count(self) -> int:
        return self._cells[_COUNT]

    @property
    def high(self) -> bool:
        return self._starts_high != bool(self.count % 2)

    @property
    def driven(self) -> bool:
        return bool(self._cells[_DRIVEN])

    def drive(self, high: bool, time_ns: int) -> None:
        self._cells[_DRIVEN] = 1
        if high != self.high:
            self._cells[_HEADER + self.count % KEPT_EDGES] = time_ns
            self._cells[_COUNT] += 1

    def let_go(self) -> None:
        """Stop driving. With no resistor to pull it, the wire keeps its level."""
        self._cells[_DRIVEN] = 0

    def edges(self, start: int = 0, stop: int | None = None) -> list[Transition]:
        """The edges numbered from `start` up to `stop`, as far as they are still kept."""
        stop = self.count if stop is None else stop
        return [
            Transition(self._cells[_HEADER + n % KEPT_EDGES], self._starts_high == bool(n % 2))
            for n in range(max(start, stop - KEPT_EDGES), stop)
        ]


class LineLock:
    """Sole ownership. As in the kernel, a frozen owner keeps it and a dead one loses it."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY)) from None

    def release(self) -> None:
        self._file.close()
