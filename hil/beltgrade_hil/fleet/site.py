"""A plant on one machine: Mosquitto, `beltgrade serve` and boards, each a process of its own."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import tomlkit
from sqlalchemy import Executable, select

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.images import encode_png
from beltgrade.model.file import model_bytes
from beltgrade.training import train_frames
from beltgrade_hil.fleet.belts import RECIPE, FleetBelt, board_table, stop_all
from beltgrade_hil.fleet.cable import Cable
from beltgrade_hil.fleet.lost_records import records_missing
from beltgrade_hil.fleet.mosquitto import Mosquitto, free_port
from beltgrade_hil.fleet.server import ServerProcess
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_hil.simulator.belt import OBVIOUS, Belt, BeltSpec
from beltgrade_protocol import signing, topics
from beltgrade_protocol.mqtt.connection import Connection, Incoming
from beltgrade_trainer.fleet import recipes
from beltgrade_trainer.labels import uploads
from beltgrade_trainer.rollout import decisions
from beltgrade_trainer.settings import SETTINGS_FILE, read_settings
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import boards, rollouts, trainings
from beltgrade_trainer.training.queue import request_training

ACTOR = "rig"
SIZE_PX = (768, 96)  # the standard board's
LOG_CHARACTERS = 20_000


def _labelled_frames(
    seed: int, size_px: tuple[int, int], each: int
) -> tuple[list[Pixels], list[str]]:
    spec = BeltSpec(seed=seed, width_px=size_px[0], height_px=size_px[1], products=OBVIOUS)
    return Belt(spec).labelled(each)


@cache
def model_file(seed: int = 0, size_px: tuple[int, int] = SIZE_PX, inverted: bool = False) -> bytes:
    """Models of different seeds agree, since the rejects are obvious. An inverted one does not."""
    frames, labels = _labelled_frames(seed, size_px, 12)
    if inverted:
        labels = ["good" if label == "reject" else "reject" for label in labels]
    return model_bytes(train_frames(frames, labels, spots=False))


def upload_frames(
    store: Store, frames: list[Pixels], labels: list[str], actor: str, recipe: str = RECIPE
) -> None:
    for number, (frame, label) in enumerate(zip(frames, labels, strict=True), 1):
        name, png = f"labelled-{number}.png", encode_png(frame)
        uploads.upload_image(store, recipe, name, png, actor=actor, label=label)


def train(store: Store, actor: str, pause: Callable[[], None] = lambda: None) -> int:
    """Have the trainer train the recipe, and return the model's id."""
    with store.write() as db:
        training_id = request_training(db, RECIPE, actor=actor)

    def ended() -> Row | None:
        pause()
        with store.read() as db:
            training = find(db, trainings, training_id)
        return training if training.state in ("done", "failed") else None

    if (training := wait_for(ended, "a training", 600)).state == "failed":
        raise BeltgradeError(f"training failed: {training.message}")
    return int(training.model_id)


class TrainerProcess(ServerProcess):
    def __init__(self, folder: Path, broker: str, settings: Mapping[str, Any]) -> None:
        folder.mkdir(parents=True)
        table = {"mqtt": {"broker": broker}, "web": {"port": free_port()}, **settings}
        (folder / SETTINGS_FILE).write_text(tomlkit.dumps(table))
        self.settings = read_settings(folder)
        command = [sys.executable, "-m", "beltgrade", "serve", str(self.settings.folder)]
        super().__init__("the trainer", command, folder / "serve.log")

    def workers(self) -> list[psutil.Process]:
        children = psutil.Process(self.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]

    def wait_connected(self) -> None:
        self._wait_until(lambda: "connected to" in self._said(), "connect")


