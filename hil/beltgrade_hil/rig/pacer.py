"""The bench's encoder and switches. A process of its own drives them, so that no pulse waits."""

import os
import pickle
import select
import subprocess
import sys
import time
from contextlib import closing, suppress
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle.gpio import GpioPins, use_simulator
from beltgrade_edge.nozzle.messages import Plan
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.fakes.world import sensed

INPUT_POLL_NS = 2 * MS
PRIORITY = 45


class Pacer:
    """Plays the inputs of the board with this plan. The belt stands until `follow` is called."""

    def __init__(self, plan: Plan, simulator: dict[str, Any] | None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._send((plan, simulator))
        assert self._process.stdout
        if (answer := self._process.stdout.readline().decode().strip()) != "ready":
            self.close()
            raise BeltgradeError(f"on the rig's Pi, {answer or 'the pacer did not start'}")

    def follow(self, timeline: Timeline) -> None:
        self._send(timeline)

    def close(self) -> None:
        self._process.communicate()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(message))


def _drive(plan: Plan, pins: GpioPins) -> None:
    assert plan.encoder_pin is not None and plan.mm_per_pulse
    timeline = Timeline({"speed_mm_s": 0})
    halves = 1  # the pin rises after each whole pitch of belt, and falls half-way to the next
    while True:
        now_ns = time.monotonic_ns()
        due_ns = timeline.reaches_ns(halves * plan.mm_per_pulse / 2) or now_ns + INPUT_POLL_NS
        if due_ns <= now_ns:
            silent = timeline.value("encoder", due_ns) == "silent"
            pins.write(plan.encoder_pin, halves % 2 == 0 and not silent)
            halves += 1
            continue
        for name, pin in plan.inputs.items():
            pins.write(pin, sensed(timeline, name, now_ns, {}) != (name in plan.active_low))
        wait_ns = min(due_ns, now_ns + INPUT_POLL_NS) - time.monotonic_ns()
        if select.select([sys.stdin], [], [], max(0, wait_ns) / SECOND)[0]:
            timeline = pickle.load(sys.stdin.buffer)


def main() -> None:
    plan, simulator = pickle.load(sys.stdin.buffer)
    use_simulator(simulator)
    try:
        pins = GpioPins([plan.encoder_pin, *plan.inputs.values()], {})
    except BeltgradeError as error:
        print(error)
        return
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY))
    print("ready", flush=True)
    with closing(pins), suppress(EOFError, KeyboardInterrupt):
        _drive(plan, pins)


if __name__ == "__main__":
    main()
