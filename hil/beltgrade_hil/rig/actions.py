"""Carries out a scenario's actions on a running board, here or at the far end of a shell."""

import signal
import subprocess
import time
from collections.abc import Callable

from beltgrade.errors import BeltgradeError
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_hil.rig.board import BoardProcess
from beltgrade_hil.rig.recording import TimedAction
from beltgrade_hil.rig.scenario import SIGNALS, Event, Scenario

CACHE_FOLDER = "kernels"
INTO_PULSE_NS = 20 * MS
AFTER_RECOVERY_NS = 3 * SECOND
RECOVERY_S = 120  # it may have to compile its kernels


def environment_for(scenario: Scenario) -> dict[str, str]:
    """A board whose kernel cache will be damaged gets one of its own."""
    damaged = any(event.action == "damage_cache" for event in scenario.events)
    return {"NUMBA_CACHE_DIR": CACHE_FOLDER} if damaged else {}


def sleep_until(time_ns: int) -> None:
    time.sleep(max(0, time_ns - time.monotonic_ns()) / SECOND)


class ActionRunner:
    def __init__(self, board: BoardProcess, valve_is_open: Callable[[], bool]) -> None:
        self._board = board
        self._valve_is_open = valve_is_open
        self.actions: list[TimedAction] = []
        # One shell stays open, so that a signal does not wait for an SSH handshake.
        self._shell = subprocess.Popen(
            board.host.command("sh"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            bufsize=1,
        )
        self._run("trap 'kill $hogs 2>/dev/null' EXIT; trap exit HUP INT TERM")

    def close(self) -> None:
        self._shell.communicate()

    def run(self, scenario: Scenario, start_ns: int) -> int:
        """Returns, with the time, once the scenario is over."""
        end_ns = start_ns + round(scenario.seconds * SECOND)
        for event in scenario.actions:
            sleep_until(start_ns + round(event.at_s * SECOND))
            self._carry_out(event, scenario.seconds)
        if any(event.interrupts for event in scenario.actions):
            self._await_ready()
            end_ns = max(end_ns, time.monotonic_ns() + AFTER_RECOVERY_NS)
        self._board.wait_until(
            lambda: time.monotonic_ns() >= end_ns, "the end", scenario.seconds + RECOVERY_S
        )
        return end_ns

    def _carry_out(self, event: Event, seconds: float) -> None:
        board = self._board
        pids = {"vision": board.health.get("pid"), "nozzle": board.health.get("nozzle_pid")}
        if event.action in SIGNALS:
            board.wait_until(lambda: not self._valve_is_open(), "its valves shut", seconds)
            board.wait_until(self._valve_is_open, "it opened a valve", seconds)
            time.sleep(INTO_PULSE_NS / SECOND)
        self.actions.append(TimedAction(time.monotonic_ns(), event))
        match event.action:
            case "SIGTERM" | "SIGKILL" | "SIGSTOP":
                self._run(f"kill -s {event.action.removeprefix('SIG')} {pids[event.process]}")
            case "restart":
                board.stop(signal.SIGKILL)
                board.run_command("valves-off")
                board.start()  # without --arm: it must come back armed by itself
                self._await_ready()
            case "stall":
                both, wait_s = f"{pids['vision']} {pids['nozzle']}", event.stall_ms / 1000
                self._run(f"kill -s STOP {both} && sleep {wait_s:f} && kill -s CONT {both}")
            case "hog_cpu":
                hog = f"timeout {seconds + RECOVERY_S:g} sh -c 'while :; do :; done' >/dev/null"
                self._run(f'for core in $(seq $(nproc)); do {hog} & hogs="$hogs $!"; done')
            case "fill_disk":
                # Every write to a file now fails, for these two processes alone.
                self._run(" && ".join(f"prlimit --fsize=0 --pid {pid}" for pid in pids.values()))
            case "damage_cache":
                self._run(f"truncate -s 0 $(find {CACHE_FOLDER} -name '*.nb[ic]')")
            case "control":
                board.run_command("control", *event.arguments)

    def _await_ready(self) -> None:
        board, since_ns = self._board, self.actions[-1].time_ns

        def ready() -> bool:
            latest = next(line for line in reversed(board.output) if "ready" in line.record)
            return latest.time_ns > since_ns + 100 * MS and bool(board.health.get("ready"))

        board.wait_until(ready, "it was ready again", RECOVERY_S)

    def _run(self, line: str) -> None:
        """A fault that was never caused must not pass for one that was survived."""
        assert self._shell.stdin and self._shell.stdout
        self._shell.stdin.write(f"{line}\necho done $?\n")
        said = []
        while (answer := self._shell.stdout.readline()) and not answer.startswith("done "):
            said.append(answer.strip())
        if answer != "done 0\n":
            raise BeltgradeError(f"the rig could not run `{line}`: {' '.join(said)}")
