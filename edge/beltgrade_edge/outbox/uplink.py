"""Getting the spool to the trainer.

A new record is published at once, so that other subscribers see it even with no trainer. Older
ones follow at the pace of the trainer's acknowledgements, so that a fleet coming back from an
outage cannot overflow the broker's queue. With no acknowledgements, one record at a time probes.
"""

from beltgrade_edge.outbox.segments import Entry
from beltgrade_edge.outbox.spool import TIERS, Spool
from beltgrade_protocol.mqtt.connection import Connection
from beltgrade_protocol.orders import Ack
from beltgrade_protocol.topics import Topic

RESEND_S = 5.0
PROMPT_S = 0.75  # a slower acknowledgement means that the trainer is busy
MAX_WINDOW = 128
MAX_UNSENT_BYTES = 500_000
MAX_FAILURES = 3
HOLD_S = 600.0  # before trying again what seems never to get through


class Uplink:
    def __init__(self, board: str, spool: Spool, connection: Connection) -> None:
        self.too_big_bytes: int | None = None  # the broker takes nothing of this size
        self._board = board
        self._spool = spool
        self._connection = connection
        self._window = 1
        self._resent: dict[tuple[str, int], float] = {}  # when each record in the window left
        self._acked_s = self._given_up_s = self._held_s = float("-inf")
        self._largest_acked = 0

    def add(self, entry: Entry, payload: bytes, now_s: float) -> None:
        self._spool.append(entry, payload, now_s)
        if self._has_room() and not self._too_big(entry):
            self._publish(entry, payload, now_s)

    def send_again(self, now_s: float) -> None:
        """Stop waiting for what is under way, as when its connection has ended."""
        self._given_up_s = now_s
        self._resent.clear()

    def acknowledged(self, ack: Ack, now_s: float) -> list[Entry]:
        """Returns the records that it released."""
        entries = self._spool.acknowledge(ack.boot, ack.seqs)
        for entry in entries:
            self._acked_s = now_s
            self._largest_acked = max(self._largest_acked, entry.size)
            sent_s = self._resent.pop((entry.boot, entry.seq), None)
            if sent_s is None:
                self._window = max(self._window, 2)  # do not wait for a lost probe
            elif now_s - sent_s < PROMPT_S:
                self._window = min(self._window + 1, MAX_WINDOW)
            else:
                self._window = max(self._window - 1, 1)
        return entries

    def catch_up(self, now_s: float) -> None:
        if now_s - self._held_s > HOLD_S:
            self.too_big_bytes = None
        for key, sent_s in list(self._resent.items()):
            if now_s - sent_s > RESEND_S:
                del self._resent[key]
                self._window = max(self._window // 2, 1)
        for tier in TIERS:
            for segment, entry in self._spool.waiting(tier):
                if len(self._resent) >= self._window or not self._has_room():
                    return
                if self._too_big(entry):
                    break
                if not self._due(entry, now_s):
                    continue
                try:
                    payload = segment.read(entry)
                except OSError:
                    self._spool.unreadable(segment)
                    return
                if self._publish(entry, payload, now_s):
                    self._resent[entry.boot, entry.seq] = now_s

    def _due(self, entry: Entry, now_s: float) -> bool:
        if entry.sent_s is None:
            return True
        if entry.failures >= MAX_FAILURES:
            # One record that is never acknowledged must not keep the window to itself.
            wait_s = min(RESEND_S * 2 ** (entry.failures - MAX_FAILURES), HOLD_S)
            if now_s - entry.sent_s <= wait_s:
                return False
        elif entry.sent_s >= self._given_up_s and now_s - entry.sent_s <= RESEND_S:
            return False
        # A broker that hangs up on an oversized message takes it with the connection.
        entry.failures += self._acked_s > entry.sent_s or self._given_up_s > entry.sent_s
        if entry.failures >= MAX_FAILURES and entry.size > max(2 * self._largest_acked, 64_000):
            self._hold(entry, now_s)
            return False
        return True

    def _publish(self, entry: Entry, payload: bytes, now_s: float) -> bool:
        topic = str(Topic(self._board, "up", entry.kind))
        if not self._connection.fits(topic, payload):
            self._hold(entry, now_s)
        elif self._connection.publish(topic, payload):
            entry.sent_s = now_s
            return True
        return False

    def _hold(self, entry: Entry, now_s: float) -> None:
        self.too_big_bytes, self._held_s = entry.size, now_s
        entry.failures, entry.sent_s = 0, None

    def _too_big(self, entry: Entry) -> bool:
        # Frames differ a little in size, and finding the exact limit would cost a connection each.
        return self.too_big_bytes is not None and entry.size >= 0.8 * self.too_big_bytes

    def _has_room(self) -> bool:
        return self._connection.connected and self._connection.backlog_bytes < MAX_UNSENT_BYTES
