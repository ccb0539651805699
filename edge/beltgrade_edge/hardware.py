"""The seams between the board's logic and its hardware. The nozzle process imports this too."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from beltgrade.errors import BeltgradeError

if TYPE_CHECKING:
    from beltgrade.arrays import Pixels
    from beltgrade_edge.config.schema import CameraConfig
    from beltgrade_edge.nozzle.odometer import Track

Clock = Callable[[], int]  # monotonic nanoseconds
MS = 1_000_000
SECOND = 1_000_000_000


class Sink(Protocol):
    """Where a camera puts its pictures, from its own thread."""

    track: Track | None  # the odometer, for a camera that follows the belt

    def deliver(
        self,
        pixels: Pixels,
        exposed_ns: int,
        source: str | None = None,
        position_mm: float | None = None,
    ) -> None:
        """Copy a picture, stamped with the middle of its exposure. One that was scanned has the
        time of its last line, and says where its middle is on the odometer."""

    def lose(self, frames: int) -> None:
        """For a camera that follows the belt, whose timestamps do not show what is missing."""

    def pause(self, time_ns: int, line: Pixels | None) -> None:
        """The camera works, but the belt has not yet moved far enough for its next picture."""

    def finish(self, error: Exception | None = None) -> None:
        """No more pictures will come from this start."""


class Camera(Protocol):
    fps: float

    def open(self) -> tuple[int, ...]:
        """Claim and configure the device, and return the shape of its pictures."""

    def start(self, sink: Sink) -> None: ...

    def close(self) -> None:
        """Release the device, even a hung one. It may be opened again."""


class Pins(Protocol):
    def write(self, pin: int, high: bool) -> None: ...

    def read(self, pin: int) -> bool:
        """Whether an input is active."""


class Edge(NamedTuple):
    time_ns: int
    number: int  # counted by the kernel, so it includes edges we never saw


class Encoder(Protocol):
    def edges(self) -> list[Edge]:
        """The rising edges since the last call. Never waits."""


class Simulator(Protocol):
    """A module with a camera, and with stand-ins to put under the real pin drivers."""

    def camera(self, config: CameraConfig, options: Mapping[str, Any]) -> Camera: ...

    def install_pins(self, options: Mapping[str, Any]) -> None:
        """Provide `RPi.GPIO` and `gpiod` in this process."""


def simulator() -> Simulator:
    from importlib.metadata import entry_points  # slow, and a real nozzle process never needs it

    for entry in entry_points(group="beltgrade.hardware", name="simulated"):
        return cast(Simulator, entry.load())
    raise BeltgradeError("the config asks for simulated hardware, but no simulator is installed")
