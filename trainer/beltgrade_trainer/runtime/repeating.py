"""Running a job again and again, on a thread of its own that no error ends."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from beltgrade_trainer.store.database import cause

log = logging.getLogger(__name__)

RETRY_S, STOP_S = 5.0, 10.0


@contextmanager
def repeating(
    name: str, step: Callable[[], None], every_s: float, wake: threading.Event | None = None
) -> Iterator[None]:
    """Setting `wake` brings the next step forward."""
    stopping, alarm = threading.Event(), wake or threading.Event()

    def repeat() -> None:
        while not stopping.is_set():
            try:
                step()
            except DBAPIError as error:
                log.error("%s waits for the database: %s", name, cause(error))
                stopping.wait(RETRY_S)
            except Exception:
                log.exception("%s failed, and will try again", name)
                stopping.wait(RETRY_S)
            alarm.wait(every_s)
            alarm.clear()

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        alarm.set()
        thread.join(STOP_S)
