"""Choosing scenarios, and running each on simulated hardware, a simulated clock or a bench."""

import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import NamedTuple

from beltgrade.errors import BeltgradeError
from beltgrade_hil.fleet.trials import TRIALS as FLEET_TRIALS
from beltgrade_hil.rig import bench, live, virtual
from beltgrade_hil.rig.checks import judge
from beltgrade_hil.rig.outcome import Check, Checks, Result, Trial
from beltgrade_hil.rig.scenario import Scenario, built_in, read_document
from beltgrade_hil.rig.stage import Recording


class Venue(NamedTuple):
    name: str
    play: Callable[[Scenario, Path], Recording]
    unplayable: Callable[[Scenario], str | None] = lambda scenario: None

    def trial(self, name: str, scenario: Scenario) -> Trial:
        def run(folder: Path) -> Checks:
            if reason := self.unplayable(scenario):
                return Checks(skipped=reason)
            return judge(self.play(scenario, folder))

        return Trial(name, scenario.summary, run, scenario.long)


SIMULATED_HARDWARE = Venue("simulated hardware", live.play)
SIMULATED_CLOCK = Venue("a simulated clock", virtual.play, virtual.unplayable)


def bench_venue(path: Path) -> Venue:
    settings = read_document(path, bench.Bench)
    name = "a simulated bench" if settings.simulated_wires else "a bench"
    return Venue(name, partial(bench.play, bench=settings), bench.unplayable)


def all_trials(venue: Venue) -> dict[str, Trial]:
    trials = [venue.trial(name, scenario) for name, scenario in built_in().items()]
    skipped = Checks(skipped="Fleet scenarios run on simulated hardware alone.")
    for trial in FLEET_TRIALS:
        playable = venue is SIMULATED_HARDWARE
        trials.append(trial if playable else trial._replace(run=lambda folder: skipped))
    return {trial.name: trial for trial in trials}


def choose(names: Sequence[str], venue: Venue) -> list[Trial]:
    """The named scenarios or scenario files, or else every short scenario."""
    known = all_trials(venue)

    def find(name: str) -> Trial:
        if name.lower().endswith(".toml"):
            return venue.trial(Path(name).stem, read_document(Path(name), Scenario))
        if trial := known.get(name.lower()):
            return trial
        near = get_close_matches(name.lower(), known, n=1)
        cure = f"did you mean {near[0]!r}?" if near else "`beltgrade hil list` names them"
        raise BeltgradeError(f"there is no scenario {name!r}; {cure}")

    return [find(name) for name in names] or [trial for trial in known.values() if not trial.long]


def run_trial(trial: Trial) -> Result:
    start_s = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="beltgrade-hil-") as folder:
        try:
            outcome = trial.run(Path(folder))
        except Exception as error:  # noqa: BLE001 - one broken scenario must not hide the others
            check = Check("played to the end", str(error) or repr(error), "yes", False)
            outcome = Checks([check], log=traceback.format_exc())
    return Result(trial, outcome, time.monotonic() - start_s)
