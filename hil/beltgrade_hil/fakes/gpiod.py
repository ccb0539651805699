"""The edge events of `gpiod` version 2.

Its quirks: the header's chip has no fixed number; a line has one owner, across both libraries;
a full event buffer drops its oldest events, which shows only in the sequence numbers.
"""

import errno
import os
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, nullcontext
from datetime import timedelta
from enum import Enum
from types import SimpleNamespace
from typing import NamedTuple, Self

from beltgrade_hil.fakes.world import World

Bias = Enum("Bias", "AS_IS UNKNOWN DISABLED PULL_UP PULL_DOWN")
Direction = Enum("Direction", "AS_IS INPUT OUTPUT")
Edge = Enum("Edge", "NONE RISING FALLING BOTH")
EventType = Enum("EventType", "RISING_EDGE FALLING_EDGE")

CHIPS = {
    4: {0: "pinctrl-bcm2711", 1: "raspberrypi-exp-gpio"},
    5: {11: "gpio-brcmstb@107d508500", 12: "gpio-brcmstb@107d517c00", 15: "pinctrl-rp1"},
}
MAX_BUFFERED = 1024  # the kernel's limit
READ_AT_ONCE = 64
POLL_S = 0.0005


class LineSettings(NamedTuple):
    direction: Direction = Direction.AS_IS
    edge_detection: Edge = Edge.NONE
    bias: Bias = Bias.AS_IS


class EdgeEvent(NamedTuple):
    event_type: EventType
    timestamp_ns: int
    line_offset: int
    global_seqno: int
    line_seqno: int


class LineRequest:
    def __init__(self, world: World, edges: Mapping[int, Edge], buffered: int) -> None:
        self._world = world
        self._edges = edges
        self._events: deque[EdgeEvent] = deque(maxlen=min(buffered, MAX_BUFFERED))
        self._counts = dict.fromkeys(edges, 0)
        self._wire_counts = {pin: world.wire(pin).count for pin in edges}
        self._seen_ns = world.clock()
        with ExitStack() as claims:
            for pin in edges:
                claims.callback(world.claim(pin).release)
            self._claims = claims.pop_all()

    def wait_edge_events(self, timeout: timedelta | float | None = None) -> bool:
        wait_s = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        start_s = time.monotonic()
        while not self._collect() and (wait_s is None or time.monotonic() < start_s + wait_s):
            time.sleep(POLL_S)
        return bool(self._events)

    def read_edge_events(self, max_events: int | None = None) -> list[EdgeEvent]:
        if not self._events:
            self.wait_edge_events()
        count = min(len(self._events), max_events or READ_AT_ONCE)
        return [self._events.popleft() for _ in range(count)]

    def release(self) -> None:
        self._claims.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def _collect(self) -> bool:
        world, now_ns = self._world, self._world.clock()
        found = []
        for pin, wanted in self._edges.items():
            count = world.wire(pin).count
            edges = world.wire(pin).edges(self._wire_counts[pin], count)
            self._wire_counts[pin] = count
            found += [
                (time_ns, pin, high)
                for time_ns, high in edges + world.sensor_edges(pin, self._seen_ns, now_ns)
                if wanted in (Edge.BOTH, Edge.RISING if high else Edge.FALLING)
            ]
        self._seen_ns = now_ns
        timeline = world.timeline
        for time_ns, pin, high in sorted(found):
            self._counts[pin] += 1
            if timeline.value("encoder", time_ns) != "lossy":
                kind = EventType.RISING_EDGE if high else EventType.FALLING_EDGE
                total = sum(self._counts.values())
                self._events.append(EdgeEvent(kind, time_ns, pin, total, self._counts[pin]))
        return bool(self._events)


class Gpiod:
    line = SimpleNamespace(Bias=Bias, Direction=Direction, Edge=Edge)
    EdgeEvent = SimpleNamespace(Type=EventType)

    def __init__(self, world: World) -> None:
        self.LineSettings = LineSettings
        self._world = world
        chips = CHIPS[world.options.get("pi", 5)]
        self._labels = {f"/dev/gpiochip{number}": label for number, label in chips.items()}

    def is_gpiochip_device(self, path: str) -> bool:
        return path in self._labels

    def Chip(self, path: str) -> nullcontext[SimpleNamespace]:
        info = SimpleNamespace(label=self._label(path))
        return nullcontext(SimpleNamespace(get_info=lambda: info))

    def request_lines(
        self,
        path: str,
        config: Mapping[int | Iterable[int], LineSettings],
        consumer: str | None = None,
        event_buffer_size: int | None = None,
    ) -> LineRequest:
        edges = {
            pin: settings.edge_detection
            for pins, settings in config.items()
            for pin in ([pins] if isinstance(pins, int) else pins)
        }
        # Another chip grants the request, but its lines are not on the header.
        on_header = self._label(path).startswith("pinctrl-")
        return LineRequest(self._world, edges if on_header else {}, event_buffer_size or 16)

    def _label(self, path: str) -> str:
        if path not in self._labels:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return self._labels[path]
