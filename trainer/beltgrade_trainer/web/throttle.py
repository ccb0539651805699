"""Slowing down whoever guesses passwords, without letting them lock the night shift out."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

WINDOW_S = 300
PER_NAME_AT_ADDRESS = 5
PER_ADDRESS = 20
PER_NAME = 50  # more than one address can reach, so one machine cannot lock an account


class SignInAttempt(NamedTuple):
    at_s: float
    name: str
    address: str


class Throttle:
    def __init__(self, now_s: Callable[[], float] = time.monotonic) -> None:
        self._now_s = now_s
        self._attempts: deque[SignInAttempt] = deque()
        self._lock = threading.Lock()

    def admit(self, name: str, address: str) -> float:
        """Count an attempt and return 0, or else return the seconds to wait.

        It counts as a failure until it is forgiven, so guesses made all at once gain nothing.
        """
        with self._lock:
            now_s = self._now_s()
            while self._attempts and self._attempts[0].at_s <= now_s - WINDOW_S:
                self._attempts.popleft()
            by_name = [attempt for attempt in self._attempts if attempt.name == name]
            by_address = [attempt for attempt in self._attempts if attempt.address == address]
            by_both = [attempt for attempt in by_name if attempt.address == address]
            limits = (by_both, PER_NAME_AT_ADDRESS), (by_address, PER_ADDRESS), (by_name, PER_NAME)
            blocking = [made[-limit].at_s for made, limit in limits if len(made) >= limit]
            if blocking:
                return max(blocking) + WINDOW_S - now_s
            self._attempts.append(SignInAttempt(now_s, name, address))
            return 0

    def forgive(self, name: str, address: str) -> None:
        with self._lock:
            self._attempts = deque(
                attempt
                for attempt in self._attempts
                if (attempt.name, attempt.address) != (name, address)
            )
