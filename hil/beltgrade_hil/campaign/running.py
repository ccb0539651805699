"""Playing and judging many seeds, as one result."""

import logging
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from beltgrade_hil.campaign.judging import FALSE_ALARM, FALSE_CLEAR, WRONG_LENGTH, judge_lots
from beltgrade_hil.campaign.playing import CampaignSite
from beltgrade_hil.campaign.schedule import schedule_of
from beltgrade_hil.rig.results import CaseResult, Check, at_least, at_most

CRASH = "runs that raised an error"
SHOWN_RUNS = 10  # the log has the rest
MANY_RUNS = 20


@contextmanager
def campaign_site() -> Iterator[CampaignSite]:
    # In memory, since the board and the store sync their files.
    with (
        tempfile.TemporaryDirectory(prefix="beltgrade-campaign-", dir="/dev/shm") as folder,
        closing(CampaignSite(Path(folder))) as site,
    ):
        logging.disable(logging.WARNING)  # each fault would be logged
        try:
            yield site
        finally:
            logging.disable(logging.NOTSET)


def run_campaign(seeds: Sequence[int]) -> CaseResult:
    counts: Counter[str] = Counter()
    failed, log = [], []
    with campaign_site() as site:
        for seed in seeds:
            schedule, problems = schedule_of(seed), []
            lines = schedule.lines()
            try:
                for lot in judge_lots(site.play(schedule)):
                    counts.update(lot.problems.keys())
                    counts.update(fault_free=lot.fault_free, spoiled=bool(lot.passed_mm))
                    problems += [f"{lot.name}: {text}" for text in lot.problems.values()]
                    lines.append(f"{lot.name}: {lot.description}")
            except Exception as error:  # noqa: BLE001 - its seed must be reported
                counts[CRASH] += 1
                problems.append(repr(error))
                lines += traceback.format_exc().splitlines()
            details = "".join(f"\n{'':13}{line}" for line in lines)
            name = f"campaign-seed-{seed}"
            if problems or len(seeds) == 1:
                log.append(f"{name}: {'; '.join(problems)}{details}\n")
            if problems:
                failed.append(Check(name, "; ".join(problems) + details, "a true report", False))
    checks = [at_most(kind, counts[kind], 0, "lots") for kind in (FALSE_CLEAR, WRONG_LENGTH)]
    checks.append(at_most(FALSE_ALARM, counts[FALSE_ALARM], 0, "lots"))
    checks.append(at_most(CRASH, counts[CRASH], 0, "runs"))
    if len(seeds) >= MANY_RUNS:  # or there would be nothing to get wrong
        least = len(seeds) // 4
        checks.append(at_least("lots with no fault", counts["fault_free"], least, "lots"))
        checks.append(
            at_least("lots in which wrong product passed", counts["spoiled"], least, "lots")
        )
    return CaseResult([*checks, *failed[:SHOWN_RUNS]], log="".join(log))
