"""The fleet's scenarios, as `beltgrade hil run` lists them."""

from pathlib import Path
from pkgutil import resolve_name

from beltgrade_hil.fleet.mosquitto import find_mosquitto
from beltgrade_hil.rig.results import Case, CaseResult


def _case(name: str, summary: str, target: str, long: bool = False, **sizes: float) -> Case:
    def run(folder: Path) -> CaseResult:
        if find_mosquitto() is None:
            return CaseResult(skipped="Mosquitto is not installed; try `apt install mosquitto`.")
        # Imported only now, so that listing the scenarios does not load the trainer.
        result: CaseResult = resolve_name(f"beltgrade_hil.fleet.{target}")(folder, **sizes)
        return result

    return Case(f"fleet-{name}", summary, run, long)


CASES = [
    _case(
        "refusals",
        "Bad models, commands and messages, and two boards with one id",
        "refusals:refusals",
    ),
    _case("traffic", "What one belt sends at 76 verdicts/s", "outage:traffic", seconds=10),
    _case("outage", "Timing and memory with the broker frozen or gone", "outage:outage", seconds=6),
    _case("kills", "Ten kills and four kinds of outage", "kills:kill_and_count", kills=10, belts=2),
    _case(
        "rollout", "A model out to 50 boards, and back", "scale:rollout", belts=50, real_boards=2
    ),
    _case("load", "200 belts against one trainer", "scale:load", belts=200, seconds=10),
    _case("outage-long", "The same, half a minute each", "outage:outage", long=True, seconds=30),
    _case(
        "kills-100",
        "100 kills and 16 outages",
        "kills:kill_and_count",
        long=True,
        kills=100,
        belts=3,
    ),
    _case("load-long", "200 belts for a minute", "scale:load", True, belts=200, seconds=60),
    _case(
        "soak",
        "Six belts of three kinds for an hour of random faults",
        "soak:soak",
        True,
        seconds=3600,
    ),
    _case("soak-short", "The same for ten minutes", "soak:soak", True, seconds=600),
]
