"""The doctor's checks of the Pi itself: its clock, power, heat, disk and boot settings."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

BOOT_CONFIG = Path("/boot/firmware/config.txt")
LOW_DISK_MB, FULL_DISK_MB = 1000, 50
# Bits of `vcgencmd get_throttled`. The same bit, 16 places up, says that it happened since boot.
THROTTLES = {
    0: ("under-voltage", "use the official power supply and a short cable"),
    1: ("a capped clock", "fit a heatsink and a fan"),
    2: ("throttling", "fit a heatsink and a fan"),
    3: ("the soft temperature limit", "fit a heatsink and a fan"),
}


class Diagnosis(NamedTuple):
    check: str
    level: Literal["ok", "warning", "failed", "skipped"]
    found: str
    cure: str | None = None


def wall_clock() -> Diagnosis:
    answer = _ask("timedatectl", "show", "--property=NTPSynchronized", "--value")
    if answer is None:
        return Diagnosis("wall clock", "skipped", "timedatectl does not answer")
    if answer == "yes":
        return Diagnosis("wall clock", "ok", "synchronised")
    cure = "give it an NTP server; sorting needs no date, but the broker's certificates do"
    return Diagnosis("wall clock", "warning", "not synchronised", cure)


def throttling() -> Diagnosis:
    answer = re.fullmatch(r"throttled=(0x[0-9a-fA-F]+)", _ask("vcgencmd", "get_throttled") or "")
    if answer is None:
        return Diagnosis("throttling", "skipped", "vcgencmd does not answer")
    for shift, when in ((0, "now"), (16, "since boot")):
        if found := [THROTTLES[bit] for bit in THROTTLES if int(answer[1], 16) >> shift + bit & 1]:
            names = ", ".join(name for name, _ in found)
            level: Literal["warning", "failed"] = "warning" if shift else "failed"
            return Diagnosis("throttling", level, f"{names} {when}", found[0][1])
    return Diagnosis("throttling", "ok", "none since boot")


def disk(state_dir: Path) -> Diagnosis:
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=state_dir, buffering=0) as probe:
            probe.write(bytes(4096))
            os.fsync(probe.fileno())
    except OSError as error:
        cure = "free some space, or run as the board's user"
        return Diagnosis("disk", "failed", f"{state_dir} cannot be written: {error.strerror}", cure)
    free_mb = shutil.disk_usage(state_dir).free // 10**6
    found = f"{free_mb:,} MB free"
    if free_mb >= LOW_DISK_MB:
        return Diagnosis("disk", "ok", found)
    cure = "free some space, for settings and for records that wait for the network"
    return Diagnosis("disk", "failed" if free_mb < FULL_DISK_MB else "warning", found, cure)


def boot_settings(path: Path = BOOT_CONFIG) -> Diagnosis:
    if not path.is_file():
        return Diagnosis("boot settings", "skipped", f"there is no {path}")
    strict = r"(?m)^\s*dtparam=(?:[^#\n]*,)?strict_gpiod\b=?(\w*)"
    values = re.findall(strict, _with_includes(path))
    if values and values[-1] in ("", "on", "true", "yes", "1"):
        return Diagnosis("boot settings", "ok", "a pin is let go when its owner dies")
    cure = f"add dtparam=strict_gpiod to {path} and reboot"
    return Diagnosis("boot settings", "warning", "a pin stays driven when its owner dies", cure)


def _with_includes(path: Path, outer: tuple[Path, ...] = ()) -> str:
    """A boot config as the firmware reads it. Included names start at the boot partition."""
    if path in outer or not path.is_file():
        return ""
    chain = (*outer, path)
    return re.sub(
        r"(?m)^\s*include[ \t]+(\S+)",
        lambda found: _with_includes(chain[0].parent / found[1], chain),
        path.read_text(errors="replace"),
    )


def _ask(*command: str) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
