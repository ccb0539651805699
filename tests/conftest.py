import gc
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings
from xdist.scheduler import LoadFileScheduling

SHARED = Path(__file__).resolve().parents[2] / "shared"
LIBRARY = "tests/models/"
# Long files go first, so that short ones fill the end.
FIRST = (LIBRARY, "tests/trainer/web/test_journeys", "tests/hil/", "tests/docs/", "tests/test_")

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


class _LibraryApart(LoadFileScheduling):
    """Many tests wait on a belt that runs in real time, and the library's only compute.

    So one worker takes all of those, and runs them in the time that the others leave idle.
    """

    def _split_scope(self, nodeid):
        return LIBRARY if nodeid.startswith(LIBRARY) else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return _LibraryApart(config, log)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(start) for start in FIRST])


def pytest_runtest_setup(item):
    if "PYTEST_XDIST_WORKER" in os.environ:
        with suppress(PermissionError):  # only root may raise it again
            os.setpriority(os.PRIO_PROCESS, 0, 10 * item.nodeid.startswith(LIBRARY))


def pytest_collection():
    gc.set_threshold(50_000)  # importing makes many objects and little garbage


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the libraries and tests again


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("the shared photographs are not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def program():
    """Find an outside program. Its absence is a skip on a laptop and a failure in CI."""

    def find(name, *folders):
        path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, folders)])
        if found := shutil.which(name, path=path):
            return found
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")

    return find


@pytest.fixture(scope="session")
def cli():
    """Run the `beltgrade` command as a user would."""

    def run(*arguments, check=True, **options):
        command = [sys.executable, "-m", "beltgrade", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert not check or result.returncode == 0, result.stderr
        return result

    return run
