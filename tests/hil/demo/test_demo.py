import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from beltgrade_hil.demo.scoreboard import balanced_error
from beltgrade_hil.fleet.waiting import wait_for


def processes_of(folder):
    """Every process of a demo inherits the folder through its environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"TMPDIR={folder}\0".encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


@contextmanager
def demo(folder, *arguments, **environment):
    with subprocess.Popen(
        [sys.executable, "-m", "beltgrade", "demo", *arguments],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_better_model_reaches_the_belts_and_ctrl_c_leaves_nothing(tmp_path):
    with demo(tmp_path, "--headless", "--json", "--belts", "2", "--seconds", "9999") as process:
        link = process.stdout.readline().split()[-1]
        assert urllib.request.urlopen(link).status == 200
        progress = []
        while not progress or "error by model" not in progress[-1]:
            progress.append(process.stderr.readline())
            assert progress[-1], "".join(progress)
        os.killpg(process.pid, signal.SIGINT)
        output, rest = process.communicate()
    assert process.returncode == 0 and "Traceback" not in "".join(progress) + rest
    results = json.loads(output.splitlines()[-1])
    assert "live on every belt" in "".join(progress), progress
    first, second = results["models"]
    # Both graded the same known frames. On the belts each met other lots, and only a few dozen.
    [(new, old)] = re.findall(r"errs on (\S+)%, against (\S+)%. Approving", "".join(progress))
    assert float(new) < float(old) or not float(new)
    errors = first["balanced_error"], second["balanced_error"]
    assert errors[1] < errors[0] + 0.04
    assert min(errors) - 0.005 < results["balanced_error"] < max(errors) + 0.005
    assert (results["model_updates"], results["records_lost"]) == (2, 0), [*progress, rest]
    assert results["frames"] > 500 and results["ejections"] > 10
    # Belt that a busy machine left ungraded is rightly ejected, but there may be only so much.
    assert results["good_lost"] < 0.12 + min(results["uninspected_share"], 0.2)
    assert results["bad_caught"] > 0.85
    assert second["balanced_error"] < 0.08
    assert "A foreign body" in "".join(progress)
    assert results["foreign_bodies_hit"] > results["foreign_bodies"] / 2
    wait_for(lambda: not processes_of(tmp_path))
    assert not list(tmp_path.iterdir())


def test_the_third_belt_sorts_single_grains_and_sigterm_to_the_group_loses_no_record(tmp_path):
    with demo(tmp_path, "--headless", "--json", "--seconds", "9999") as process:
        assert "Dashboard" in process.stdout.readline()
        time.sleep(6)  # for some hundreds of grains to reach the nozzles
        os.killpg(process.pid, signal.SIGTERM)
        output, errors = process.communicate()
    assert process.returncode == 0 and "Traceback" not in errors
    results = json.loads(output)
    assert 0 < results["objects_counted"] < 1.1 * results["objects"]
    assert results["bad_objects_hit"] > 0 and results["records_lost"] == 0


def test_it_opens_the_browser_and_its_boards_do_not_outlive_a_kill(tmp_path):
    opened = tmp_path / "opened"
    with demo(tmp_path, "--belts", "1", BROWSER=f"sh -c 'echo \"$0\" > {opened}' %s") as process:
        line = process.stdout.readline()
        link = wait_for(lambda: opened.exists() and opened.read_text(), "the browser")
        assert "Dashboard" in line and line.endswith(link)
        assert len(processes_of(tmp_path)) >= 4
    wait_for(lambda: not processes_of(tmp_path))


def test_nonsense_seconds_are_refused(cli):
    for seconds in ("0", "nan"):
        assert "above 0" in cli("demo", "--seconds", seconds, check=False).stderr


def test_balanced_error_weighs_both_classes_alike():
    verdicts = Counter({(False, False): 990, (False, True): 10, (True, True): 1, (True, False): 1})
    assert balanced_error(verdicts) == (0.01 + 0.5) / 2
