"""The running trainer: broker, ingest, dispatcher, training, retention and web, in one object."""

import threading
import time
from contextlib import ExitStack, closing
from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically
from beltgrade_protocol import signing, topics
from beltgrade_protocol.mqtt.broker_config import BrokerConfig
from beltgrade_protocol.mqtt.connection import Connection
from beltgrade_trainer.fleet.webhooks import send_pending
from beltgrade_trainer.ingest.intake import Receipt
from beltgrade_trainer.ingest.pump import Pump
from beltgrade_trainer.reports.lab_alarm import update_lab_alarms
from beltgrade_trainer.rollout.dispatcher import Dispatcher
from beltgrade_trainer.runtime.locking import sole_trainer
from beltgrade_trainer.runtime.metrics import Metrics
from beltgrade_trainer.runtime.repeating import repeating
from beltgrade_trainer.settings import LOOPBACK, TrainerSettings
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.opening import marks_of_use, open_folder_store
from beltgrade_trainer.store.retention import prune
from beltgrade_trainer.store.schema import deployments
from beltgrade_trainer.training.learning import advance_learnings
from beltgrade_trainer.training.scheduler import Scheduler
from beltgrade_trainer.web.hosting import hosted

CLIENT_ID = "trainer"
DISPATCH_S, SCHEDULE_S, LEARN_S, WEBHOOKS_S, PRUNE_S = 0.2, 0.2, 0.5, 1.0, 60.0
LAB_S = 5.0
PRUNING_PAUSE_S = 0.02  # lets other writers in


class Service:
    """`with Service(settings) as service:` starts everything, and stops it again on leaving.

    Workers are spawned processes, so a script that uses this needs `if __name__ == "__main__"`.
    """

    store: Store
    broker: BrokerConfig  # where boards connect
    url: str  # the dashboard's

    def __init__(self, settings: TrainerSettings) -> None:
        self.settings = settings
        self.public_key_file = settings.folder / "signing.pub"
        self._stopping = threading.Event()
        self._urgent_message = threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._stack.close()

    def _start(self, stack: ExitStack) -> None:
        settings = self.settings
        settings.folder.mkdir(0o700, parents=True, exist_ok=True)
        if not marks_of_use(settings.folder):  # the lock file would be one
            open_folder_store(settings).close()
        stack.enter_context(sole_trainer(settings.folder))
        self.store = stack.enter_context(closing(open_folder_store(settings)))
        key = _signing_key(settings, self.store)
        write_atomically(self.public_key_file, signing.public_pem(key))
        self.broker = _checked(settings.mqtt) or _embed_broker(stack, settings)

        self._mqtt = Connection(
            self.broker,
            CLIENT_ID,
            subscriptions=[topics.from_boards()],
            on_message=lambda incoming: pump.put(incoming),
            on_connect=lambda: dispatcher.reconnected(),
            durable=True,
        )
        self.metrics = Metrics(self.store, lambda: self._mqtt.connected, lambda: pump.queued)
        # Stopped in reverse: ingest finishes its batch while its acknowledgements can still leave.
        stack.callback(self._mqtt.stop)
        pump = stack.enter_context(closing(Pump(settings, self._deliver)))
        dispatcher = Dispatcher(self.store, self._mqtt, key, pump.behind_s, pump.problem)
        scheduler = Scheduler(self.store, settings)
        self.url = stack.enter_context(hosted(self.store, settings, self.metrics.registry))
        self._mqtt.start()
        stack.enter_context(
            repeating("dispatcher", dispatcher.step, DISPATCH_S, self._urgent_message)
        )
        stack.enter_context(repeating("webhooks", lambda: send_pending(self.store), WEBHOOKS_S))
        stack.enter_context(repeating("lab", lambda: update_lab_alarms(self.store), LAB_S))
        stack.enter_context(repeating("retention", self._prune, PRUNE_S))
        stack.enter_context(repeating("learning", lambda: advance_learnings(self.store), LEARN_S))
        stack.enter_context(repeating("training", scheduler.step, SCHEDULE_S))
        stack.callback(scheduler.close)

    def _deliver(self, receipt: Receipt) -> None:
        for topic, payload, qos in receipt.outgoing:
            self._mqtt.publish(topic, payload, qos)
        self.metrics.count(receipt)
        if receipt.urgent:
            self._urgent_message.set()

    def _prune(self) -> None:
        for _ in prune(self.store, self.settings.retention, time.time()):
            if self._stopping.wait(PRUNING_PAUSE_S):
                return


def _signing_key(settings: TrainerSettings, store: Store) -> Ed25519PrivateKey:
    path = settings.private_key_file
    with store.read() as db:
        if not path.exists() and db.execute(deployments.select().limit(1)).first():
            raise BeltgradeError(
                f"{path} is missing, and the boards trust no other key; put it back, or restore "
                "a backup"
            )
    return signing.ensure_private_key(path)


def _checked(broker: BrokerConfig | None) -> BrokerConfig | None:
    """A broker that is down is waited for, but unreadable certificates are an error."""
    if broker and broker.tls:
        try:
            broker.tls_context()
        except OSError as error:
            raise BeltgradeError(
                f"cannot use mqtt.ca_file, cert_file and key_file: {error.strerror}"
            ) from None
    return broker


def _embed_broker(stack: ExitStack, settings: TrainerSettings) -> BrokerConfig:
    from beltgrade_trainer.runtime.broker import embedded_broker

    port = stack.enter_context(embedded_broker(settings.embedded_broker_port))
    return BrokerConfig(broker=f"mqtt://{LOOPBACK}:{port}")
