"""The nozzle process. `NozzleGuard` starts it, with one end of a socket pair as standard input."""

import ctypes
import gc
import os
import signal
import socket
import sys
import time
from contextlib import ExitStack
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.hardware import SECOND
from beltgrade_edge.nozzle.channel import Channel
from beltgrade_edge.nozzle.controller import Controller
from beltgrade_edge.nozzle.gpio import claim_lines, use_simulator
from beltgrade_edge.nozzle.messages import Failure, Report, Start, Status, Stop

PRIORITY = 40  # below the kernel's interrupt threads, which stamp the encoder's edges
MCL_CURRENT, MCL_ONFAULT = 1, 4


def main() -> None:
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    # A terminal signals both processes at once. Ctrl-Z or Ctrl-\ must leave one to shut the valves.
    for name in ("SIGINT", "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGTTIN", "SIGTTOU"):
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    channel = Channel(socket.socket(fileno=sys.stdin.fileno()))
    messages = channel.receive(10 * SECOND)
    if not messages:
        return
    try:
        serve(channel, messages, stops)
    except (BeltgradeError, OSError) as error:
        channel.send(Failure(str(error)))
    except Exception as error:
        channel.send(Failure(f"it crashed with {error!r}"))
        raise
    if stops:
        channel.send(Failure("it was sent SIGTERM"))


def serve(channel: Channel, messages: list[Any], stops: list[int]) -> None:
    start = messages.pop(0)
    assert isinstance(start, Start)
    plan = start.plan
    use_simulator(plan.simulator)
    with ExitStack() as claimed:
        pins, encoder = claim_lines(plan, claimed)
        realtime = _hurry()

        def send(report: Report) -> None:
            if not isinstance(report, Status):
                channel.send(report)
            elif not channel.congested:
                channel.send(report._replace(realtime=realtime))

        controller = Controller(plan, pins, encoder, send, time.monotonic_ns, start.previous)
        while not (stops or channel.closed):
            for message in messages:
                if isinstance(message, Stop):
                    return
                controller.hear(message)
            wake_ns = controller.step()
            messages = channel.receive(wake_ns - time.monotonic_ns())


def _hurry() -> bool:
    """Keep pauses away from the pulses. Returns whether real-time priority was granted."""
    gc.freeze()  # collections now look only at the few objects made from here on
    # Keeps our pages off the SD card. Without the right to, it does nothing.
    ctypes.CDLL(None).mlockall(MCL_CURRENT | MCL_ONFAULT)
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY))
    except PermissionError:
        return False
    return True


if __name__ == "__main__":
    main()
