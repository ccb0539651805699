"""What `run` hands to its courier process, beside the loop's own health."""

from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from beltgrade_edge.outbox.journal import Handover
from beltgrade_edge.vision import observer as loop
from beltgrade_protocol.live import Preview
from beltgrade_protocol.mqtt.broker_config import FleetConfig
from beltgrade_protocol.records import Alarm, Record, TileGeometry
from beltgrade_protocol.wire import Message


class Startup(NamedTuple):
    """The first parcel."""

    config: FleetConfig
    state_dir: Path
    geometry: TileGeometry
    clock: str
    boot: str
    begun_s: float  # the loop accounts for all belt from here on


class Draft(NamedTuple):
    """A record, or a preview, that still lacks its identity."""

    kind: type[Record] | type[Preview]
    fields: dict[str, Any]


class UpdateStatus(NamedTuple):
    """The updater's share of the board's status."""

    counter: int = 0
    shadow: str | None = None
    recipes: tuple[str, ...] = ()
    alarm: Alarm | None = None


class Expiry(NamedTuple):
    """When the board's certificate runs out."""

    date: datetime


class Overflow(NamedTuple):
    """What `run` had to drop, because the courier was not taking it."""

    kind: str
    times: int
    start_s: float
    end_s: float


class Stop(NamedTuple):
    """The last parcel of a clean stop."""


ProcessMessage: TypeAlias = (
    Handover | loop.Health | Draft | UpdateStatus | Expiry | Overflow | Message | Stop
)
