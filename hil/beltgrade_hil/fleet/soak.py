"""A site that runs for a long time under random faults: nothing may grow, and no record be lost.

Limits and retention are a few minutes' worth, so that every disk reaches its plateau early.
"""

import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from sqlalchemy import func, select, text

from beltgrade_hil.fleet.belts import RELAXED_LIMITS, camera, running
from beltgrade_hil.fleet.faults import Faults
from beltgrade_hil.fleet.lost_records import records_given_up
from beltgrade_hil.fleet.quality_lead import QualityLead
from beltgrade_hil.fleet.site import ACTOR, LocalSite, open_site, upload_frames
from beltgrade_hil.fleet.soak_recipes import RECIPES, SIZE_PX
from beltgrade_hil.fleet.store_check import StoreCheck
from beltgrade_hil.fleet.usage import Usage, UsageMeter, size_of
from beltgrade_hil.fleet.waiting import repeating, wait_for
from beltgrade_hil.rig.results import CaseResult, Check, at_least, at_most, none_of
from beltgrade_trainer.store import schema

BOARD = camera(SIZE_PX, fps=6) | {
    "nozzles": [{"pin": 17, "distance_mm": 200, "lead_ms": 8}],
    "fleet": {
        "spool_hours": 0.06,  # a cut link and the faults that follow it last up to 200 s
        "vectors_per_minute": 60,
        "frames_per_hour": 1800,
        "rejects_per_hour": 1800,
    },
}
TRAINER = {
    "training": {"quiet_s": 2, "pool_size": 100},
    "retention": {"unlabelled_frames": 100, "reject_pictures": 20, "vectors": 300},
}
CEILINGS = {
    "run": Usage(memory_mb=300, files=40, threads=25, children=3),
    "network_process": Usage(memory_mb=100, files=20, threads=8, children=0),
    "nozzle": Usage(memory_mb=40, files=40, threads=4, children=0),
    "trainer": Usage(memory_mb=500, files=100, threads=60, children=4),
    "worker": Usage(memory_mb=500, files=40, threads=12, children=1),
    "broker": Usage(memory_mb=100, files=40, threads=2, children=0),
}
DISK_CEILINGS_MB = {
    "fullest spool": 1.11,  # `spool_hours`, and the record that has just overflowed it
    "rest of a board's state": 5,
    "database file": 60,
    "database's write-ahead log": 70,
    "unlabelled pictures": 20,
    "broker's database": 40,
    "logs": 10,
}
PLATEAUS = ("database in use, less labels and models", "unlabelled pictures")
# So that a leak has time to show, these spare half of the boards, and the trainer late in the run.
FATAL_TO_BOARD = (
    *("kill board", "kill run", "stop board"),
    *("kill network process", "freeze network process", "kill nozzle", "freeze nozzle"),
)
FATAL_TO_TRAINER = ("kill trainer", "stop trainer", "kill worker")
TRAINER_KILLS_UNTIL = 0.4  # of the run
LONG_S = 600  # in a shorter run, warming up cannot be told from a leak
# The file keeps the size of its largest backlog, and uses the free pages again.
_BYTES_IN_USE = text(
    "SELECT page_size * (page_count - freelist_count) "
    "FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
)


def soak(folder: Path, seconds: float, belts: int = 6, seed: int = 0) -> CaseResult:
    with open_site(folder, TRAINER) as site:
        for first, recipe in enumerate(RECIPES[:belts], 1):
            model = recipe.first_model()
            for number in range(first, belts + 1, len(RECIPES)):
                own = {"recipe": recipe.name, "simulator": {"belt": recipe.belt_options(number)}}
                site.add_belt(
                    f"belt-{number}", RELAXED_LIMITS, BOARD, own, cabled=True, model=model
                )
            site.make_live(model, recipe.name, trial_frames=30)
        for recipe in RECIPES[:belts]:
            upload_frames(site.store, *recipe.photos(1, recipe.photos_each), ACTOR, recipe.name)
        site.belts.sort(key=lambda belt: belt.belt.spec.seed)
        faults, meter = Faults(site, random.Random(seed)), UsageMeter()
        store_check = StoreCheck(site.store, site.belts)
        lead = QualityLead(site, random.Random(seed), retrain_s=min(seconds / 4, 300))
        with (
            running(site.belts),
            repeating(5, store_check.update),
            repeating(min(seconds / 20, 3), lambda: _sample(site, meter)),
        ):
            with repeating(1, lead.step):
                _inject_faults(site, faults, random.Random(seed), seconds)
            idle = _belts_that_no_longer_eject(site)
            site.drain_and_stop()
        checks = list(_work_done(site, faults, lead, seconds >= LONG_S))
        checks.append(none_of("belts that ejected nothing after the last fault", idle))
        checks += store_check.balance(faults.unclean_stops)
        dropped = records_given_up(site.store)
        spare = dropped["frames"] + dropped["rejects"] + dropped["vectors"]
        name = f"records given up, besides {spare} pictures and vectors of full spools"
        checks.append(at_most(name, dropped.total() - spare, 0, "records"))
        left_open = faults.valves_left_open + sum(belt.valve.high for belt in site.belts)
        checks.append(at_most("valves left open by a board that stopped", left_open, 0, "valves"))
        checks += [meter.peak(role, ceiling) for role, ceiling in CEILINGS.items()]
        checks += meter.disk(DISK_CEILINGS_MB)
        if seconds >= LONG_S:
            checks += [meter.growth(role, seconds / 2) for role in CEILINGS if role != "broker"]
            checks += map(meter.plateau, PLATEAUS)
        return CaseResult(checks, log=f"Faults of seed {seed}: {faults.summary}\n{site.log}")


