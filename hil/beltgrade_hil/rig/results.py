"""What `beltgrade hil run` runs and reports."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Check(NamedTuple):
    name: str
    measured: str
    target: str
    passed: bool
    timed: bool = False  # it rests on wall time, so an overloaded host can fail it


@dataclass
class CaseResult:
    checks: list[Check] = field(default_factory=list)
    diagram: str = ""  # SVG
    log: str = ""
    skipped: str | None = None  # the reason
    duration_s: float = 0

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    @property
    def status(self) -> str:
        return "skipped" if self.skipped else "failed" if self.failures else "passed"


class Case(NamedTuple):
    """A scenario that is ready to run, from a file or from code."""

    name: str
    summary: str
    run: Callable[[Path], CaseResult]  # given an empty folder to work in
    long: bool = False  # it runs only when named


def at_most(name: str, value: float | None, limit: float, unit: str, timed: bool = False) -> Check:
    """A figure against its upper limit. None is something that never happened."""
    measured = "never" if value is None else f"{value:.4g} {unit}"
    passed = value is not None and value <= limit
    return Check(name, measured, f"at most {limit:.4g} {unit}", passed, timed)


def at_least(name: str, value: float, limit: float, unit: str, timed: bool = False) -> Check:
    return Check(name, f"{value:.5g} {unit}", f"at least {limit:.5g} {unit}", value >= limit, timed)


def equal(name: str, value: object, wanted: object) -> Check:
    return Check(name, str(value), str(wanted), value == wanted)


def none_of(name: str, found: Iterable[str]) -> Check:
    return equal(name, ", ".join(sorted(found)) or "none", "none")
