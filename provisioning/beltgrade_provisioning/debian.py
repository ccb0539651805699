"""Downloading another machine's Debian packages, without touching this machine's own."""

import hashlib
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade_provisioning.programs import run

DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def own_mirror() -> str:
    """The Debian archive that this machine's apt uses."""
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise BeltgradeError("apt knows no Debian archive; run `apt-get update`, or give --mirror")
    return mirrors[0]


def source_line(url: str, suite: str, keyring: Path = DEBIAN_KEYRING) -> str:
    return f"deb [signed-by={keyring.absolute()}] {url} {suite} main"


def download(
    packages: Sequence[str], sources: Sequence[str], architecture: str, folder: Path
) -> None:
    """Fetch them with all that they depend on, as if for a machine with nothing installed."""
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        for name in ("lists/partial", "archives/partial", "nothing"):
            (state / name).mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text("\n".join(sources) + "\n")
        # Read last, so this machine's proxy settings hold but its hooks and pins do not.
        (state / "apt.conf").write_text(
            "#clear APT::Update;\n#clear APT::Architectures;\n#clear DPkg;\n"
            f'Dir::Cache "{state}";\n'
            f'Dir::State "{state}";\nDir::State::status "{state}/status";\n'
            f'Dir::Etc::sourcelist "{state}/sources.list";\n'
            f'Dir::Etc::sourceparts "{state}/nothing";\n'
            f'Dir::Etc::preferencesparts "{state}/nothing";\n'
            f'APT::Architecture "{architecture}";\nAPT::Architectures "{architecture}";\n'
        )
        apt = ("apt-get", "--config-file", state / "apt.conf", "--quiet", "--yes")
        run(*apt, "update", "--error-on=any")
        run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
        if not (downloaded := list((state / "archives").glob("*.deb"))):
            raise BeltgradeError("apt fetched nothing; write a local archive as copy:/PATH")
        for package in downloaded:
            # apt spells a version's colon as %3a, and would decode it again when installing.
            shutil.move(package, folder / package.name.replace("%3a", "_"))


def write_index(folder: Path) -> None:
    """Make the folder an archive, so that a board's apt takes only what the board lacks."""
    entries = []
    for package in sorted(folder.glob("*.deb")):
        data = package.read_bytes()
        entries.append(
            f"{run('dpkg-deb', '--field', package).rstrip()}\nFilename: ./{package.name}\n"
            f"Size: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
        )
    (folder / "Packages").write_text("\n".join(entries), encoding="utf-8")
