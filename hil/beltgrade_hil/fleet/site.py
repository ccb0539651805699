"""A plant on one machine: Mosquitto, `beltgrade serve` and boards, each a process of its own."""

import logging
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import tomlkit
from sqlalchemy import Executable, select

from beltgrade.errors import BeltgradeError
from beltgrade.model_file import model_bytes
from beltgrade.training import train_frames
from beltgrade_edge.link import signing, topics
from beltgrade_edge.link.connection import Connection, Incoming
from beltgrade_hil.belt import OBVIOUS, Belt, BeltSpec
from beltgrade_hil.fleet.belts import FleetBelt, board_table
from beltgrade_hil.fleet.mosquitto import Mosquitto
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_trainer.settings import SETTINGS_FILE, read_settings
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import boards

ACTOR = "rig"
SIZE_PX = (768, 96)  # the standard board's


@cache
def model_file(seed: int = 0, size_px: tuple[int, int] = SIZE_PX, inverted: bool = False) -> bytes:
    """Models of different seeds agree, since the rejects are obvious. An inverted one does not."""
    spec = BeltSpec(seed=seed, width_px=size_px[0], height_px=size_px[1], products=OBVIOUS)
    frames, labels = Belt(spec).labelled(12)
    if inverted:
        labels = ["good" if label == "reject" else "reject" for label in labels]
    return model_bytes(train_frames(frames, labels))


class TrainerProcess:
    def __init__(self, folder: Path, broker: str) -> None:
        folder.mkdir(parents=True)
        table = {"mqtt": {"broker": broker}, "web": {"port": 0}}
        (folder / SETTINGS_FILE).write_text(tomlkit.dumps(table))
        self.settings = read_settings(folder)
        self.log_file = folder / "serve.log"
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    def start(self) -> None:
        command = [sys.executable, "-m", "beltgrade", "serve", str(self.settings.folder)]
        with self.log_file.open("ab") as log:
            self._starts_at = log.tell()
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait_connected(self) -> None:
        def connected() -> bool:
            said = self.log_file.read_bytes()[self._starts_at :].decode(errors="replace")
            if self._process is None or self._process.poll() is not None:
                raise BeltgradeError(f"the trainer stopped: {said.strip().splitlines()[-1:]}")
            return "connected to" in said

        wait_for(connected, "the trainer to connect", 120)

    def send(self, how: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(how)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self._process:
            self.send(how)
            self.send(signal.SIGCONT)
            self._process.wait()
            self._process = None


class Site:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.belts: list[FleetBelt] = []
        self._stack = stack
        self.broker = stack.enter_context(Mosquitto(folder / "broker"))
        self.trainer = TrainerProcess(folder / "trainer", self.broker.url)
        self.key = signing.ensure_private_key(self.trainer.settings.private_key_file)
        self.key_file = folder / "signing.pub"
        self.key_file.write_bytes(signing.public_pem(self.key))
        self.store = stack.enter_context(closing(Store(self.trainer.settings.database_url)))
        stack.callback(self.trainer.stop)
        self.trainer.start()

    def add_belt(self, name: str, *changes: Mapping[str, Any]) -> FleetBelt:
        table = board_table(*changes)
        model = model_file(size_px=tuple(table["camera"]["size_px"]))
        belt = FleetBelt(self.folder / name, table, model, self.broker.url, self.key_file)
        self.belts.append(belt)
        return belt

    def listen(self, name: str = "listener") -> tuple[Connection, list[Incoming]]:
        """A third party's connection, and a list that fills with all that is published."""
        heard: list[Incoming] = []
        connection = Connection(
            self.broker.config, name, subscriptions=[f"{topics.ROOT}/#"], on_message=heard.append
        )
        connection.start()
        self._stack.callback(connection.stop)
        wait_for(lambda: heard, "the listener to connect")  # it hears nothing until boards speak
        return connection, heard

    def drain(self) -> None:
        """Wait until the boards are back, and have nothing left to send from before now."""
        self.trainer.wait_connected()
        for belt in self.belts:
            belt.wait_ready()
        now_s = time.monotonic()

        def drained() -> bool:
            health = [row.health for row in self.rows(select(boards)) if row.health]
            return len(self.belts) == sum(one["at_s"] - one["backlog_s"] > now_s for one in health)

        wait_for(drained, "the spools to drain", 120)

    def rows(self, query: Executable) -> list[Row]:
        with self.store.read() as db:
            return list(db.execute(query))

    @property
    def log(self) -> str:
        said = self.trainer.log_file.read_text(errors="replace")
        logs = {"trainer": re.sub(r"(?m)^Sign in.*\n", "", said)}
        logs |= {belt.host.folder.name: "".join(belt.log) for belt in self.belts}
        return "".join(f"[{name}]\n{text[-20_000:]}" for name, text in logs.items())


@contextmanager
def open_site(folder: Path) -> Iterator[Site]:
    with ExitStack() as stack:
        # The rig's own connections would each report the outages that it causes.
        chatter = logging.getLogger("beltgrade_edge.link")
        stack.callback(chatter.setLevel, chatter.level)
        chatter.setLevel(logging.ERROR)
        site = Site(folder, stack)
        try:
            yield site
        except Exception as error:
            error.add_note(site.log)
            raise
