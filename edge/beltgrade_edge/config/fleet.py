"""The `[fleet]` section, apart from the rest since the network process does without NumPy."""

from typing import Annotated

from pydantic import Field

from beltgrade.io.config_files import ConfigPath
from beltgrade_protocol.mqtt.broker_config import BrokerConfig
from beltgrade_protocol.wire import BoardId

# The most that a belt sends, images aside; it turns hours of spool into bytes.
TRAFFIC_BYTES_PER_S = 5000


class FleetConfig(BrokerConfig):
    board: BoardId
    signing_key_file: ConfigPath  # the public half of the trainer's key
    spool_hours: Annotated[float, Field(gt=0, le=24 * 365)] = 72.0
    vectors_per_minute: Annotated[float, Field(ge=0, le=6000)] = 20.0  # fewer, if they are long
    frames_per_hour: Annotated[float, Field(ge=0, le=36_000)] = 60.0  # lossless, for labelling
    rejects_per_hour: Annotated[float, Field(ge=0, le=36_000)] = 120.0  # fewer, if they are large

    @property
    def spool_bytes(self) -> int:
        return round(self.spool_hours * 3600 * TRAFFIC_BYTES_PER_S)
