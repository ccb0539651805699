"""Unpacks the programs that check our files: `python -m tests.provisioning.checkers`.

Installing them would start their services, so they go into the virtual environment instead,
with their own libraries. They are Trixie's, whose cloud-init is the one that a Pi runs.
"""

import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from beltgrade_provisioning import debian
from beltgrade_provisioning.programs import run

FOLDER = Path(sys.prefix) / "checkers"
PROGRAMS = {
    "cloud-init-python": "usr/bin/python3",
    "unpacked-chronyd": "usr/sbin/chronyd",
    "unpacked-nmcli": "usr/bin/nmcli",
}


def unpack():
    shutil.rmtree(FOLDER, ignore_errors=True)
    debs, root = FOLDER / "debs", FOLDER / "root"
    sources = [debian.source_line(debian.own_mirror(), "trixie")]
    architecture = run("dpkg", "--print-architecture").strip()
    debian.download(["cloud-init", "chrony", "network-manager"], sources, architecture, debs)
    for package in debs.iterdir():
        run("dpkg-deb", "--extract", package, root)
    shutil.rmtree(debs)
    libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    loader = next(libraries.glob("ld-linux*"))
    for name, program in PROGRAMS.items():
        words = [loader, "--library-path", libraries, "--argv0", root / program, root / program]
        (FOLDER / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
        (FOLDER / name).chmod(0o755)


if __name__ == "__main__" and not all((FOLDER / name).exists() for name in PROGRAMS):
    unpack()
