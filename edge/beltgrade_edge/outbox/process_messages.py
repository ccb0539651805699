"""What `run` sends to its network process: `Startup`, then `ProcessMessage`s, then `Stop`."""

from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from beltgrade_edge.config.fleet import FleetConfig
from beltgrade_edge.outbox.journal import NumberedVerdicts
from beltgrade_protocol.wire import Message


class Startup(NamedTuple):
    config: FleetConfig
    state_dir: Path
    clock: str
    boot: str
    begun_s: float  # the loop accounts for all belt from here on


class Draft(NamedTuple):
    """A message without the fields that the network process adds, such as its boot and number."""

    kind: type[Message]
    fields: dict[str, Any]


class Stop(NamedTuple):
    """Without it, the end of the socket means that `run` was killed."""


ProcessMessage: TypeAlias = NumberedVerdicts | Draft | Message
