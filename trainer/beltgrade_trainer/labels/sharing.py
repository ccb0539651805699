"""Sharing a queue out between the people who label from it, so that each gets other frames."""

import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Protocol, TypeVar

HELD_S = 20.0  # a page asks again every two seconds while it is looked at


class _Numbered(Protocol):
    @property
    def id(self) -> int: ...


Item = TypeVar("Item", bound=_Numbered)


class Shares:
    """Kept in memory. After a restart, the check of what a labeller saw still guards each label."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[tuple[str, str], tuple[float, list[int]]] = {}

    def take(
        self,
        queue: str,
        holder: str,
        count: int,
        showing: Collection[int],
        best: Callable[[int], Sequence[Item]],
    ) -> list[Item]:
        """Up to `count` of the `best(n)` that nobody else has. `showing` stay the holder's."""
        with self._lock:
            now_s = time.monotonic()
            self._held = {k: held for k, held in self._held.items() if now_s - held[0] < HELD_S}
            others = [
                ids for key, (_, ids) in self._held.items() if key[0] == queue and key[1] != holder
            ]
            waiting = best(count + sum(map(len, others)))
            # Of a short queue each gets an equal part, so what others have to spare is taken back.
            share = min(count, math.ceil(len(waiting) / (len(others) + 1)))
            taken = {one for ids in others for one in ids[: max(share, 1)]} - set(showing)
            # What it had stays in front, or newer frames would always push the random ones back.
            _, had = self._held.get((queue, holder), (0, []))
            places = {one: place for place, one in enumerate(dict.fromkeys([*showing, *had]))}
            free = (one for one in waiting if one.id not in taken)
            mine = sorted(free, key=lambda one: places.get(one.id, len(places)))[:share]
            ids = list(dict.fromkeys([*showing, *(one.id for one in mine)]))
            for theirs in others:
                theirs[:] = [one for one in theirs if one not in ids]
            self._held[queue, holder] = (now_s, ids)
            return mine
