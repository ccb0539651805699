import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def pip(*arguments):
    command = [sys.executable, "-m", "pip", *map(str, arguments)]
    subprocess.run([*command, "--quiet", "--no-deps", "--no-index"], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, program):
    """The wheel that pip builds from this repository's git URL."""
    program("git")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-build-isolation", "--wheel-dir", folder, f"git+{ROOT.as_uri()}")
    return next(folder.glob("beltgrade-*.whl"))


def test_the_wheel_holds_every_file_of_every_package(wheel):
    listing = ["git", "ls-tree", "-r", "--name-only", "HEAD"]
    tracked = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    inner = (path.partition("/")[2] for path in tracked)
    expected = {path for path in inner if path.startswith("beltgrade")}
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == expected


def lend_compiled_kernels(packages):
    """Compiling them again would take over a minute. numba takes none whose source differs."""
    for compiled in ROOT.glob("*/beltgrade*/**/__pycache__/*.nb[ic]"):
        copy = packages.joinpath(*compiled.relative_to(ROOT).parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(compiled, copy)


@pytest.mark.timeout(600)
def test_the_demo_runs_from_the_installed_wheel(wheel, tmp_path):
    home = tmp_path / "venv"
    venv.create(home)
    # The libraries are borrowed from this environment. Its link to the checkout is not followed.
    packages = next(home.glob("lib/*/site-packages"))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    pip("--python", home / "bin/python", "install", "--ignore-installed", wheel)
    where = [home / "bin/python", "-c", "import beltgrade_hil; print(beltgrade_hil.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, text=True).startswith(str(home))
    lend_compiled_kernels(packages)

    demo = [home / "bin/beltgrade", "demo", "--headless", "--seconds=6", "--belts=1"]
    report = subprocess.check_output(demo, cwd=tmp_path, text=True)
    assert re.search(r"(?m)^Frames +[1-9]", report)
    assert re.search(r"(?m)^Sorting +[1-9][\d,]* ejections", report)
    assert "from exposure to verdict" in report and ", 0 records lost" in report
