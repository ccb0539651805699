"""The board's state and counters for a PLC, over Modbus TCP. Nothing can be written."""

import asyncio
import logging
import math
import struct
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import get_args

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from beltgrade.quantity.names import interval_names, quantities_in
from beltgrade_edge.config.schema import INPUTS, ModbusConfig
from beltgrade_edge.health.alarms import ALARMS
from beltgrade_edge.vision.observer import Health, Observer, State
from beltgrade_protocol.measurements import IN_MM

log = logging.getLogger(__name__)

RETRY_S = 1.0
MAP_VERSION = 1
STATES = get_args(State)
FIRST_COUNTER = 16
COUNTERS = (
    "frames",
    "graded",
    "unusable",
    "skipped",
    "dropped",
    "late",
    "passed",
    "fired",
    "suppressed",
    "pulses",
    "late_pulses",
    "inspected_mm",
    "uninspected_mm",
    "camera_restarts",
    "nozzle_restarts",
    "unfamiliar",
    "unfamiliar_mm",
    "spots",
    "objects",
    "objects_lost",
)
FIRST_MEASUREMENT = 80  # which leaves room for more counters
SIZE = FIRST_MEASUREMENT + 12
READ_FUNCTIONS = (3, 4)  # holding and input registers, which show the same


def registers(health: Health, heartbeat: int) -> list[int]:
    def bits(severity: str) -> int:
        alarms = [alarm for alarm in ALARMS.values() if alarm.severity == severity]
        return sum(1 << bit for bit, alarm in enumerate(alarms) if alarm in health.alarms)

    words = [
        MAP_VERSION,
        heartbeat % 65536,
        STATES.index(health.state),
        health.ready,
        health.state == "fault",
        health.settings.armed,
        bits("fault"),
        bits("warning"),
        sum(health.inputs.get(name, False) << bit for bit, name in enumerate(INPUTS)),
        health.speed_mm_s,
        10 * health.fps,
        10 * health.latency_p99_ms,
        1000 * health.settings.sensitivity,
    ]
    values = [min(max(round(word), 0), 65535) for word in words]
    values += [0] * (FIRST_COUNTER - len(values))
    for name in COUNTERS:
        values += divmod(round(getattr(health.counters, name)) % 2**32, 65536)
    return values + [0] * (FIRST_MEASUREMENT - len(values)) + _measurements(health.measurements)


def _measurements(means: Mapping[str, float]) -> list[int]:
    """As 32-bit floats. What was not measured is NaN, since a PLC would take 0 for a result."""
    quantity = next(iter(quantities_in(means)), "")
    floats = (means.get(name, math.nan) for name in (*interval_names(quantity), *IN_MM))
    return list(struct.unpack(">12H", struct.pack(">6f", *floats)))


class ModbusServer(Observer):
    """Sorting needs no network, so an address that cannot be had yet is tried again and again."""

    def __init__(self, config: ModbusConfig) -> None:
        # It logs every odd packet, and a network scanner should not fill the journal.
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
        self._config = config
        self._values = [MAP_VERSION] + [0] * (FIRST_MEASUREMENT - 1) + _measurements({})
        self._reports = 0
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._serve()], name="modbus", daemon=True
        )
        self._thread.start()

    def health(self, health: Health) -> None:
        self._reports += 1
        self._values = registers(health, self._reports)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._loop.close()

    async def _serve(self) -> None:
        address = self._config.host, self._config.port
        block = SimData(0, count=SIZE, datatype=DataType.REGISTERS, readonly=True)
        device = SimDevice(0, block, action=self._refresh)  # 0 answers to every unit id
        server = ModbusTcpServer(device, address=address, max_silence=600)
        if not await _listens(server):
            log.error(
                "Modbus cannot listen on %s port %d, and keeps trying while the belt is sorted. "
                "If this lasts, choose an address of this board and a free port (one below 1024 "
                "needs CAP_NET_BIND_SERVICE)",
                *address,
            )
            while not await _listens(server):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), RETRY_S)
                    return
            log.info("Modbus now listens on %s port %d", *address)
        await self._closing.wait()
        await server.shutdown()

    async def _refresh(
        self, function: int, first: int, address: int, count: int, current: list[int], new: object
    ) -> ExcCodes | None:
        if function not in READ_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        current[:SIZE] = self._values
        return None


async def _listens(server: ModbusTcpServer) -> bool:
    try:
        await server.serve_forever(background=True)
    except (RuntimeError, UnicodeError):  # the second is for a host that is no name at all
        return False
    return True
