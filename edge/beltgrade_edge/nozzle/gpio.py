"""The pins, through the RPi.GPIO API, and the encoder, through gpiod v2 edge events.

The libraries are imported on use, after any simulator has put its stand-ins in their place.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, closing
from importlib import import_module
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.hardware import Edge, simulator
from beltgrade_edge.nozzle.messages import Plan

# The header's chip number changes between kernels; its label does not.
HEADER_LABELS = ("pinctrl-rp1", "pinctrl-bcm2711", "pinctrl-bcm2835")
MAX_CHIPS = 64
EVENT_BUFFER = 1024


def use_simulator(options: Mapping[str, Any] | None) -> None:
    if options is not None:
        simulator().install_pins(options)


def gpio_library() -> Any:
    try:
        return import_module("RPi.GPIO")
    except (ImportError, RuntimeError, OSError) as error:
        raise BeltgradeError(
            f"there are no GPIO pins to drive ({error}); on a Pi install python3-rpi-lgpio with "
            'apt and start in a writable folder, elsewhere put driver = "simulated" under [pins]'
        ) from error


class GpioPins:
    def __init__(
        self,
        outputs: Iterable[int],
        inputs: Mapping[int, bool],
        active_if_cut: Collection[int] = (),
    ) -> None:
        """`inputs` says of each pin whether it is active low."""
        self._gpio = gpio = gpio_library()
        self._outputs: list[int] = []
        self._active_low: dict[int, bool] = {}
        gpio.setwarnings(False)
        try:
            gpio.setmode(gpio.BCM)  # this is what opens the chip
        except Exception as error:  # lgpio's error derives straight from Exception
            raise BeltgradeError(
                f"the GPIO chip cannot be opened ({error}); add this user to the gpio group, "
                "and upgrade python3-rpi-lgpio with apt"
            ) from error
        try:
            for pin in outputs:
                # Without `initial`, a line keeps the level that a dead process left it at.
                gpio.setup(pin, gpio.OUT, initial=gpio.LOW)
                self._outputs.append(pin)
            for pin, active_low in inputs.items():
                # Pulled so that a cut wire never says that all is well.
                pull_up = active_low != (pin in active_if_cut)
                gpio.setup(pin, gpio.IN, pull_up_down=gpio.PUD_UP if pull_up else gpio.PUD_DOWN)
                self._active_low[pin] = active_low
        except Exception as error:
            self.close()
            raise BeltgradeError(
                f"pin {pin} cannot be claimed ({error}); stop the program that holds it, "
                "and check that this user is in the gpio group"
            ) from error

    def write(self, pin: int, high: bool) -> None:
        self._gpio.output(pin, self._gpio.HIGH if high else self._gpio.LOW)

    def read(self, pin: int) -> bool:
        return bool(self._gpio.input(pin)) != self._active_low[pin]

    def close(self) -> None:
        """Drive every output low, then release the lines."""
        for pin in self._outputs:
            self.write(pin, False)  # cleanup() alone would leave it floating
        if claimed := [*self._outputs, *self._active_low]:
            self._gpio.cleanup(claimed)
        self._outputs, self._active_low = [], {}


def drive_off(pins: Iterable[int]) -> None:
    """Claim each line, drive it low and let it go. One that is busy does not spare the others."""
    gpio_library()
    errors = []
    for pin in pins:
        try:
            GpioPins([pin], {}).close()
        except BeltgradeError as error:
            errors.append(error)
    if errors:
        raise errors[0]


class GpiodEdges:
    """Rising edges, stamped and numbered by the kernel, so none depends on Python being quick."""

    def __init__(self, pin: int) -> None:
        try:
            gpiod, line = import_module("gpiod"), import_module("gpiod.line")
            settings = gpiod.LineSettings(edge_detection=line.Edge.RISING, bias=line.Bias.PULL_UP)
            self._request = gpiod.request_lines(
                header_chip(gpiod),
                config={pin: settings},
                consumer="beltgrade",
                event_buffer_size=EVENT_BUFFER,
            )
        except ImportError as error:
            raise BeltgradeError("an encoder needs gpiod 2: `pip install 'gpiod>=2.2'`") from error
        except OSError as error:
            raise BeltgradeError(
                f"pin {pin} cannot be watched ({error}); stop the program that holds it, "
                "and check that this user is in the gpio group"
            ) from error

    def edges(self) -> list[Edge]:
        edges: list[Edge] = []
        # Bounded, so that a chattering line cannot keep the valves waiting.
        while len(edges) < EVENT_BUFFER and self._request.wait_edge_events(0):
            edges += [Edge(e.timestamp_ns, e.line_seqno) for e in self._request.read_edge_events()]
        return edges

    def close(self) -> None:
        self._request.release()


def claim_lines(plan: Plan, claimed: ExitStack) -> tuple[GpioPins, GpiodEdges | None]:
    inputs = {pin: name in plan.active_low for name, pin in plan.inputs.items()}
    active_if_cut = [pin for name, pin in plan.inputs.items() if name == "bin_full"]
    pins = claimed.enter_context(closing(GpioPins(plan.output_pins, inputs, active_if_cut)))
    if plan.encoder_pin is None:
        return pins, None
    return pins, claimed.enter_context(closing(GpiodEdges(plan.encoder_pin)))


def header_chip(gpiod: Any) -> str:
    for number in range(MAX_CHIPS):
        if gpiod.is_gpiochip_device(path := f"/dev/gpiochip{number}"):
            with gpiod.Chip(path) as chip:
                if chip.get_info().label in HEADER_LABELS:
                    return path
    raise BeltgradeError("no GPIO chip belongs to a Raspberry Pi header, so there is no encoder")
