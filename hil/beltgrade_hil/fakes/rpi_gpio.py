"""`RPi.GPIO` as rpi-lgpio provides it.

Its quirks: a line has one owner; an output stays driven after its owner dies; `cleanup` leaves a
pin floating; `setup` with no `initial` adopts the present level. It has no edge
callbacks, since the drivers take edges from gpiod.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from beltgrade_hil.fakes.wires import PINS, LineLock
from beltgrade_hil.fakes.world import World

Channels = int | Iterable[int]


class LgpioError(Exception):
    """`lgpio.error`, which is neither an OSError nor a RuntimeError."""


@dataclass
class Line:
    claim: LineLock
    output: bool = False
    pull: bool | None = None


class Gpio:
    OUT, IN = 0, 1
    LOW, HIGH = 0, 1
    BCM = 11
    PUD_OFF, PUD_DOWN, PUD_UP = 20, 21, 22

    def __init__(self, world: World) -> None:
        self.world = world
        self._mode: int | None = None
        self._lines: dict[int, Line] = {}

    def setmode(self, mode: int) -> None:
        if mode != self.BCM:
            raise ValueError("An invalid mode was passed to setmode()")
        self._mode = mode

    def setwarnings(self, value: bool) -> None:
        """The fake gives no warnings."""

    def setup(
        self,
        chanlist: Channels,
        direction: int,
        pull_up_down: int = PUD_OFF,
        initial: int | None = None,
    ) -> None:
        output = direction == self.OUT
        if output and pull_up_down != self.PUD_OFF:
            raise ValueError("pull_up_down parameter is not valid for outputs")
        if not output and initial is not None:
            raise ValueError("initial parameter is not valid for inputs")
        for pin in self._pins(chanlist):
            try:
                line = self._lines.get(pin) or Line(self.world.claim(pin))
            except OSError:
                raise LgpioError("GPIO busy") from None
            wire = self.world.wire(pin)
            if output:
                wire.drive(wire.high if initial is None else bool(initial), self.world.clock())
            elif line.output:
                wire.let_go()
            line.output = output
            line.pull = None if pull_up_down == self.PUD_OFF else pull_up_down == self.PUD_UP
            self._lines[pin] = line

    def output(self, channel: Channels, value: int) -> None:
        for pin in self._pins(channel):
            if pin not in self._lines or not self._lines[pin].output:
                raise RuntimeError("The GPIO channel has not been set up as an OUTPUT")
            self.world.wire(pin).drive(bool(value), self.world.clock())

    def input(self, channel: int) -> int:
        return int(self.world.level(channel, self._line(channel).pull))

    def cleanup(self, chanlist: Channels | None = None) -> None:
        if self._mode is None:
            return
        for pin in list(self._lines) if chanlist is None else self._pins(chanlist):
            if line := self._lines.pop(pin, None):
                if line.output:
                    self.world.wire(pin).let_go()
                line.claim.release()
        if chanlist is None:
            self._mode = None

    def _line(self, pin: int) -> Line:
        if pin not in self._lines:
            raise RuntimeError("You must setup() the GPIO channel first")
        return self._lines[pin]

    def _pins(self, channels: Channels) -> list[int]:
        if self._mode is None:
            raise RuntimeError("Please set pin numbering mode using GPIO.setmode(GPIO.BCM)")
        pins = [channels] if isinstance(channels, int) else list(channels)
        if not all(0 <= pin < PINS for pin in pins):
            raise ValueError("The channel sent is invalid on a Raspberry Pi")
        return pins
