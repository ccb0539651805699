"""The fleet's scenarios, as `beltgrade hil run` lists them."""

from pathlib import Path
from pkgutil import resolve_name

from beltgrade_hil.fleet.mosquitto import find_mosquitto
from beltgrade_hil.rig.outcome import Checks, Trial


def _trial(name: str, summary: str, target: str, long: bool = False, **sizes: float) -> Trial:
    def run(folder: Path) -> Checks:
        if find_mosquitto() is None:
            return Checks(skipped="Mosquitto is not installed; try `apt install mosquitto`.")
        # Imported only now, so that listing the scenarios does not load the trainer.
        outcome: Checks = resolve_name(f"beltgrade_hil.fleet.{target}")(folder, **sizes)
        return outcome

    return Trial(f"fleet-{name}", summary, run, long)


TRIALS = [
    _trial(
        "refusals",
        "Bad models, commands and messages, and two boards with one id",
        "refusals:refusals",
    ),
    _trial("traffic", "What one belt sends at 76 verdicts/s", "outage:traffic", seconds=10),
    _trial(
        "outage", "Timing and memory with the broker frozen or gone", "outage:outage", seconds=6
    ),
    _trial("kills", "Ten kills and four kinds of outage", "chaos:chaos", kills=10, belts=2),
    _trial(
        "rollout", "A model out to 50 boards, and back", "scale:rollout", belts=50, real_boards=2
    ),
    _trial("load", "200 belts against one trainer", "scale:load", belts=200, seconds=10),
    _trial("outage-long", "The same, half a minute each", "outage:outage", long=True, seconds=30),
    _trial("kills-100", "100 kills and 16 outages", "chaos:chaos", long=True, kills=100, belts=3),
    _trial("load-long", "200 belts for a minute", "scale:load", True, belts=200, seconds=60),
    _trial("soak", "Three belts for an hour of random faults", "soak:soak", True, seconds=3600),
    _trial("soak-short", "The same for ten minutes", "soak:soak", True, seconds=600),
]
