"""Getting a board's files to it: on its SD card, or over SSH."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade_provisioning.authority import refuse_lost_key
from beltgrade_provisioning.bundle import verify
from beltgrade_provisioning.names import LOGIN
from beltgrade_provisioning.site import BoardFolder

PINS_FILE = "beltgrade-pins.txt"
FIRST_RUN = (
    " systemd.run=/boot/firmware/firstrun.sh systemd.run_success_action=reboot"
    " systemd.unit=kernel-command-line.target"
)
# As a unit of its own, the installation survives a dropped connection.
REMOTE_INSTALL = (
    'folder=$(mktemp -d -p "${TMPDIR:-/var/tmp}") && tar -x -C "$folder" && '
    "sudo systemd-run --quiet --wait --pipe --collect sh -c "
    """'sh "$0/install.sh" "$@"; status=$?; rm -rf "$0"; exit $status' "$folder\""""
)


def write_card(board: BoardFolder, boot: Path, bundle: Path) -> str:
    """Add a board's files to a freshly flashed card. Returns what it takes over, in words."""
    from beltgrade_provisioning.maintenance import last_state  # slow, and `ssh` can do without

    board.refuse_revoked()
    suite = verify(bundle)
    config, cmdline = boot / "config.txt", boot / "cmdline.txt"
    if not (config.is_file() and cmdline.is_file()):
        raise BeltgradeError(f"{boot} is not a Pi's boot partition; flash the card and mount it")
    if (boot / PINS_FILE).exists() and not (boot / "beltgrade").exists():
        raise BeltgradeError(f"the card in {boot} has been booted already; flash it again first")
    # An image that has cloud-init comes with a user-data file. Any other starts firstrun.sh from
    # its command line, so that even a bundle for the wrong system leaves a log and a login.
    line = cmdline.read_text().strip()
    if FIRST_RUN not in line and (suite == "bookworm" or not (boot / "user-data").exists()):
        line += FIRST_RUN
    state, taken = last_state(board)
    # Release 0.2.0 kept a copy here, which went stale as soon as the belt ran again.
    shutil.rmtree(board.setup / "state", ignore_errors=True)
    shutil.rmtree(boot / "beltgrade", ignore_errors=True)
    (boot / "beltgrade" / "state").mkdir(parents=True)
    for file_name, data in state.items():
        (boot / "beltgrade" / "state" / file_name).write_bytes(data)
    files = _files(board.card, Path()) | _files(bundle, Path("beltgrade/bundle"))
    files[Path(PINS_FILE)] = board.setup / "system" / PINS_FILE
    needed, free = sum(path.stat().st_size for path in files.values()), shutil.disk_usage(boot).free
    if needed > free:
        raise BeltgradeError(
            f"{boot} has {free // 10**6} MB free, and the files need {needed // 10**6} MB"
        )
    cmdline.write_text(f"{line}\n")  # before our own user-data can be taken for the image's
    for name, source in files.items():
        (boot / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, boot / name)  # without modes, which FAT does not have
    if f"include {PINS_FILE}" not in (text := config.read_text()):
        config.write_text(f"{text}\n[all]\ninclude {PINS_FILE}\n")
    os.sync()
    board.old_certificate.unlink(missing_ok=True)
    board.host_key.unlink(missing_ok=True)  # a new card makes new host keys
    return taken


def refuse_unsafe_wiring(board: BoardFolder) -> None:
    """New software would stay disarmed, which is better found before a belt is stopped for it."""
    from beltgrade_edge.config.schema import read_uncalibrated

    if problem := read_uncalibrated(board.config).unsafe_wiring:
        raise BeltgradeError(f"{board.name}: {problem}, and run `provision boards` again")


def push(board: BoardFolder, bundle: Path | None, overwrite: bool = False) -> bool:
    """Run the installer on a board. It speaks for itself, on this terminal."""
    files = _files(board.setup, Path())
    if bundle:
        verify(bundle)
        files |= _files(bundle, Path("bundle"))
    command = [*ssh_command(board), REMOTE_INSTALL + (" --overwrite" if overwrite else "")]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as ssh,
        contextlib.suppress(BrokenPipeError),  # ssh has said why, and its status tells the rest
        tarfile.open(fileobj=ssh.stdin, mode="w|") as tar,
    ):
        for name, source in files.items():
            tar.add(source, name)
    if ssh.returncode == 0:
        board.old_certificate.unlink(missing_ok=True)
    return ssh.returncode == 0


def log_in(board: BoardFolder, command: list[str]) -> None:
    """Become ssh. Several words stay as they are; a single one is a line for the board's shell."""
    words = ssh_command(board)
    if sys.stdin.isatty() and sys.stdout.isatty():
        words.insert(1, "-t")  # or `calibrate` could ask no questions, and Ctrl-C not reach it
    if command := command[1:] if command[:1] == ["--"] else command:
        words += ["--", command[0] if len(command) == 1 else shlex.join(command)]
    os.execvp(words[0], words)


def ssh_command(board: BoardFolder) -> list[str]:
    """A board's host key is trusted when first seen, and forgotten with its card."""
    if not shutil.which("ssh"):
        raise BeltgradeError("this needs ssh; install openssh-client")
    refuse_lost_key(board.site.ssh_key, board.config)
    options = {
        "IdentityFile": f'"{board.site.ssh_key}"',
        "IdentitiesOnly": "yes",
        "UserKnownHostsFile": f'"{board.host_key}"',
        "HostKeyAlias": board.name,
        "StrictHostKeyChecking": "accept-new",
        "ConnectTimeout": "10",
        "BatchMode": "yes",
    }
    return ["ssh", *(f"-o{k}={v}" for k, v in options.items()), f"{LOGIN}@{board.address}"]


def _files(folder: Path, under: Path) -> dict[Path, Path]:
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    return {under / path.relative_to(folder): path for path in found}
