"""A server's process, which can be ended and started again."""

import signal
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from beltgrade.errors import BeltgradeError
from beltgrade_hil.fleet.waiting import wait_for


class ServerProcess:
    def __init__(self, name: str, command: Sequence[str], log_file: Path) -> None:
        self.log_file = log_file
        self.pid = 0  # of its latest start
        self._name, self._command = name, command
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        with self.log_file.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.pid = self._process.pid

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.send_signal(signal.SIGCONT)  # in case it is frozen
            self._process.wait()
            self._process = None

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def freeze(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGSTOP)

    def _said(self) -> str:
        """Since its latest start."""
        return self.log_file.read_bytes()[self._log_start :].decode(errors="replace")

    def check_running(self) -> None:
        if self._process is None or self._process.poll() is not None:
            last_lines = " ".join(self._said().splitlines()[-3:])
            status = self._process and self._process.returncode
            raise BeltgradeError(f"{self._name} stopped (status {status}): {last_lines}")

    def _wait_until(self, condition: Callable[[], bool], what: str) -> None:
        def reached() -> bool:
            self.check_running()
            return condition()

        wait_for(reached, f"{self._name} to {what}", 120)
