"""Timing several contenders in one run, so that their ratios mean something."""

import time
from collections.abc import Callable
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
NETWORK = SHARED / "peers" / "mobilenetv3-small.onnx"


def race(
    contenders: dict[str, Callable[[], object]],
    rounds: int = 30,
    burst: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Return each contender's median time in ms. They take turns, so noise hits all alike.

    A turn is `burst` calls in a row, as a board makes them. For work on one thread,
    `time.thread_time` leaves out the time that other programs take.
    """
    times_ms: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            start_s = clock()
            for _ in range(burst):
                contender()
            times_ms[name].append(1000 * (clock() - start_s) / burst)
    # The first round compiles and fills caches.
    return {name: sorted(times[1:])[rounds // 2] for name, times in times_ms.items()}
