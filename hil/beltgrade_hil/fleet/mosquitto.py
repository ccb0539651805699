"""A real Mosquitto on a free loopback port, which can be killed, frozen and wiped."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from typing import Self

from beltgrade.errors import BeltgradeError
from beltgrade_edge.link.config import BrokerConfig
from beltgrade_hil.fleet.waiting import wait_for


def find_mosquitto() -> str | None:
    return shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Mosquitto:
    """Anonymous and persistent, with Mosquitto's own limits unless `settings` changes them.

    With `config_file`, it runs that file instead; `port` must then be the port in it.
    """

    def __init__(
        self,
        folder: Path,
        settings: str = "",
        *,
        config_file: Path | None = None,
        port: int | None = None,
    ) -> None:
        program = find_mosquitto()
        if program is None:
            raise BeltgradeError("Mosquitto is not installed; try `apt install mosquitto`")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder.resolve()
        self.port = port or free_port()
        self.log_file = self.folder / "mosquitto.log"
        self.pid = 0  # of its latest start
        self._process: subprocess.Popen[bytes] | None = None
        if config_file is None:
            config_file = self.folder / "mosquitto.conf"
            config_file.write_text(
                f"user {getpass.getuser()}\n"
                f"persistence true\npersistence_location {self.folder}/\n"
                f"listener {self.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
                f"{settings}\n"
            )
        self._command = [program, "-c", str(config_file)]

    @property
    def url(self) -> str:
        return f"mqtt://127.0.0.1:{self.port}"

    @property
    def config(self) -> BrokerConfig:
        return BrokerConfig(broker=self.url)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once it listens. After `stop` or `kill` it comes back on the same port."""
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        self.pid = self._process.pid
        wait_for(self._listening, "Mosquitto to listen")

    def stop(self) -> None:
        """A tidy stop, which saves sessions and retained messages."""
        self.thaw()
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def freeze(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGCONT)

    def wipe(self) -> None:
        """Kill it and delete its database."""
        self.kill()
        (self.folder / "mosquitto.db").unlink(missing_ok=True)

    def _end(self, how: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    def _listening(self) -> bool:
        assert self._process is not None
        if self._process.poll() is not None:
            said = " ".join(self.log_file.read_text(errors="replace").splitlines()[-3:])
            raise BeltgradeError(f"Mosquitto did not start: {said}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
