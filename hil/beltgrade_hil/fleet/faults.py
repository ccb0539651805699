"""Things that go wrong in a plant. Each is put right again before it returns."""

import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import psutil

from beltgrade_hil.fleet.belts import FleetBelt
from beltgrade_hil.fleet.site import LocalSite
from beltgrade_hil.fleet.waiting import wait_for

TIMEOUT_S = 180.0  # for a process to come back, however busy the host is


class Faults:
    def __init__(self, site: LocalSite, chance: random.Random) -> None:
        self.done: Counter[str] = Counter()
        self.unclean_stops: Counter[str] = Counter()  # by board
        self.valves_left_open = 0
        self._site, self._chance = site, chance
        self._lasts_s = 0.0
        self._belts: Sequence[FleetBelt] = ()
        broker = site.broker
        self.kinds: dict[str, Callable[[], object]] = {
            "kill broker": partial(self._restart_broker, broker.kill),
            "stop broker": partial(self._restart_broker, broker.stop),
            "wipe broker": partial(self._restart_broker, broker.wipe),
            "freeze broker": lambda: self._freeze(broker.pid),
            "kill trainer": partial(self._restart_trainer, signal.SIGKILL),
            "stop trainer": partial(self._restart_trainer, signal.SIGTERM),
            "kill worker": self._kill_worker,
            "freeze trainer": lambda: self._freeze(site.trainer.pid),
            "fill trainer's disk": lambda: self._fill_disk(site.trainer.pid),
            "kill board": partial(self._restart_board, os.killpg, signal.SIGKILL),
            "kill run": partial(self._restart_board, os.kill, signal.SIGKILL),
            "stop board": partial(self._restart_board, os.killpg, signal.SIGTERM),
            "kill network process": partial(self._kill_network_process, False),
            "kill nozzle": self._kill_nozzle,
            "freeze run": lambda: self._freeze(self._belt().pid),
            "freeze nozzle": lambda: self._freeze(self._belt().child("nozzle")),
            "freeze network process": partial(self._kill_network_process, True),
            "fill board's disk": lambda: self._fill_disk(self._belt().pid),
            "cut link": self._cut_link,
            "hang camera": partial(self._set_for_a_while, camera="hung"),
            "freeze camera": partial(self._set_for_a_while, camera="frozen"),
            "drop frames": partial(self._set_for_a_while, drop_every=3),
            "dim lamp": partial(self._set_for_a_while, brightness=0.05),
        }

    def inject(self, kind: str, lasts_s: float, belts: Sequence[FleetBelt]) -> None:
        """A fault of a board falls on one of `belts`."""
        self._lasts_s, self._belts = lasts_s, belts
        self.kinds[kind]()
        self.done[kind] += 1

    @property
    def summary(self) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in sorted(self.done.items()))

    def _belt(self) -> FleetBelt:
        belt = self._chance.choice(self._belts)
        belt.wait_ready()
        return belt

    def _restart_broker(self, end: Callable[[], None]) -> None:
        end()
        time.sleep(self._lasts_s)
        self._site.broker.start()

    def _restart_trainer(self, how: signal.Signals) -> None:
        trainer = self._site.trainer
        # Mostly while it stores records, and now and then while it starts.
        if self._chance.random() < 0.8:
            trainer.wait_connected()
            time.sleep(self._chance.uniform(0.2, 1.5))
        trainer.check_running()  # or the restart would hide a death that no fault caused
        trainer.stop(how)
        time.sleep(self._lasts_s)
        trainer.start()

    def _kill_worker(self) -> None:
        with suppress(psutil.Error):
            self._chance.choice(wait_for(self._site.trainer.workers, "a worker", TIMEOUT_S)).kill()

    def _restart_board(self, send: Callable[[int, int], None], how: signal.Signals) -> None:
        """The rig does what the board's systemd unit would."""
        belt = self._belt()
        with self._reopening(belt, clean=how == signal.SIGTERM):
            send(belt.pid, how)
            wait_for(lambda: not belt.running, "the board to stop", TIMEOUT_S)
            belt.stop()
            if (send, how) == (os.killpg, signal.SIGKILL):  # nothing was left to shut the valves
                belt.run_command("valves-off")
            self.valves_left_open += belt.valve.high
            belt.start()

    def _kill_network_process(self, freeze_first: bool) -> None:
        """One that was frozen dies with all that has been waiting for it."""
        belt = self._belt()
        with self._reopening(belt, clean=False), suppress(ProcessLookupError):
            pid = belt.child("network_process")
            if freeze_first:
                os.kill(pid, signal.SIGSTOP)
                time.sleep(self._lasts_s)
            os.kill(pid, signal.SIGKILL)

    @contextmanager
    def _reopening(self, belt: FleetBelt, clean: bool) -> Iterator[None]:
        boot = belt.boot_marker.boot
        self.unclean_stops[belt.name] += not clean
        yield
        # Or the next fault could add its loss to this one's, and the two would pass for one.
        wait_for(lambda: belt.boot_marker.boot != boot, "the spool to be open again", TIMEOUT_S)

    def _kill_nozzle(self) -> None:
        os.kill(self._belt().child("nozzle"), signal.SIGKILL)

    def _freeze(self, pid: int) -> None:
        process = psutil.Process(pid)
        process.suspend()
        try:
            time.sleep(self._lasts_s)
        finally:
            with suppress(psutil.NoSuchProcess):  # its guard has replaced it
                process.resume()

    def _fill_disk(self, pid: int) -> None:
        """Every write to a file fails, for this process and its children alone."""
        parent = psutil.Process(pid)
        usual = parent.rlimit(psutil.RLIMIT_FSIZE)
        for limits, wait_s in (((0, usual[1]), self._lasts_s), (usual, 0.0)):
            parent.rlimit(psutil.RLIMIT_FSIZE, limits)
            for child in parent.children():
                with suppress(psutil.NoSuchProcess):
                    child.rlimit(psutil.RLIMIT_FSIZE, limits)
            time.sleep(wait_s)

    def _cut_link(self) -> None:
        """The one fault that lasts beyond `inject`, so that the next ones find a backlog."""
        plugged = self._site.cables[self._belt().name].plugged
        plugged.clear()
        mend = threading.Timer(10 * self._lasts_s, plugged.set)
        mend.daemon = True
        mend.start()

    def _set_for_a_while(self, **conditions: object) -> None:
        world = self._belt().world
        usual = {name: world.timeline.value(name, time.monotonic_ns()) for name in conditions}
        world.change(None, 0, **conditions)
        time.sleep(self._lasts_s)
        world.change(None, 0, **usual)
