"""Killing and freezing every part of a plant, and then counting its records."""

import os
import random
import signal
import threading
import time
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from sqlalchemy import select

from beltgrade_edge.link import topics
from beltgrade_edge.link.connection import Connection
from beltgrade_edge.link.records import VerdictRecord
from beltgrade_hil.fleet.belts import PATIENT, FleetBelt, running, stop_all
from beltgrade_hil.fleet.reckoning import records_lost, verdicts_counted
from beltgrade_hil.fleet.site import Site, open_site
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_hil.rig.board import Heard
from beltgrade_hil.rig.outcome import Check, Outcome, at_least, at_most
from beltgrade_trainer.store.schema import records, stretches

TARGETS = ("broker", "trainer", "board", "run", "courier")  # "board" is all its processes at once
OUTAGE_S = 4.0
GAP_SLACK_S = 0.25  # the trainer dates a board's clock by messages that take a moment to arrive

_Key = tuple[int, int, int]  # which start of the board, position in mm, length in mm


def chaos(folder: Path, kills: int, belts: int, seed: int = 0) -> Outcome:
    chance = random.Random(seed)
    targets = [TARGETS[number % len(TARGETS)] for number in range(kills)]
    # Each kind of outage comes once in 25 kills.
    targets += ["outage", "frozen broker", "stalled trainer", "wipe"] * (kills // 25 or 1)
    chance.shuffle(targets)
    with open_site(folder) as site:
        for number in range(belts):
            site.add_belt(f"belt-{number + 1}", PATIENT)
        stalled = threading.Event()
        bystander = Connection(
            site.broker.config,
            "stalled",
            subscriptions=[topics.from_boards()],
            on_message=lambda _: stalled.wait(),
            durable=True,
        )
        with running(site.belts):
            site.trainer.wait_connected()
            bystander.start()
            try:
                for target in targets:
                    time.sleep(chance.uniform(0.3, 2.0))
                    _strike(site, target, chance)
            finally:
                stalled.set()
                bystander.stop()
            site.drain()
            stop_all(site.belts)
        with suppress(TimeoutError):
            wait_for(lambda: not records_lost(site.store, site.belts), limit_s=10)
        done = ", ".join(f"{count} {target}" for target, count in sorted(Counter(targets).items()))
        checks = [Check("strikes", done, f"{kills} kills", True), *_exactly_once(site)]
        return Outcome(checks, log=site.log)


def _strike(site: Site, target: str, chance: random.Random) -> None:
    broker, trainer = site.broker, site.trainer
    match target:
        case "broker" | "wipe" | "outage":
            {"broker": broker.kill, "wipe": broker.wipe, "outage": broker.stop}[target]()
            time.sleep(OUTAGE_S if target == "outage" else chance.random())
            broker.start()
        case "frozen broker":
            broker.freeze()
            time.sleep(OUTAGE_S)
            broker.thaw()
        case "stalled trainer":
            trainer.send(signal.SIGSTOP)
            time.sleep(2 * OUTAGE_S)
            trainer.send(signal.SIGCONT)
        case "trainer":
            # Mostly while it stores records, and now and then while it starts.
            if chance.random() < 0.8:
                trainer.wait_connected()
                time.sleep(chance.uniform(0.2, 1.5))
            trainer.stop(signal.SIGKILL)
            trainer.start()
        case _:
            belt = chance.choice(site.belts)
            belt.wait_ready()
            time.sleep(chance.uniform(0, 1.5))
            ids, boot = belt.process_ids(), belt.bookmark.boot
            if target == "courier":
                os.kill(ids["courier"], signal.SIGKILL)
            else:
                (os.killpg if target == "board" else os.kill)(ids["run"], signal.SIGKILL)
                wait_for(lambda: not belt.running)
                belt.stop()
                belt.start()
            # Or the next strike could add its loss to this one's, and the two would pass for one.
            wait_for(lambda: belt.bookmark.boot != boot, "the spool to be open again")


def _exactly_once(site: Site) -> Iterator[Check]:
    """The boards' standard output, which no broker or spool touches, says what they decided."""
    yield at_most("spooled records not stored", records_lost(site.store, site.belts), 0, "records")
    left = [path for b in site.belts for path in (b.config.state_dir / "link/spool").iterdir()]
    yield at_most("files left in the spools", len(left), 0, "files")
    stored_count = repeats = 0
    losses_s: list[float] = []
    unseen = 0
    for belt in site.belts:
        stored = _stored_verdicts(site, belt)
        stored_count += stored.total()
        repeats += stored.total() - len(stored)
        gaps = site.rows(
            select(stretches).where(stretches.c.board == belt.name, stretches.c.run_id.is_(None))
        )
        epoch_s = time.time() - time.monotonic()
        for first_s, last_s in _missing(belt, stored):
            losses_s.append(last_s - first_s + 1 / belt.config.camera.fps)
            middle_s = epoch_s + (first_s + last_s) / 2
            unseen += not any(
                gap.start_s - GAP_SLACK_S <= middle_s <= gap.end_s + GAP_SLACK_S for gap in gaps
            )
    yield at_least("verdicts stored", stored_count, 1, "verdicts")
    yield at_most("verdicts stored twice", repeats, 0, "verdicts")
    counted = verdicts_counted(site.store)
    yield Check("verdicts in the totals", str(counted), str(stored_count), counted == stored_count)
    yield at_most("most that one kill lost", max(losses_s, default=0), 1, "s", timed=True)
    yield at_most(f"losses, of {len(losses_s)}, not shown as a gap", unseen, 0, "losses")


def _stored_verdicts(site: Site, belt: FleetBelt) -> Counter[_Key]:
    stored: Counter[_Key] = Counter()
    own = (records.c.board == belt.name, records.c.kind == VerdictRecord.kind)
    for (payload,) in site.rows(select(records.c.payload).where(*own)):
        record = VerdictRecord.decode(zlib.decompress(payload), belt.name)
        start = bisect_right(belt.started_ns, record.at_s * 1e9) - 1
        columns = record.verdicts
        stored.update(
            (start, round(columns.origin_mm) + start_mm, length_mm)
            for start_mm, length_mm in zip(columns.start_mm, columns.length_mm, strict=True)
        )
    return stored


def _missing(belt: FleetBelt, stored: Counter[_Key]) -> Iterator[tuple[float, float]]:
    """The times of the first and last verdict of each unbroken series that was never stored."""
    said = [line for line in belt.heard if line.record["type"] == "verdict"]
    for (_, found), series in groupby(said, lambda line: (line.boot, _key(line) in stored)):
        if not found:
            times_s = [line.record["time_ns"] / 1e9 for line in series]
            yield times_s[0], times_s[-1]


def _key(line: Heard) -> _Key:
    start_mm, end_mm = round(line.record["start_mm"]), round(line.record["end_mm"])
    return line.boot, start_mm, end_mm - start_mm
