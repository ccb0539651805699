"""One MQTT connection that reconnects by itself, for boards and the trainer alike.

Nothing here promises delivery: senders that need it wait for their reader's own acknowledgement.
"""

import logging
import random
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from paho.mqtt import client as mqtt
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.matcher import MQTTMatcher
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from beltgrade_protocol import topics
from beltgrade_protocol.mqtt.attempt import Attempt, guarded
from beltgrade_protocol.mqtt.broker_config import BrokerConfig
from beltgrade_protocol.wire import Message

log = logging.getLogger(__name__)

ANSWER_S = 5.0  # for the broker to accept a connection, or to return the echo
LOCAL_ANSWER_S = 1.0
STALL_S = 30.0  # for the broker to take one message
RETRY_S = (0.1, 3.0)  # first and longest wait between attempts
# This many short connections in a row, with the broker up throughout, mean an id in use twice.
FLAPS = 3
SHORT_LIFE_S = 10.0
_NOT_YET_VALID, _EXPIRED = 9, 10  # OpenSSL's verification codes


class Incoming(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    received_s: float  # time.monotonic()
    ack: Callable[[], object]  # with `durable`, call it once the message is stored or refused


class Connection:
    """Callbacks run on the network thread and should only hand their message on.

    `durable` asks the broker to keep the session and leaves acknowledging to the reader.
    """

    def __init__(
        self,
        config: BrokerConfig,
        client_id: str,
        *,
        subscriptions: Sequence[str] = (),
        on_message: Callable[[Incoming], object] = lambda _: None,
        on_connect: Callable[[], object] = lambda: None,
        will: Message | None = None,
        durable: bool = False,
        protocols: Sequence[MQTTProtocolVersion] = (mqtt.MQTTv5, mqtt.MQTTv311),
    ) -> None:
        self.config = config
        self.client_id = client_id
        self.problem: str | None = "not connected yet"  # what is wrong, and what to do about it
        self._subscriptions = list(subscriptions)
        self._wanted: Any = MQTTMatcher()  # type: ignore[no-untyped-call]
        for subscription in subscriptions:
            self._wanted[subscription] = True
        self._on_message = on_message
        self._on_connect = on_connect
        self._will = will
        self._durable = durable
        self._echo = topics.echo(client_id)
        self._protocols = protocols
        self._latest: Attempt | None = None  # that the broker has accepted
        self._flaps = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=self._reconnect_until_stopped, name="mqtt", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self, flush_s: float = 1.0) -> None:
        """Disconnect cleanly, so that the broker drops the will."""
        deadline_s = time.monotonic() + flush_s
        while self.backlog_bytes and time.monotonic() < deadline_s:
            time.sleep(0.005)
        self._stopping.set()
        if attempt := self._current:
            attempt.client.disconnect()
            attempt.ended.wait(flush_s)
        if self._thread.is_alive():
            self._thread.join(flush_s)

    @property
    def _current(self) -> Attempt | None:
        attempt = self._latest
        return None if attempt is None or attempt.ended.is_set() else attempt

    @property
    def connected(self) -> bool:
        return self._current is not None

    @property
    def flapping(self) -> bool:
        """The broker keeps dropping this client, as it does when two share an id."""
        return self._flaps >= FLAPS

    @property
    def backlog_bytes(self) -> int:
        """What has been published but not yet taken by the broker."""
        attempt = self._current
        return attempt.backlog()[0] if attempt else 0

    def fits(self, topic: str, payload: bytes) -> bool:
        """False if the broker has said that it would hang up on a message of this size."""
        attempt = self._current
        return attempt is None or attempt.fits(topic, payload)

    def send(self, message: Message, payload: bytes | None = None) -> bool:
        """Publish on the message's own topic; `payload` is its signed form, if it has one."""
        return self.publish(
            message.topic, payload or message.encode(), message.qos, message.retained
        )

    def publish(self, topic: str, payload: bytes, qos: int = 1, retain: bool = False) -> bool:
        """Never blocks; any thread may call it. False: dropped, as offline, behind or too big."""
        attempt = self._current
        return attempt is not None and attempt.publish(topic, payload, qos, retain)

    def _reconnect_until_stopped(self) -> None:
        wait_s, turn = RETRY_S[0], 0
        while not self._stopping.is_set():
            protocol = self._protocols[turn % len(self._protocols)]
            attempt = Attempt(self.client_id, protocol, self._durable, self._will)
            attempt.client.on_connect = guarded(self._accepted)
            attempt.client.on_message = guarded(self._received)
            try:
                attempt.open(self.config)
            except (OSError, UnicodeError) as error:
                self._flaps, turn = 0, 0
                self._report(_explain(error, self.config))
            else:
                # A broker on this machine that speaks version 5 says so at once.
                is_local = turn == 0 and not self.config.tls
                hung_up = self._watch(attempt, LOCAL_ANSWER_S if is_local else ANSWER_S)
                if attempt.accepted_s is None:
                    # A 3.1.1 broker refuses version 5, hangs up, or misreads it and waits for more.
                    self._flaps, turn = 0, turn + 1
                    if turn == 1 and len(self._protocols) > 1:
                        continue
                elif hung_up and time.monotonic() - attempt.accepted_s < SHORT_LIFE_S:
                    self._flaps, turn = self._flaps + 1, 0
                else:
                    wait_s, turn = RETRY_S[0], 0
                if not self._stopping.is_set():
                    self._report(self._why_ended(attempt))
            # Jitter keeps a fleet from returning to a restarted broker all at once.
            self._stopping.wait(wait_s * random.uniform(0.5, 1.0))
            wait_s = min(2 * wait_s, RETRY_S[1])

    def _watch(self, attempt: Attempt, answer_s: float) -> bool:
        """Run the connection to its end. True if it was the broker that ended it."""
        if not attempt.answered.wait(answer_s):
            attempt.failure = "it does not answer; check that it is not frozen or overloaded"
        while attempt.accepted_s is not None and not attempt.ended.wait(0.25):
            self._report(self._diagnose(attempt, time.monotonic() - attempt.accepted_s))
            if self._stopping.is_set() or attempt.backlog()[1] > STALL_S:
                attempt.failure = "it stopped taking messages"
                break
        hung_up = attempt.ended.is_set()
        self._latest = None
        attempt.close()
        return hung_up

    def _diagnose(self, attempt: Attempt, age_s: float) -> str | None:
        """What is wrong with a connection that is up."""
        now_s = time.monotonic()
        if age_s > SHORT_LIFE_S:
            self._flaps = 0
        if not attempt.echoed and now_s - attempt.probed_s > ANSWER_S:
            self._probe(attempt)  # a full queue may have dropped the last
        rights = "check its topic rights, and that the certificate was issued for this id"
        if now_s - attempt.refused_s < STALL_S:
            return f"the broker refuses messages from {self.client_id}; {rights}"
        # The echo may be behind whatever the broker kept for this client while it was away.
        overdue = age_s > (STALL_S if now_s - attempt.received_s < ANSWER_S else ANSWER_S)
        if overdue and not attempt.echoed:
            return f"the broker does not deliver {self._echo} back to {self.client_id}; {rights}"
        return self.problem if self.flapping else None

    def _probe(self, attempt: Attempt) -> None:
        # A broker grants a forbidden subscription, and on 3.1.1 takes a forbidden message, in
        # silence. Only a message that comes back shows that this identity has its rights.
        attempt.probed_s = time.monotonic()
        attempt.client.publish(self._echo, b"{}", 1)

    def _why_ended(self, attempt: Attempt) -> str:
        if self.flapping:
            return (
                f"the broker keeps dropping {self.client_id}; another client probably has the "
                "same id, so give each its own"
            )
        if attempt.accepted_s is not None:
            return f"lost the broker at {self.config.broker}: {attempt.failure or 'it hung up'}"
        cause = attempt.failure or "it hung up"
        if self.config.tls and "not answer" not in cause:
            cause += "; check that this certificate is the site's, in date and not revoked"
        return f"the broker at {self.config.broker} did not accept {self.client_id}: {cause}"

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            level = logging.WARNING if problem else logging.INFO
            log.log(level, "%s", problem or f"connected to {self.config.broker}")
        self.problem = problem

    def _accepted(
        self, attempt: Attempt, _: object, reason: ReasonCode, properties: Properties
    ) -> None:
        if reason.is_failure:
            attempt.failure = str(reason).lower()
            attempt.answered.set()
            return
        attempt.accept(properties)
        attempt.client.subscribe([(topic, 1) for topic in [*self._subscriptions, self._echo]])
        self._probe(attempt)
        self._latest = attempt
        if not self.flapping:
            self._report(None)
        attempt.answered.set()
        self._on_connect()

    def _received(self, attempt: Attempt, message: mqtt.MQTTMessage) -> None:
        def ack() -> None:
            # Packet ids belong to one connection; the broker sends the message again on the next.
            if not attempt.ended.is_set():
                attempt.client.ack(message.mid, message.qos)

        attempt.received_s = time.monotonic()
        if message.topic == self._echo:
            attempt.echoed = True
            ack()
            return
        if not next(self._wanted.iter_match(message.topic), False):
            ack()  # amqtt hands a new client the retained messages of everybody's subscriptions
            return
        payload = bytes(message.payload)
        incoming = Incoming(message.topic, payload, message.retain, time.monotonic(), ack)
        try:
            self._on_message(incoming)
        except Exception:
            ack()  # or it would hold a place in the broker's window for ever
            raise


def _explain(error: Exception, config: BrokerConfig) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
            return (
                f"the broker's {error.verify_message} by this machine's clock, which reads "
                f"{datetime.now(UTC):%Y-%m-%d} UTC; set the clock, or renew the certificate"
            )
        return f"the broker's certificate is not trusted ({error.verify_message}); check ca_file"
    if isinstance(error, FileNotFoundError | PermissionError) and config.tls:
        return f"cannot read ca_file, cert_file or key_file: {error.strerror}"
    if isinstance(error, ssl.SSLError):
        return f"TLS with {config.broker} failed ({error.reason or error}); check the certificates"
    return f"cannot reach {config.broker} ({error}); check that it runs, and the network"
