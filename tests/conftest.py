import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The library's files are many and short. Run last, they keep both workers busy to the end."""
    items.sort(key=lambda item: item.path.is_relative_to(Path(__file__).parent / "models"))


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
