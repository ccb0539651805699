"""What the vision process and the nozzle process say to each other."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # the nozzle process does without pydantic
    from beltgrade_protocol.verdict import Action


class Nozzle(NamedTuple):
    pin: int
    lane: int
    distance_mm: float
    lead_ns: int


@dataclass(frozen=True)
class Plan:
    """The part of the config that the nozzle process needs."""

    nozzles: tuple[Nozzle, ...]
    fallbacks: tuple[int | None, ...]  # for each lane, the nozzle that ejects uninspected belt
    margin_mm: float
    min_pulse_ns: int
    max_pulse_ns: int
    max_duty: float
    max_uninspected_mm: float
    dry_run: bool
    watchdog_ns: int
    speed_mm_s: float
    encoder_pin: int | None
    mm_per_pulse: float | None
    inputs: dict[str, int]
    active_low: frozenset[str]
    outputs: dict[str, int]
    simulator: dict[str, Any] | None  # the simulated pins' options; None for real pins

    @property
    def output_pins(self) -> list[int]:
        return [nozzle.pin for nozzle in self.nozzles] + list(self.outputs.values())


# To the nozzle process.


class Start(NamedTuple):
    plan: Plan
    previous: "Status | None"  # the last word of the process that this one replaces


class Intent(NamedTuple):
    armed: bool = False
    started: bool = False  # frames are arriving
    collecting: bool = False  # the recipe has no model, on purpose
    finished: bool = False  # a folder or video has ended, so belt without a verdict is not missed
    fault: str | None = None
    standing: bool = False  # the pictures show that the belt stands


class Beat(NamedTuple):
    sent_ns: int
    intent: Intent


class Order(NamedTuple):
    number: int
    lane: int
    start_mm: float
    end_mm: float
    nozzle: int | None  # None lets it pass
    blind: bool  # counts towards the limit on uninspected belt


class Pulse(NamedTuple):
    """A test pulse. It lapses, so that a message held up on its way cannot open a valve."""

    number: int
    nozzle: int
    length_ns: int
    expires_ns: int


class Slip(NamedTuple):
    """Belt has gone by that the odometer did not count."""

    length_mm: float


class Stop(NamedTuple):
    pass


# From the nozzle process.


class AirPulse(NamedTuple):
    """The belt that one pulse hit. While the valve is open, its end is infinite."""

    start_mm: float
    end_mm: float
    lane: int
    nozzle: int


class Opening(NamedTuple):
    """A time for which a valve was open."""

    end_ns: int
    length_ns: int


class Status(NamedTuple):
    time_ns: int
    position_mm: float
    speed_mm_s: float
    busy: bool  # a valve is open, or about to be
    ready: bool
    faults: tuple[str, ...]
    inputs: dict[str, bool]
    pulses: int
    late_pulses: int
    encoder_missed: int
    realtime: bool = False  # whether the kernel granted real-time priority
    air: tuple[AirPulse, ...] = ()  # on belt that has no outcome yet
    duty: tuple[tuple[Opening, ...], ...] = ()  # for each nozzle, what counts against its limit


class ValveReport(NamedTuple):
    lane: int
    start_mm: float
    end_mm: float
    order: int | None  # None: the belt reached the nozzle before any order did
    nozzle: int | None
    action: "Action"
    reason: str | None
    stray: bool = False  # it was fired on, though it was to pass
    air: tuple[AirPulse, ...] = ()  # what flowed on this belt, for whatever reason


class PulseAnswer(NamedTuple):
    number: int
    refusal: str | None


class Failure(NamedTuple):
    message: str


Request = Beat | Order | Pulse | Slip
Report = Status | ValveReport | PulseAnswer
