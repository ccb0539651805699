"""Choosing scenarios, and running each on simulated hardware, a simulated clock or a bench."""

import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import NamedTuple

from beltgrade.errors import BeltgradeError
from beltgrade_hil.campaign.cases import CASES as CAMPAIGNS
from beltgrade_hil.campaign.cases import replay_case
from beltgrade_hil.fleet.cases import CASES as FLEET_CASES
from beltgrade_hil.rig import bench, real_time, simulated_clock
from beltgrade_hil.rig.checks import judge
from beltgrade_hil.rig.recording import Recording
from beltgrade_hil.rig.results import Case, CaseResult, Check
from beltgrade_hil.rig.scenario import Scenario, built_in, read_document


class Backend(NamedTuple):
    name: str
    play: Callable[[Scenario, Path], Recording]
    unplayable: Callable[[Scenario], str | None] = lambda scenario: None

    def case(self, name: str, scenario: Scenario) -> Case:
        def run(folder: Path) -> CaseResult:
            if reason := self.unplayable(scenario):
                return CaseResult(skipped=reason)
            return judge(self.play(scenario, folder))

        return Case(name, scenario.summary, run, scenario.long)


SIMULATED_HARDWARE = Backend("simulated hardware", real_time.play)
SIMULATED_CLOCK = Backend("a simulated clock", simulated_clock.play, simulated_clock.unplayable)


def bench_backend(path: Path) -> Backend:
    settings = read_document(path, bench.Bench)
    name = "a simulated bench" if settings.simulated_wires else "a bench"
    return Backend(name, partial(bench.play, bench=settings), bench.unplayable)


def all_cases(backend: Backend) -> dict[str, Case]:
    cases = [backend.case(name, scenario) for name, scenario in built_in().items()]
    skipped = CaseResult(skipped="Fleet scenarios run on simulated hardware alone.")
    for case in FLEET_CASES:
        playable = backend is SIMULATED_HARDWARE
        cases.append(case if playable else case._replace(run=lambda folder: skipped))
    return {case.name: case for case in (*cases, *CAMPAIGNS)}


def choose(names: Sequence[str], backend: Backend) -> list[Case]:
    """The named scenarios or scenario files, or else every short scenario."""
    known = all_cases(backend)

    def find(name: str) -> Case:
        if name.lower().endswith(".toml"):
            return backend.case(Path(name).stem, read_document(Path(name), Scenario))
        if case := known.get(name.lower()) or replay_case(name.lower()):
            return case
        near = get_close_matches(name.lower(), known, n=1)
        cure = f"did you mean {near[0]!r}?" if near else "`beltgrade hil list` names them"
        raise BeltgradeError(f"there is no scenario {name!r}; {cure}")

    return [find(name) for name in names] or [case for case in known.values() if not case.long]


def run_case(case: Case) -> CaseResult:
    start_s = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="beltgrade-hil-") as folder:
        try:
            result = case.run(Path(folder))
        except Exception as error:  # noqa: BLE001 - one broken scenario must not hide the others
            check = Check("played to the end", str(error) or repr(error), "yes", False)
            result = CaseResult([check], log=traceback.format_exc())
    return replace(result, duration_s=time.monotonic() - start_s)
