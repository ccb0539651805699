"""Real boards on simulated belts, joined to a broker."""

import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from beltgrade_edge.config.schema import Config
from beltgrade_edge.outbox.boot_marker import Mark
from beltgrade_hil.fakes.wires import Wire
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_hil.rig.board import BoardProcess, Host, OutputLine, world_of, write_config
from beltgrade_hil.rig.preparation import belt_of
from beltgrade_hil.rig.scenario import Scenario, merged

RECIPE = "rice"
MM_PER_PX = 0.2
# Several boards share two cores here, so each is given long to grade and is slow to give up.
RELAXED_LIMITS = {
    "nozzles": [{"pin": 17, "distance_mm": 600, "lead_ms": 8}],
    "ejection": {
        "watchdog_ms": 3000,
        "max_uninspected_mm": 5000,
        "max_pulse_ms": 5000,
        "max_duty": 1,
    },
}


def camera(size_px: tuple[int, int], fps: int) -> dict[str, Any]:
    """A board's camera, and the belt speed at which its frames abut."""
    return {
        "camera": {"size_px": list(size_px), "fps": fps, "mm_per_px": MM_PER_PX},
        "belt": {"speed_mm_s": fps * size_px[1] * MM_PER_PX},
    }


def board_table(*changes: Mapping[str, Any]) -> dict[str, Any]:
    """The rig's standard board, running the fleet's recipe, with these laid over it."""
    table = Scenario(summary="", seconds=1, board={"recipe": RECIPE}).board_table
    for change in changes:
        table = merged(table, change)
    return table


def write_board(
    folder: Path, table: Mapping[str, Any], model: bytes, broker: str, key_file: Path
) -> Config:
    """The config and first model of a board that is named after its folder."""
    fleet = {"board": folder.name, "broker": broker, "signing_key_file": str(key_file)}
    config = write_config(folder, merged({"fleet": fleet}, table))
    assert config.model
    config.model.write_bytes(model)
    return config


class FleetBelt(BoardProcess):
    """`beltgrade run` in a folder of its own, and the simulated world around it."""

    def __init__(
        self, folder: Path, table: Mapping[str, Any], model: bytes, broker: str, key_file: Path
    ) -> None:
        self.config = write_board(folder, table, model, broker, key_file)
        assert self.config.fleet
        self.name = self.config.fleet.board
        self.link_folder = self.config.state_dir / "link"
        self.world = world_of(self.config)
        self.belt = belt_of(self.config)
        self._kill_on_exit: subprocess.Popen[bytes] | None = None
        super().__init__(Host(folder))

    def start(self, *arguments: str) -> None:
        super().start(*arguments)
        # Should this process be killed outright, its end of the pipe closes and the board goes too.
        command = ["sh", "-c", f"read line; kill {self.pid}"]
        self._kill_on_exit = subprocess.Popen(
            command, stdin=subprocess.PIPE, start_new_session=True
        )

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        if self._kill_on_exit:
            self._kill_on_exit.kill()
            self._kill_on_exit.communicate()
            self._kill_on_exit = None
        return super().stop(how)

    @property
    def model_id(self) -> str | None:
        """The hash of the model that it sorts with."""
        model_id: str | None = self.health.get("settings", {}).get("model_id")
        return model_id

    @property
    def frames_missed(self) -> int:
        return sum(self.health["counters"][why] for why in ("skipped", "dropped", "late"))

    @property
    def boot_marker(self) -> Mark:
        """Where the records of its latest boot end."""

        def read() -> Mark | None:
            with suppress(OSError, ValueError):  # not there yet, or being rewritten
                return Mark.model_validate_json(path.read_bytes())
            return None

        path = self.link_folder / "bookmark"
        return wait_for(read, "the spool to be open")

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    def process_ids(self) -> dict[str, int]:
        """Of `run` and its children, by the last word of their module's name."""
        found = {"run": self.pid}
        with suppress(psutil.Error):
            for child in psutil.Process(self.pid).children():
                with suppress(psutil.Error, ValueError):  # it has just ended, or only just begun
                    words = child.cmdline()
                    found[words[words.index("-m") + 1].rpartition(".")[2]] = child.pid
        return found

    def child(self, role: str) -> int:
        return wait_for(lambda: self.process_ids().get(role), f"the {role} process")

    @property
    def valve(self) -> Wire:
        return self.world.wire(self.config.nozzles[0].pin)

    def truth(self, time_ns: int, length_mm: float | None = None) -> str:
        """The product that was under the camera then, over a frame's length by default."""
        middle_mm = self.world.timeline.position_mm(time_ns)
        half_mm = (self.belt.spec.frame_mm if length_mm is None else length_mm) / 2
        return self.belt.truth(middle_mm - half_mm, middle_mm + half_mm)

    def take_lines(self) -> list[OutputLine]:
        """What it has printed since last time. Taking it keeps the rig's memory flat."""
        lines = self.output[:]
        del self.output[: len(lines)], self.notices[:]
        return lines


@contextmanager
def running(belts: Sequence[FleetBelt]) -> Iterator[None]:
    """Start them all, armed, and at the end stop them all at once."""
    with ExitStack() as stack:
        for belt in belts:
            stack.enter_context(belt)
        stack.callback(stop_all, belts)
        for belt in belts:
            belt.start("--arm")
        for belt in belts:
            belt.wait_ready()
        yield


def stop_all(belts: Sequence[FleetBelt]) -> None:
    with ThreadPoolExecutor(len(belts) or 1) as threads:
        list(threads.map(FleetBelt.stop, belts))
