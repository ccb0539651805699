"""The line between the two processes. Neither ever waits for the other to read."""

import pickle
import select
import socket
import threading
from collections import deque
from typing import Any

from beltgrade_edge.hardware import SECOND

MAX_MESSAGE_BYTES = 1 << 17
# Beyond this the oldest are lost. Each end accounts for belt that it heard nothing about.
MAX_BACKLOG = 10_000


class Channel:
    """One end of a private socket pair, so what it unpickles came from our own other half."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._backlog: deque[bytes] = deque(maxlen=MAX_BACKLOG)
        self._buffer = memoryview(bytearray(MAX_MESSAGE_BYTES))
        self._sending = threading.Lock()
        self.closed = False

    @property
    def congested(self) -> bool:
        return bool(self._backlog)

    def send(self, message: object) -> None:
        with self._sending:
            self._backlog.append(pickle.dumps(message))
        self._flush()

    def receive(self, timeout_ns: int) -> list[Any]:
        """Wait for messages, and return all that have come."""
        self._flush()
        # select, unlike poll and epoll, takes a timeout finer than a millisecond.
        if not select.select([self._socket], [], [], max(0, timeout_ns) / SECOND)[0]:
            return []
        messages = []
        while not self.closed:
            try:
                size = self._socket.recv_into(self._buffer)
            except BlockingIOError:
                break
            except ConnectionResetError:
                continue  # the other end left mail unread; its own last words are still to come
            if size:
                messages.append(pickle.loads(self._buffer[:size]))
            else:
                self.closed = True
        return messages

    def close(self) -> None:
        with self._sending:
            self.closed = True
            self._socket.close()

    def _flush(self) -> None:
        with self._sending:
            while self._backlog and not self.closed:
                try:
                    self._socket.send(self._backlog[0])
                except BlockingIOError:
                    break
                except ConnectionError:
                    pass  # `receive` notices that the other end has gone
                self._backlog.popleft()
