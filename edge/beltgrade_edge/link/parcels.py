"""What `run` hands to its courier process, beside the loop's own verdicts and health."""

from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from beltgrade.arrays import Pixels
from beltgrade_edge import records as loop
from beltgrade_edge.link.config import FleetConfig
from beltgrade_edge.link.live import PreviewLane
from beltgrade_edge.link.records import Alarm, Record, TileGeometry
from beltgrade_edge.link.wire import Message


class Briefing(NamedTuple):
    """The first parcel."""

    config: FleetConfig
    state_dir: Path
    boot: str
    geometry: TileGeometry


class Draft(NamedTuple):
    """A record that still lacks its identity and, if it has `pixels`, its PNG."""

    kind: type[Record]
    fields: dict[str, Any]
    pixels: Pixels | None = None


class Glimpse(NamedTuple):
    """The makings of a preview."""

    at_s: float
    pixels: Pixels
    model: str | None
    lanes: list[PreviewLane]


class Standing(NamedTuple):
    """The updater's share of the board's status."""

    counter: int = 0
    shadow: str | None = None
    recipes: tuple[str, ...] = ()
    alarm: Alarm | None = None


class Overflow(NamedTuple):
    """What `run` had to drop, because the courier was not taking it."""

    kind: str
    times: int
    start_s: float
    end_s: float


class Farewell(NamedTuple):
    """The last parcel of a clean stop."""


Parcel: TypeAlias = (
    list[loop.BeltVerdict]
    | loop.Health
    | Draft
    | Glimpse
    | Standing
    | Overflow
    | Message
    | Farewell
)