class LocalSite:
    def __init__(self, folder: Path, stack: ExitStack, settings: Mapping[str, Any]) -> None:
        self.folder = folder
        self.belts: list[FleetBelt] = []
        self.cables: dict[str, Cable] = {}
        self._stack = stack
        self.broker = stack.enter_context(Mosquitto(folder / "broker"))
        self.trainer = TrainerProcess(folder / "trainer", self.broker.url, settings)
        self.key = signing.ensure_private_key(self.trainer.settings.private_key_file)
        self.key_file = folder / "signing.pub"
        self.key_file.write_bytes(signing.public_pem(self.key))
        self.store = stack.enter_context(closing(Store(self.trainer.settings.database_url)))
        stack.enter_context(self.trainer)

    def add_belt(
        self,
        name: str,
        *changes: Mapping[str, Any],
        cabled: bool = False,
        model: bytes | None = None,
    ) -> FleetBelt:
        url = self.broker.url
        if cabled:
            self.cables[name] = self._stack.enter_context(closing(Cable(self.broker.port)))
            url = self.cables[name].url
        table = board_table(*changes)
        # Training here fills the kernel cache, so no board's memory includes the compiler's.
        model = model or model_file(size_px=tuple(table["camera"]["size_px"]))
        belt = FleetBelt(self.folder / name, table, model, url, self.key_file)
        self.belts.append(belt)
        return belt

    def upload_model(self, model: bytes, recipe: str = RECIPE) -> int:
        return uploads.add_model(self.store, recipe, model, actor=ACTOR)

    def approve(self, model_id: int) -> None:
        with self.store.write() as db:
            decisions.approve(db, model_id, actor=ACTOR)

    def make_live(self, model: bytes, recipe: str = RECIPE, **settings: Any) -> None:
        model_id = self.upload_model(model, recipe)
        with self.store.write() as db:
            recipes.change_recipe(db, recipe, actor=ACTOR, **settings)
        self.approve(model_id)
        self.trainer.wait_connected()
        self.wait_rolled_out()

    def wait_rolled_out(self) -> None:
        under_way = select(rollouts.c.id).where(rollouts.c.stage.in_(decisions.UNDER_WAY))
        wait_for(lambda: not self.rows(under_way), "the rollout to end")

    def upload_labels(self, size_px: tuple[int, int], each: int) -> None:
        upload_frames(self.store, *_labelled_frames(11, size_px, each), actor=ACTOR)

    def listen(self, name: str = "listener") -> tuple[Connection, list[Incoming]]:
        """A third party's connection, and a list that fills with all that is published."""
        received: list[Incoming] = []
        connection = Connection(
            self.broker.config, name, subscriptions=[f"{topics.ROOT}/#"], on_message=received.append
        )
        connection.start()
        self._stack.callback(connection.stop)
        wait_for(
            lambda: received, "the listener to connect"
        )  # nothing arrives until a board publishes
        return connection, received

    def drain_and_stop(self) -> None:
        """Stop the boards once they are back, and have nothing left to send from before now."""
        for cable in self.cables.values():
            cable.plugged.set()
        self.trainer.wait_connected()
        for belt in self.belts:
            belt.wait_ready()
        now_s = time.monotonic()

        def drained() -> bool:
            health = [row.health for row in self.rows(select(boards)) if row.health]
            return len(self.belts) == sum(one["at_s"] - one["backlog_s"] > now_s for one in health)

        wait_for(drained, "the spools to drain", 300)
        stop_all(self.belts)
        with suppress(TimeoutError):  # the last few may be on their way to the store
            wait_for(lambda: not records_missing(self.store, self.belts), limit_s=30)

    def rows(self, query: Executable) -> list[Row]:
        with self.store.read() as db:
            return list(db.execute(query))

    @property
    def logs(self) -> dict[str, str]:
        said = self.trainer.log_file.read_text(errors="replace")
        logs = {"trainer": re.sub(r"(?m)^Sign in.*\n", "", said)}
        return logs | {belt.host.folder.name: "".join(belt.log) for belt in self.belts}

    @property
    def log(self) -> str:
        """The end of each log, after its first traceback if that would be cut off."""
        parts = []
        for name, text in self.logs.items():
            _, crash, rest = text[:-LOG_CHARACTERS].partition("Traceback")
            parts.append(f"[{name}]\n{crash}{rest[:LOG_CHARACTERS]}{text[-LOG_CHARACTERS:]}")
        return "".join(parts)


@contextmanager
def open_site(
    folder: Path, trainer_settings: Mapping[str, Any] | None = None
) -> Iterator[LocalSite]:
    with ExitStack() as stack:
        # The rig's own connections would each report the outages that it causes.
        protocol_log = logging.getLogger("beltgrade_protocol")
        stack.callback(protocol_log.setLevel, protocol_log.level)
        protocol_log.setLevel(logging.ERROR)
        site = LocalSite(folder, stack, trainer_settings or {})
        try:
            yield site
        except Exception as error:
            error.add_note(site.log)
            raise
