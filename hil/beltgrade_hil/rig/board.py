"""The unmodified `beltgrade run` as a process of its own, with the rig in systemd's place."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import tomlkit

from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.schema import Config, read_config
from beltgrade_edge.nozzle.wiring import simulator_options
from beltgrade_hil.fakes.world import World

CONFIG_FILE = "board.toml"
WATCHDOG_S = 2
STOP_S = 20


class OutputLine(NamedTuple):
    """One line of the board's output."""

    time_ns: int  # when the rig read it
    boot: int  # counts the board's starts from 0
    record: dict[str, Any]


class Host(NamedTuple):
    """Where the board's commands run."""

    folder: Path
    shell: Sequence[str] = ("sh", "-c")  # takes one command line, as `ssh HOST` does
    beltgrade: Sequence[str] = (sys.executable, "-m", "beltgrade")

    def command(self, *words: str) -> list[str]:
        return [*self.shell, f"cd {shlex.quote(str(self.folder))} && exec {shlex.join(words)}"]

    def subcommand(self, name: str, *arguments: str) -> list[str]:
        return [*self.beltgrade, name, CONFIG_FILE, *arguments]


def write_config(folder: Path, table: Mapping[str, Any]) -> Config:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (folder / CONFIG_FILE).write_text(tomlkit.dumps(table))
    except RecursionError as error:
        raise BeltgradeError("the board's tables are nested too deeply to be a config") from error
    return read_config(folder / CONFIG_FILE)[0]


def world_of(config: Config) -> World:
    """The simulated world that a board with this config lives in."""
    return World(simulator_options(config))


class BoardProcess:
    """Runs the config in the host's folder. It can be started again, and remembers every start."""

    def __init__(self, host: Host, environment: Mapping[str, str] | None = None) -> None:
        self.host = host
        self.output: list[OutputLine] = []
        self.health: dict[str, Any] = {}  # the latest of this start
        self.started_ns: list[int] = []
        self.notices: list[tuple[int, str]] = []  # what it told systemd, and when
        self.log: list[str] = []
        self._process: subprocess.Popen[str] | None = None
        self._readers: list[threading.Thread] = []
        name = f"beltgrade-rig-{uuid.uuid4().hex}"
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify.bind(f"\0{name}")
        self._environment = {
            "NOTIFY_SOCKET": f"@{name}",
            "WATCHDOG_USEC": str(WATCHDOG_S * 10**6),
            **(environment or {}),
        }
        threading.Thread(target=self._read_notices, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        self._notify.shutdown(socket.SHUT_RDWR)
        self._notify.close()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def records(self, kind: str) -> list[dict[str, Any]]:
        return [line.record for line in self.output if line.record["type"] == kind]

    def start(self, *arguments: str) -> None:
        settings = [f"{name}={value}" for name, value in self._environment.items()]
        run = self.host.subcommand("run", "--json", *arguments)
        self.health = {}
        self.started_ns.append(time.monotonic_ns())
        self._process = subprocess.Popen(
            self.host.command("env", *settings, *run),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,  # so that its nozzle process can be ended with it
        )
        self._readers = [
            threading.Thread(target=self._read_records, args=[self._process.stdout], daemon=True),
            threading.Thread(target=self._read_log, args=[self._process.stderr], daemon=True),
        ]
        for reader in self._readers:
            reader.start()

    def wait_until(self, condition: Callable[[], object], what: str, limit_s: float = 120) -> None:
        deadline_s = time.monotonic() + limit_s
        while not condition():
            if not self.running:
                self.stop()
                last_lines = self.log[-1].strip() if self.log else "no message"
                raise BeltgradeError(f"the board stopped before {what}: {last_lines}")
            if time.monotonic() > deadline_s:
                raise BeltgradeError(f"the board took over {limit_s:g} s before {what}")
            time.sleep(0.01)

    def wait_ready(self) -> None:
        self.wait_until(lambda: self.health.get("ready"), "it was ready", 300)

    def run_command(self, name: str, *arguments: str) -> None:
        """Run another subcommand on the board's config, such as `control` or `valves-off`."""
        command = self.host.command(*self.host.subcommand(name, *arguments))
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise BeltgradeError(
                f"`{shlex.join([name, *arguments])}` failed: {done.stderr.strip()}"
            )

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        """End it if it still runs, leave no process behind, and return its exit status."""
        process = self._process
        if process is None:
            return None
        if self.running and (pid := self.health.get("pid")):
            # Through the shell, since the process that we hold may be only an SSH client.
            kill = self.host.command("sh", "-c", f"kill -s {how.name.removeprefix('SIG')} {pid}")
            subprocess.run(kill, capture_output=True, check=False)
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_S)
        # The nozzle process shares the log's pipe, so the readers end only when it has ended too.
        for reader in self._readers:
            reader.join(0 if self.running else STOP_S)
        if any(reader.is_alive() for reader in self._readers):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            for reader in self._readers:
                reader.join()
        return process.wait()

    def _read_records(self, pipe: IO[str]) -> None:
        boot = len(self.started_ns) - 1
        with pipe:
            for line in pipe:
                if line.endswith("\n"):  # a killed board may leave half a line
                    self.output.append(
                        OutputLine(time.monotonic_ns(), boot, record := json.loads(line))
                    )
                    if record["type"] == "health":
                        self.health = record

    def _read_log(self, pipe: IO[str]) -> None:
        with pipe:
            self.log.extend(pipe)

    def _read_notices(self) -> None:
        with suppress(OSError):
            while notice := self._notify.recv(4096):
                self.notices += [
                    (time.monotonic_ns(), line) for line in notice.decode().split("\n")
                ]
