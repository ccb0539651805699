"""Killing and freezing every part of a plant, and then counting its records."""

import random
import threading
import time
from pathlib import Path

from beltgrade_hil.fleet.belts import RELAXED_LIMITS, running
from beltgrade_hil.fleet.faults import Faults
from beltgrade_hil.fleet.lost_records import records_given_up
from beltgrade_hil.fleet.site import open_site
from beltgrade_hil.fleet.store_check import StoreCheck
from beltgrade_hil.rig.results import CaseResult, at_most
from beltgrade_protocol import topics
from beltgrade_protocol.mqtt.connection import Connection

KILLS = ("kill broker", "kill trainer", "kill board", "kill run", "kill network process")
OUTAGES = ("stop broker", "freeze broker", "freeze trainer", "wipe broker")
OUTAGE_S = 6.0


def kill_and_count(folder: Path, kills: int, belts: int, seed: int = 0) -> CaseResult:
    chance = random.Random(seed)
    kinds = [KILLS[number % len(KILLS)] for number in range(kills)]
    kinds += OUTAGES * (kills // 25 or 1)
    chance.shuffle(kinds)
    with open_site(folder) as site:
        for number in range(belts):
            site.add_belt(f"belt-{number + 1}", RELAXED_LIMITS)
        faults, stalled = Faults(site, chance), threading.Event()
        stalled_client = Connection(
            site.broker.config,
            "stalled",
            subscriptions=[topics.from_boards()],
            on_message=lambda _: stalled.wait(),
            durable=True,
        )
        with running(site.belts):
            site.trainer.wait_connected()
            stalled_client.start()
            try:
                for kind in kinds:
                    time.sleep(chance.uniform(0.3, 2.0))
                    faults.inject(
                        kind, OUTAGE_S if kind in OUTAGES else chance.random(), site.belts
                    )
            finally:
                stalled.set()
                stalled_client.stop()
            site.drain_and_stop()
        checks = [
            at_most("records given up", records_given_up(site.store).total(), 0, "records"),
            *StoreCheck(site.store, site.belts).balance(faults.unclean_stops),
        ]
        return CaseResult(checks, log=f"Faults: {faults.summary}\n{site.log}")
