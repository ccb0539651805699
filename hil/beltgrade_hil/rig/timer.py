"""A bare timer loop: the best that any process could do on this host at this moment."""

import json
import select
import sys
import time

from beltgrade_edge.hardware import MS, SECOND

PERIOD_NS = 20 * MS


def main() -> None:
    """Wake on a fixed beat until standard input closes, then print how late each wake was."""
    errors_ms = []
    due_ns = time.monotonic_ns() + PERIOD_NS
    while not select.select([sys.stdin], [], [], max(0, due_ns - time.monotonic_ns()) / SECOND)[0]:
        errors_ms.append((time.monotonic_ns() - due_ns) / MS)
        due_ns += PERIOD_NS
    print(json.dumps(errors_ms))


if __name__ == "__main__":
    main()
