import os
import sys
from functools import partial
from importlib.metadata import packages_distributions
from types import SimpleNamespace

import grimp
import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_provisioning import bundle, debian, kernels
from beltgrade_provisioning.programs import run
from tests.provisioning.helpers import small_bundle

OURS = ("beltgrade", "beltgrade_protocol", "beltgrade_edge")


@pytest.fixture
def archive(tmp_path, program):
    """A small arm64 archive, indexed as a bundle's is."""
    program("apt-get")
    folder = tmp_path / "archive"
    folder.mkdir()
    for name, relations in {
        "camera": "Depends: lens\nRecommends: cap\n",
        "lens": "",
        "cap": "",
    }.items():
        control = tmp_path / name / "DEBIAN/control"
        control.parent.mkdir(parents=True)
        control.parent.chmod(0o755)
        control.write_text(
            f"Package: {name}\nVersion: 1:2.0\nArchitecture: arm64\n{relations}"
            "Maintainer: nobody\nDescription: a test\n"
        )
        run("dpkg-deb", "--build", tmp_path / name, folder / f"{name}.deb")
    debian.write_index(folder)
    return f"deb [trusted=yes] copy:{folder} ./"


def test_apt_fetches_another_architectures_packages_with_what_they_need(archive, tmp_path):
    debian.download(["camera"], [archive], "arm64", tmp_path / "debs")
    names = sorted(path.name for path in (tmp_path / "debs").iterdir())
    assert names == ["camera_1_2.0_arm64.deb", "lens_1_2.0_arm64.deb"]


def test_a_failed_download_names_the_package_and_leaves_no_bundle(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(debian, "source_line", lambda *_: archive)
    with pytest.raises(BeltgradeError, match=r"apt-get failed: .*python3-venv"):
        bundle.build_bundle(tmp_path / "out/bundle", "bookworm", tmp_path, "unused")
    assert not list((tmp_path / "out").iterdir())


def test_a_newer_or_damaged_bundle_is_refused(tmp_path):
    facts = small_bundle(tmp_path) / bundle.FACTS_FILE
    assert bundle.suite_of(tmp_path) == "bookworm"
    facts.write_text(facts.read_text().replace("format=1", "format=2"))
    with pytest.raises(BeltgradeError, match="newer beltgrade"):
        bundle.suite_of(tmp_path)
    facts.write_bytes(b"\xff\0")
    with pytest.raises(BeltgradeError, match="is damaged"):
        bundle.suite_of(tmp_path)


@pytest.fixture(scope="module")
def reached():
    """Every module that the board's code can import, however late."""
    graph = grimp.build_graph(
        *OURS, include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )
    return graph.find_upstream_modules("beltgrade_edge", as_package=True)


def test_the_installer_compiles_every_kernel_that_the_board_can_reach(reached):
    """In a new process, since it finds the kernels among whatever has been imported."""
    script = """
import sys
from beltgrade_provisioning.kernels import board_kernels
found = set(board_kernels())
assert found and not {"sklearn", "scipy.linalg", "sqlalchemy"} & set(sys.modules)
for name in sys.argv[1:]:
    __import__(name)
print(*set(board_kernels()) - found, end="")
"""
    assert run(sys.executable, "-c", script, *(m for m in reached if m.startswith(OURS))) == ""


def test_compiling_carries_on_in_a_fresh_process_when_it_has_grown(monkeypatch):
    compiled, restarts = [], []
    all_kernels = {n: SimpleNamespace(compile=partial(compiled.append, n)) for n in "abc"}

    def restart(_, words):
        restarts.append(words[1:])
        raise SystemExit

    monkeypatch.setattr(kernels, "board_kernels", lambda: all_kernels)
    monkeypatch.setattr(kernels, "RESTART_ABOVE_MB", 1)
    monkeypatch.setattr(os, "execv", restart)
    for first in range(3):
        with pytest.raises(SystemExit):
            kernels.compile_from(first)
    kernels.compile_from(3)
    assert compiled == ["a", "b", "c"]
    assert restarts == [["-m", "beltgrade_provisioning.kernels", done] for done in "123"]


def test_the_bundle_has_every_library_that_the_board_imports(reached):
    outside = {name.split(".")[0] for name in reached} - {*OURS, *sys.stdlib_module_names}
    owners = packages_distributions()
    needed = {owners[name][0].lower().replace("_", "-") for name in outside}
    assert {"numba", "paho-mqtt"} <= needed
    assert needed - set(bundle.BOARD_LIBRARIES) == {"numpy"}
