"""The bench's encoder and switches. A process of its own drives them, so that no pulse waits."""

import os
import select
import time
from contextlib import closing, suppress
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle.gpio import GpioPins, use_simulator
from beltgrade_edge.nozzle.messages import Plan
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.fakes.world import sensed

INPUT_POLL_NS = 2 * MS
PRIORITY = 45


class InputDriver:
    """Plays the inputs of the board with this plan. The belt stands until `follow` is called."""

    def __init__(self, plan: Plan, simulator: dict[str, Any] | None) -> None:
        self._pipe, theirs = Pipe()
        self._process = get_context("spawn").Process(target=_run, args=(plan, simulator, theirs))
        self._process.start()
        theirs.close()
        if error := self._pipe.recv():
            self.close()
            raise BeltgradeError(f"on the rig's Pi, {error}")

    def follow(self, timeline: Timeline) -> None:
        self._pipe.send(timeline)

    def close(self) -> None:
        self._pipe.close()
        self._process.join()


def _drive(plan: Plan, pins: GpioPins, pipe: Connection) -> None:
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
        if select.select([pipe], [], [], max(0, wait_ns) / SECOND)[0]:
            timeline = pipe.recv()


def _run(plan: Plan, simulator: dict[str, Any] | None, pipe: Connection) -> None:
    assert plan.encoder_pin is not None
    use_simulator(simulator)
    try:
        pins = GpioPins([plan.encoder_pin, *plan.inputs.values()], {})
    except BeltgradeError as error:
        pipe.send(str(error))
        return
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY))
    pipe.send(None)
    with closing(pins), suppress(EOFError, KeyboardInterrupt):
        _drive(plan, pins, pipe)
