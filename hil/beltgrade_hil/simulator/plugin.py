"""The `simulated` plug-in: a camera, and fakes where the real pin drivers import from."""

import sys
import time
from collections.abc import Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade_edge.hardware import SECOND, Camera
from beltgrade_hil.fakes.gpiod import Gpiod
from beltgrade_hil.fakes.rpi_gpio import Gpio
from beltgrade_hil.fakes.world import World

if TYPE_CHECKING:
    from beltgrade_edge.config.schema import CameraConfig

_true_time_ns = time.time_ns


def install_pins(options: Mapping[str, Any]) -> None:
    installed = sys.modules.get("RPi.GPIO")
    if isinstance(installed, Gpio) and installed.world.options == options:
        return  # it may hold lines
    world = World(options)
    sys.modules.update(pin_modules(world))
    if "wall_clock_s" in options:
        _bend_wall_clock(world)


def camera(config: "CameraConfig", options: Mapping[str, Any]) -> Camera:
    # Imports wait until here, since the nozzle process must start without NumPy and pydantic.
    from beltgrade_hil.fakes.camera import SimulatedCamera

    check_options(options)
    return SimulatedCamera(config, World(options))


def check_options(options: Mapping[str, Any]) -> None:
    from pydantic import ValidationError

    from beltgrade_hil.simulator.conditions import SimulatorTable

    try:
        SimulatorTable.model_validate(dict(options))
    except ValidationError as error:
        raise BeltgradeError(f"[simulator] {first_problem(error)}") from error


def pin_modules(world: World) -> dict[str, Any]:
    gpio, gpiod = Gpio(world), Gpiod(world)
    package = SimpleNamespace(GPIO=gpio)
    return {"RPi": package, "RPi.GPIO": gpio, "gpiod": gpiod, "gpiod.line": gpiod.line}


def _bend_wall_clock(world: World) -> None:
    """Make `time.time` follow the world's wall clock, in this process alone."""

    def time_ns() -> int:
        error_s = float(world.timeline.value("wall_clock_s", world.clock()))
        return _true_time_ns() + round(error_s * SECOND)

    vars(time).update(time_ns=time_ns, time=lambda: time_ns() / SECOND)