def _inject_faults(site: LocalSite, faults: Faults, chance: random.Random, seconds: float) -> None:
    """Every kind of fault comes once before any comes again."""
    start_s, longest_s = time.monotonic(), min(seconds / 40, 15)
    remaining: list[str] = []
    while (age := (time.monotonic() - start_s) / seconds) < 1:
        remaining = remaining or chance.sample(list(faults.kinds), len(faults.kinds))
        kind = remaining.pop()
        if kind in FATAL_TO_TRAINER and age > TRAINER_KILLS_UNTIL:
            continue
        time.sleep(chance.uniform(0, longest_s))
        belts = site.belts[len(site.belts) // 2 :] if kind in FATAL_TO_BOARD else site.belts
        faults.inject(kind, chance.uniform(0, longest_s), belts)


def _belts_that_no_longer_eject(site: LocalSite) -> list[str]:
    edges = [belt.valve.count for belt in site.belts]

    def idle() -> list[str]:
        pairs = zip(site.belts, edges, strict=True)
        return [belt.name for belt, before in pairs if belt.valve.count < before + 2]

    with suppress(TimeoutError):
        wait_for(lambda: not idle(), limit_s=120)
    return idle()


def _sample(site: LocalSite, meter: UsageMeter) -> None:
    for belt in site.belts:
        for role, pid in belt.process_ids().items():
            meter.sample_process(role, pid)
    meter.sample_process("broker", site.broker.pid)
    meter.sample_process("trainer", site.trainer.pid)
    with suppress(psutil.Error):
        for worker in site.trainer.workers():
            meter.sample_process("worker", worker.pid)
    for name, size_bytes in _disk_bytes(site).items():
        meter.sample_disk(name, size_bytes)


def _disk_bytes(site: LocalSite) -> dict[str, float]:
    frames, images = schema.frames, schema.images
    pictures = select(frames.c.kept, func.sum(func.length(images.c.png))).group_by(frames.c.kept)
    by_kept = Counter(dict(map(tuple, site.rows(pictures.where(frames.c.id == images.c.frame_id)))))
    [(models,)] = site.rows(select(func.sum(func.length(schema.model_files.c.data))))
    [(in_use,)] = site.rows(_BYTES_IN_USE)
    states = [belt.config.state_dir for belt in site.belts]
    spools = [size_of(state / "link/spool") for state in states]
    not_own = [size_of(state / "simulator") for state in states]
    trainer = site.trainer.settings.folder
    return {
        "fullest spool": max(spools),
        "rest of a board's state": max(
            size_of(state) - spool - simulator
            for state, spool, simulator in zip(states, spools, not_own, strict=True)
        ),
        "database file": size_of(trainer, "fleet.db"),
        "database in use, less labels and models": in_use - by_kept[True] - models,
        "database's write-ahead log": size_of(trainer, "fleet.db-wal"),
        "unlabelled pictures": by_kept[False],
        "broker's database": size_of(site.broker.folder, "*.db"),
        "logs": sum(map(len, site.logs.values())) + size_of(site.broker.folder, "*.log"),
    }


def _work_done(site: LocalSite, faults: Faults, lead: QualityLead, long: bool) -> Iterator[Check]:
    """A plant that did nothing would pass every other check."""

    def count(table_name: str, **values: str) -> int:
        table = schema.metadata.tables[table_name]
        return len(site.rows(select(table).filter_by(**values)))

    done = {
        "frames labelled": count("labels", source="person"),
        "rollbacks": count("audit", action="roll back"),
        "commands carried out": count("commands", state="done"),
    }
    for name in lead.recipes:
        done[f"{name}: trainings"] = count("trainings", recipe=name, state="done")
        # The first came before the faults.
        done[f"{name}: rollouts finished"] = count("rollouts", recipe=name, stage="done") - 1
    yield at_least("faults", faults.done.total(), len(faults.kinds) if long else 1, "faults")
    yield at_least("pulses", sum(belt.valve.count // 2 for belt in site.belts), 1, "pulses")
    answers = ", ".join(
        f"{number:,} of {status}" for status, number in sorted(lead.answers.items())
    )
    measured = ", ".join([answers, *lead.crashes])
    yield Check("web answers", measured, "no 500", bool(lead.answers[200] and not lead.crashes))
    if long:
        yield from (at_least(name, number, 1, "times") for name, number in done.items())
        yield none_of("pages that never answered", lead.unanswered)
    crashed = (name for name, log in site.logs.items() if "Traceback" in log)
    yield none_of("logs with a traceback", crashed)
