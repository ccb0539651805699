"""One paho client, from its connect to its end.

paho would keep unsent messages in memory and repeat them at each reconnection, including one that
the broker hung up on. So it never reconnects: every attempt gets a new client.
"""

import contextlib
import logging
import math
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from beltgrade_protocol.mqtt.broker_config import BrokerConfig
from beltgrade_protocol.wire import MAX_MESSAGE_BYTES, Message

log = logging.getLogger(__name__)

KEEPALIVE_S = 10
SESSION_EXPIRY_S = 3600
MAX_BACKLOG_BYTES = 8_000_000
MAX_BACKLOG_MESSAGES = 5000
_HEADER_BYTES = 16


class _Sent(NamedTuple):
    info: mqtt.MQTTMessageInfo
    size: int
    at_s: float


class Attempt:
    def __init__(
        self, client_id: str, protocol: MQTTProtocolVersion, durable: bool, will: Message | None
    ) -> None:
        self.answered = threading.Event()
        self.ended = threading.Event()
        self.accepted_s: float | None = None
        self.echoed = False
        self.probed_s = self.received_s = self.refused_s = -math.inf
        self.failure = ""
        self._durable = durable
        self._max_packet_bytes = math.inf
        self._backlog: deque[_Sent] = deque()
        self._backlog_bytes = 0
        self._lock = threading.Lock()
        self.client = client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if protocol == mqtt.MQTTv5 else not durable,
            userdata=self,  # every callback's first argument
            protocol=protocol,
            reconnect_on_failure=False,
            manual_ack=durable,
        )
        client.on_publish = guarded(Attempt._published)
        client.on_disconnect = guarded(Attempt._disconnected)
        client.on_log = guarded(Attempt._logged)
        if will is not None:
            client.will_set(will.topic, will.encode(), will.qos, will.retained)

    def open(self, config: BrokerConfig) -> None:
        client = self.client
        if config.tls:
            # Read afresh each time, so that a renewed certificate needs no restart.
            client.tls_set_context(config.tls_context())
        options: dict[str, Any] = {}
        if client.protocol == mqtt.MQTTv5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = 1000
            # Room to receive an oversized message and say so, but not to run out of memory.
            properties.MaximumPacketSize = 2 * MAX_MESSAGE_BYTES
            properties.SessionExpiryInterval = SESSION_EXPIRY_S if self._durable else 0
            options = {"clean_start": not self._durable, "properties": properties}
        client.connect(config.host, config.port, KEEPALIVE_S, **options)
        if isinstance(connected := client.socket(), socket.socket):
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.loop_start()

    def accept(self, properties: Properties) -> None:
        self._max_packet_bytes = getattr(properties, "MaximumPacketSize", math.inf)
        self.accepted_s = time.monotonic()

    def close(self) -> None:
        # Without this, paho would wait for a frozen broker to take what is still queued.
        if isinstance(connected := self.client.socket(), socket.socket):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connected, socket.SHUT_RDWR)
        self.client.loop_stop()
        # paho closes its sockets only when it is freed, which this cycle would put off for long.
        self.client.user_data_set(None)

    def backlog(self) -> tuple[int, float]:
        """The bytes that the broker has not taken yet, and how long the oldest have waited."""
        with self._lock:
            sent = self._backlog
            while sent and (sent[0].info.rc or sent[0].info.is_published()):
                self._backlog_bytes -= sent.popleft().size
            return self._backlog_bytes, time.monotonic() - sent[0].at_s if sent else 0.0

    def fits(self, topic: str, payload: bytes) -> bool:
        return len(topic) + len(payload) + _HEADER_BYTES <= self._max_packet_bytes

    def publish(self, topic: str, payload: bytes, qos: int, retain: bool) -> bool:
        behind = self.backlog()[0] > MAX_BACKLOG_BYTES or len(self._backlog) >= MAX_BACKLOG_MESSAGES
        if behind or not self.fits(topic, payload):
            return False
        info = self.client.publish(topic, payload, qos, retain)
        if info.rc:
            return False
        with self._lock:
            self._backlog.append(_Sent(info, len(payload), time.monotonic()))
            self._backlog_bytes += len(payload)
        return True

    def _published(self, _: int, reason: ReasonCode, __: object) -> None:
        if reason.is_failure:
            self.refused_s = time.monotonic()

    def _disconnected(self, _: object, reason: ReasonCode, __: object) -> None:
        if reason.is_failure and str(reason) != "Unspecified error":
            self.failure = self.failure or str(reason).lower()
        self.ended.set()
        self.answered.set()

    def _logged(self, level: int, text: str) -> None:
        # With TLS 1.3 a refused certificate is an alert on the first read, and paho only logs it.
        if level == mqtt.MQTT_LOG_ERR:
            self.failure = self.failure or text


def guarded(callback: Callable[..., None]) -> Callable[..., None]:
    """An exception would end paho's thread and leave the client looking connected."""

    def call(_: mqtt.Client, *arguments: object) -> None:
        try:
            callback(*arguments)
        except Exception:
            log.exception("an MQTT callback failed")

    return call
