"""What a plant's processes and folders use over time, and whether that has a bound."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from beltgrade_hil.rig.results import Check

MB = 1e6
BOARD_MEMORY_MB = 250.0  # a quarter of the smallest Pi 4


class Usage(NamedTuple):
    memory_mb: float  # resident
    files: float  # open, with sockets and pipes
    threads: float
    children: float  # with those that have ended and were never waited for

    def __str__(self) -> str:
        return "{:.0f} MB, {:.0f} files, {:.0f} threads, {:.0f} children".format(*self)


# From the second quarter of a process's life to its last. The first is for warming up.
GROWTH = Usage(memory_mb=8, files=4, threads=2, children=1)


class UsageSample(NamedTuple):
    at_s: float
    usage: Usage
    own_mb: float  # without libraries' pages, which the host may reclaim and so hide a leak


class UsageMeter:
    def __init__(self) -> None:
        self._lives: dict[str, dict[psutil.Process, list[UsageSample]]] = defaultdict(
            dict
        )  # by role
        self._disk_mb: dict[str, list[float]] = defaultdict(list)

    def sample_process(self, role: str, pid: int) -> None:
        with suppress(psutil.Error):  # it has just ended
            process = psutil.Process(pid)
            counts = process.num_fds(), process.num_threads(), len(process.children())
            if (memory := process.memory_info()).rss:
                own_mb = (memory.rss - memory.shared) / MB
                sample = UsageSample(time.monotonic(), Usage(memory.rss / MB, *counts), own_mb)
                self._lives[role].setdefault(process, []).append(sample)

    def sample_disk(self, name: str, size_bytes: float) -> None:
        self._disk_mb[name].append(size_bytes / MB)

    def peak(self, role: str, ceiling: Usage) -> Check:
        lives = self._lives[role].values()
        usages = [sample.usage for life in lives for sample in life]
        peak = Usage(*map(max, zip(Usage(0, 0, 0, 0), *usages, strict=True)))
        name = f"{role}: most in any of {len(lives)} processes"
        return Check(name, str(peak), f"at most {ceiling}", bool(usages) and _within(peak, ceiling))

    def growth(self, role: str, life_s: float) -> Check:
        """Of every process that lived so long, and there must be one."""
        lives = [life for life in self._lives[role].values() if _span_s(life) >= life_s]
        name, target = f"{role}: growth", f"at most {GROWTH}, over {life_s / 60:.0f} min or more"
        if not lives:
            return Check(name, "none lived long enough to tell", target, False)
        growths = [
            [median(_quarter(values, 3)) - median(_quarter(values, 1)) for values in _columns(life)]
            for life in lives
        ]
        worst = Usage(*map(max, zip(*growths, strict=True)))
        measured = "{:+.1f} MB, {:+.0f} files, {:+.0f} threads, {:+.0f} children".format(*worst)
        measured += f"; the oldest lived {max(map(_span_s, lives)) / 60:.0f} min"
        return Check(name, measured, target, _within(worst, GROWTH))

    def disk(self, ceilings_mb: Mapping[str, float]) -> Iterator[Check]:
        for name, ceiling_mb in ceilings_mb.items():
            sizes_mb = self._disk_mb[name]
            measured = f"at most {max(sizes_mb):.2f} MB, and {sizes_mb[-1]:.2f} at the end"
            yield Check(name, measured, f"at most {ceiling_mb:.3g} MB", max(sizes_mb) <= ceiling_mb)

    def plateau(self, name: str) -> Check:
        """Pruning makes a sawtooth, so go by its troughs. Steady growth adds 50% to the last."""
        quarters_mb = [min(_quarter(self._disk_mb[name], number)) for number in range(4)]
        measured = ", ".join(f"{size_mb:.2f}" for size_mb in quarters_mb) + " MB"
        level = quarters_mb[3] <= 1.15 * max(quarters_mb[:3])
        return Check(
            f"{name}, least in each quarter", measured, "the last at most 15% above the rest", level
        )


class BoardMemory(NamedTuple):
    total_mb: float  # with each library counted once
    own_mb: float  # the part that no file backs, and that the system therefore cannot reclaim
    resident_mb: dict[str, float]  # by process; each of these counts the libraries that it shares


def board_memory(process_ids: Mapping[str, int]) -> BoardMemory:
    resident_mb, file_bytes, own_mb = {}, Counter[str](), 0.0
    for role, pid in process_ids.items():
        maps = psutil.Process(pid).memory_maps()
        resident_mb[role] = sum(one.rss for one in maps) / MB
        own_mb += sum(one.anonymous for one in maps) / MB
        file_bytes |= Counter({one.path: one.rss - one.anonymous for one in maps})
    return BoardMemory(own_mb + file_bytes.total() / MB, own_mb, resident_mb)


def size_of(folder: Path, pattern: str = "**/*") -> int:
    size = 0
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):
            size += path.stat().st_size * path.is_file()
    return size


def _columns(life: Sequence[UsageSample]) -> Iterator[Sequence[float]]:
    return zip(*(sample.usage._replace(memory_mb=sample.own_mb) for sample in life), strict=True)


def _span_s(life: Sequence[UsageSample]) -> float:
    return life[-1].at_s - life[0].at_s


def _quarter(values: Sequence[float], number: int) -> Sequence[float]:
    return values[len(values) * number // 4 : len(values) * (number + 1) // 4 + 1]


def _within(usage: Usage, limits: Usage) -> bool:
    return all(value <= limit for value, limit in zip(usage, limits, strict=True))
