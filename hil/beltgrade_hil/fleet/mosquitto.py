"""A real Mosquitto on a free loopback port, which can be killed, frozen and wiped."""

import getpass
import os
import shutil
import socket
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade_hil.fleet.server import ServerProcess
from beltgrade_protocol.mqtt.broker_config import BrokerConfig


def find_mosquitto() -> str | None:
    return shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Mosquitto(ServerProcess):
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
        if config_file is None:
            config_file = self.folder / "mosquitto.conf"
            config_file.write_text(
                f"user {getpass.getuser()}\n"
                f"persistence true\npersistence_location {self.folder}/\n"
                f"listener {self.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
                f"{settings}\n"
            )
        command = [program, "-c", str(config_file)]
        super().__init__("Mosquitto", command, self.folder / "mosquitto.log")

    @property
    def url(self) -> str:
        return f"mqtt://127.0.0.1:{self.port}"

    @property
    def config(self) -> BrokerConfig:
        return BrokerConfig(broker=self.url)

    def start(self) -> None:
        """Returns once it listens, always on the same port. Only `stop` saves its sessions."""
        super().start()
        self._wait_until(self._listening, "listen")

    def wipe(self) -> None:
        """Kill it and delete its database."""
        self.kill()
        (self.folder / "mosquitto.db").unlink(missing_ok=True)

    def _listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
