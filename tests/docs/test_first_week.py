"""The walk-through's shell blocks, typed into one real shell.

CI goes as far as the first model. WHOLE_WEEK=1 runs all of it, which takes about two minutes.
"""

import csv
import os
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from beltgrade_hil.fleet.mosquitto import free_port
from tests.docs.pages import ENVIRONMENT, ROOT, blocks

STEPS = blocks(ROOT / "docs/guides/first-week.md", "sh")
TIMEOUT_S = 600

pytestmark = pytest.mark.timeout(TIMEOUT_S + 60)


def follow(steps, folder):
    """Returns all that the reader sees. Any command that fails ends it."""
    script = re.sub(r"(?<=-port )\d+", lambda _: str(free_port()), "".join(steps))
    screen = folder / "screen.txt"
    with screen.open("w") as file:
        shell = subprocess.Popen(
            ["bash", "-euc", script],
            cwd=folder,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(TIMEOUT_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert shell.wait() == 0, screen.read_text()
    return screen.read_text()


def check_first_day(seen):
    assert re.search(r"is 2(19|20|21)\.\d mm/s", seen)
    assert re.search(r"(?m)^ok +config", seen)
    assert len(re.findall(r"(?m)^line-\d +\w+ +yes +rice +1 .* monday", seen)) == 3


def test_the_first_day(tmp_path, program):
    program("mosquitto")
    armed = next(n for n, step in enumerate(STEPS) if "fleet arm" in step)
    check_first_day(follow([*STEPS[: armed + 1], STEPS[-1]], tmp_path))


@pytest.mark.skipif(not os.environ.get("WHOLE_WEEK"), reason="set WHOLE_WEEK=1")
def test_the_whole_week(tmp_path, program):
    program("mosquitto")
    seen = follow(STEPS, tmp_path)
    check_first_day(seen)
    assert "Model 1 is live" in seen
    assert re.search(r"passed uninspected on [^\n]*line-2", seen)
    rows = csv.DictReader((tmp_path / "night.csv").read_text("utf-8-sig").splitlines())
    stretches = {(row["board"], row["reason"]) for row in rows if row["record"] == "uninspected"}
    assert {("line-1", "unclean_stop"), ("line-2", "no_frame")} <= stretches
    assert not {"records_lost", "records_missing"} & {r for b, r in stretches if b == "line-3"}
