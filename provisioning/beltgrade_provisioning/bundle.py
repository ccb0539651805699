"""The offline bundle: everything that a board installs, in one folder."""

import hashlib
import json
import re
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from beltgrade.errors import BeltgradeError
from beltgrade_provisioning import debian
from beltgrade_provisioning.programs import run

FORMAT = 1
FACTS_FILE = "bundle.env"
SUMS_FILE = "SHA256SUMS"


class System(NamedTuple):
    """What a release of Raspberry Pi OS brings with it."""

    python: str
    numpy: str
    glibc_minor: int


SYSTEMS = {"bookworm": System("3.11", "1.24.2", 36), "trixie": System("3.13", "2.2.4", 41)}

# What beltgrade_edge and inference import. The trainer's libraries stay off the board.
BOARD_LIBRARIES = (
    "av",
    "chardet",
    "cryptography",
    "gpiod",
    "llvmlite",
    "numba",
    "onnxruntime",
    "openpyxl",
    "paho-mqtt",
    "pillow",
    "pillow-heif",
    "protobuf",
    "pydantic",
    "pydantic-core",
    "pymodbus",
    "rich",
    "typer",
)
# Without OpenBLAS, Debian's numpy multiplies matrices with the slow reference code.
DEBIAN_PACKAGES = (
    "python3-venv",
    "python3-numpy",
    "libopenblas0-pthread",
    "libstdc++6",
    "libaravis-0.8-0",  # only a board with a GigE Vision camera loads it
)
PI_PACKAGES = ("python3-picamera2", "python3-rpi-lgpio")
# Not asked for on a board, but there for apt to take if the image's no longer fit its libcamera.
PI_TOOLS = ("rpicam-apps-lite",)


class PiArchive(NamedTuple):
    url: str
    keyring: Path


def build_bundle(
    folder: Path,
    suite: str,
    source: Path | None = None,
    mirror: str | None = None,
    pi_archive: PiArchive | None = None,
) -> None:
    """The folder appears only once it is complete."""
    if suite not in SYSTEMS:
        raise BeltgradeError(f"there is no system {suite!r}; choose {' or '.join(SYSTEMS)}")
    if folder.exists():
        raise BeltgradeError(f"{folder} exists already; give each bundle a folder of its own")
    source = source or _own_source()
    sources = [debian.source_line(mirror or debian.own_mirror(), suite)]
    packages: tuple[str, ...] = DEBIAN_PACKAGES
    if pi_archive:
        sources.append(debian.source_line(pi_archive.url, suite, pi_archive.keyring))
        packages += PI_PACKAGES
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".bundle-") as scratch:
        partial = Path(scratch) / "bundle"
        print("Downloading Debian packages...")
        tools = PI_TOOLS if pi_archive else ()
        debian.download(packages + tools, sources, "arm64", partial / "debs")
        debian.write_index(partial / "debs")
        print("Downloading wheels...")
        _gather_wheels(SYSTEMS[suite], source, partial / "wheels")
        seal(partial, suite, packages)
        partial.rename(folder)


def seal(folder: Path, suite: str, packages: tuple[str, ...]) -> None:
    """Write what the installer checks. The sums also name the release on the board."""
    (folder / FACTS_FILE).write_text(
        f"format={FORMAT}\nsuite={suite}\npackages='{' '.join(packages)}'\n"
    )
    files = sorted(p for p in folder.rglob("*") if p.is_file() and p.name != SUMS_FILE)
    (folder / SUMS_FILE).write_text(
        "".join(f"{_sum(path)}  {path.relative_to(folder)}\n" for path in files)
    )


def verify(folder: Path) -> str:
    """Returns its suite. Damage is better found here than on a board with no screen."""
    suite = suite_of(folder)
    for line in (folder / SUMS_FILE).read_text(errors="replace").splitlines():
        digest, _, name = line.partition("  ")
        if not (folder / name).is_file() or _sum(folder / name) != digest:
            raise BeltgradeError(f"{folder / name} is missing or damaged; copy the bundle again")
    return suite


def _sum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def suite_of(folder: Path) -> str:
    if not (folder / SUMS_FILE).is_file():
        raise BeltgradeError(f"{folder} is not a bundle; make one with `provision bundle`")
    text = (folder / FACTS_FILE).read_text(errors="replace")
    facts = dict(re.findall(r"(?m)^(\w+)=(.*)", text))
    if facts.get("format", "").isdecimal() and int(facts["format"]) > FORMAT:
        raise BeltgradeError(f"{folder} was made by a newer beltgrade; upgrade this one")
    if facts.get("suite") not in SYSTEMS:
        raise BeltgradeError(f"{folder} is damaged; copy it again")
    return str(facts["suite"])


def platform_options(system: System) -> list[str]:
    """pip takes a manylinux tag literally, so every one that the board can run is listed."""
    tags = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(17, system.glibc_minor + 1))]
    platforms = [f"--platform={tag}_aarch64" for tag in tags]
    return ["--only-binary=:all:", f"--python-version={system.python}", *platforms]


def _gather_wheels(system: System, source: Path, folder: Path) -> None:
    pip = (sys.executable, "-m", "pip")
    # The versions that this machine runs, so that board and trainer were tested together.
    pins = [f"{name}=={metadata.version(name)}" for name in BOARD_LIBRARIES]
    options = platform_options(system)
    run(*pip, "download", "--dest", folder, *options, f"numpy=={system.numpy}", *pins)
    # It only steered the choice of the others: a second numpy would break apt's picamera2.
    for wheel in folder.glob("numpy-*.whl"):
        wheel.unlink()
    run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source.absolute())


def _own_source() -> Path:
    """The checkout or wheel that this beltgrade was installed from."""
    origin = json.loads(metadata.distribution("beltgrade").read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    if url.scheme != "file" or not Path(unquote(url.path)).exists():
        raise BeltgradeError("give beltgrade's checkout or wheel with --source")
    return Path(unquote(url.path))
