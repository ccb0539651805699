"""The campaigns, as `beltgrade hil run` lists them."""

import re
from collections.abc import Sequence
from pathlib import Path

from beltgrade_hil.rig.results import Case, CaseResult

QUICK_RUNS = 30


def _case(name: str, summary: str, seeds: Sequence[int], long: bool) -> Case:
    def run(folder: Path) -> CaseResult:
        # Imported only now, so that listing the scenarios does not load the trainer.
        from beltgrade_hil.campaign.running import run_campaign

        return run_campaign(seeds)

    return Case(name, summary, run, long)


def replay_case(name: str) -> Case | None:
    """The one run that a name such as `campaign-seed-17` stands for."""
    if match := re.fullmatch(r"campaign-seed-([0-9]{1,15})", name):
        return _case(name, "One run of the campaign", [int(match[1])], long=True)
    return None


CASES = [
    _case("campaign", f"Lot reports after {QUICK_RUNS} faulty runs", range(QUICK_RUNS), long=False),
    _case("campaign-1000", "The same for 1,000 runs", range(1000), long=True),
]
