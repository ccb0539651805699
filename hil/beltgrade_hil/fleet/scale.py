"""A large fleet against one trainer: how soon records are stored, and how soon models arrive."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from sqlalchemy import select

from beltgrade.arrays import Floats
from beltgrade.model.file import parse_model
from beltgrade_hil.fleet.belts import RECIPE, RELAXED_LIMITS, running
from beltgrade_hil.fleet.load_generator import FPS, LINE_SCAN, SIZE_PX, LoadGenerator
from beltgrade_hil.fleet.lost_records import verdicts_counted
from beltgrade_hil.fleet.site import ACTOR, LocalSite, model_file, open_site, train
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_hil.rig.results import CaseResult, Check, at_least, at_most, equal
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.rollout import decisions
from beltgrade_trainer.store.schema import boards, deployments

LAG_S = 2.0
ROLLOUT_S = 5.0
SETTLE_S = 3.0
RECONNECT_S = 10.0  # the longest pauses between attempts, of a board and then of the trainer


def load(folder: Path, belts: int, seconds: float, labels: int = 20) -> CaseResult:
    """Lag runs from a batch's last verdict to the belt's receipt of the trainer's Ack."""
    with open_site(folder) as site:
        generator = LoadGenerator(site, belts)
        site.make_live(model_file(size_px=SIZE_PX))
        site.upload_labels(SIZE_PX, labels)
        with generator.running(tick_s=0.2, updating=False):
            _wait_online(site, belts)
            time.sleep(SETTLE_S)
            start_s, before = time.monotonic(), sum(belt.verdicts for belt in generator.belts)
            time.sleep(seconds / 2)
            training_s, trained = time.monotonic(), 0
            while not trained or time.monotonic() < training_s + seconds / 2:
                train(site.store, ACTOR)
                trained += 1
            end_s, after = time.monotonic(), sum(belt.verdicts for belt in generator.belts)
            # Only now have all the trainer's workers started, which takes seconds of a core once.
            used_s = _processor_s(site)
            time.sleep(max(seconds / 2, LAG_S))  # the last batches that count are still under way
            shares = (_processor_s(site) - used_s) / (time.monotonic() - end_s)
            catch_up_s = _catch_up_s(site, generator, seconds / 2)
            generator.moving = False
            time.sleep(1.5)  # for the last batches to close
            wait_for(lambda: all(b.reporter.spool.empty for b in generator.belts), "the last Acks")
        sent = sum(belt.verdicts for belt in generator.belts)
        stored = verdicts_counted(site.store)
        rate = (after - before) / (end_s - start_s)
        checks = [at_least("verdicts offered", rate, 0.98 * FPS * belts, "a second", timed=True)]
        phases = {"": (start_s, training_s), f", during {trained} trainings": (training_s, end_s)}
        for name, (from_s, to_s) in phases.items():
            lags_s = [
                lag for b in generator.belts for at_s, lag in b.lags_s if from_s <= at_s < to_s
            ]
            median_s, p99_s, worst_s = np.percentile(
                lags_s or [np.inf], [50, 99, 100], method="higher"
            )
            measured = f"median {median_s:.2f} s, p99 {p99_s:.2f} s, worst {worst_s:.2f} s"
            passed = bool(worst_s < LAG_S)
            checks.append(Check(f"ingest lag{name}", measured, f"under {LAG_S:g} s", passed, True))
        measured = "boards {:.1%}, broker {:.1%}, trainer {:.1%}".format(*shares)
        name, spare = f"share of a core for {belts} belts", bool(shares[1:].sum() < 1)
        checks.append(Check(name, measured, "broker and trainer under one core", spare, True))
        name = f"time to catch up after {seconds / 2:g} s with no broker"
        checks.append(at_most(name, catch_up_s, RECONNECT_S + seconds / 2, "s", True))
        checks.append(equal("verdicts stored", stored, sent))
        return CaseResult(checks, log=site.log)


def _processor_s(site: LocalSite) -> Floats:
    """Used so far by the load generator, the broker, and the trainer with its workers."""
    trainer = [psutil.Process(site.trainer.pid), *site.trainer.workers()]
    groups = [[psutil.Process()], [psutil.Process(site.broker.pid)], trainer]
    return np.array([sum(sum(one.cpu_times()[:2]) for one in group) for group in groups])


def _catch_up_s(site: LocalSite, generator: LoadGenerator, outage_s: float) -> float:
    site.broker.kill()
    time.sleep(outage_s)
    site.broker.start()
    back_s = time.monotonic()
    wait_for(lambda: max(belt.backlog_s for belt in generator.belts) < LAG_S, "the backlog", 600)
    return time.monotonic() - back_s


def rollout(folder: Path, belts: int, real_boards: int) -> CaseResult:
    """The candidate has been in shadow, as it has by the time a person has looked at it."""
    with open_site(folder) as site:
        real = [
            site.add_belt(f"belt-{n + 1}", RELAXED_LIMITS, LINE_SCAN) for n in range(real_boards)
        ]
        generator = LoadGenerator(site, belts - len(real))
        first, second, third = (model_file(seed, SIZE_PX) for seed in range(3))
        site.make_live(first)
        for model in second, third:  # or every simulated belt would stand still meanwhile
            generator.footage.graded(sha256(model), parse_model(model))

        def until_all_run(model: bytes, decide: Callable[[], object]) -> float:
            def everywhere() -> bool:
                running_now = {belt.controls.settings.model for belt in generator.belts}
                return running_now | {belt.model_id for belt in real} == {digest}

            digest, start_s = sha256(model), time.monotonic()
            decide()
            wait_for(everywhere, "every board to change its model")
            taken_s = time.monotonic() - start_s
            site.wait_rolled_out()
            return taken_s

        def roll_back() -> None:
            with site.store.write() as db:
                decisions.roll_back(db, RECIPE, actor=ACTOR)

        with running(real), generator.running(tick_s=0.1, updating=True):
            _wait_online(site, belts)
            _wait_answers(site, "confirmed", belts)
            before = sum(belt.frames_missed for belt in real)
            candidate = site.upload_model(second)
            _wait_answers(site, "shadow_passed", belts)
            adoption_s = until_all_run(second, lambda: site.approve(candidate))
            rollback_s = until_all_run(first, roll_back)
            unseen_s = until_all_run(third, lambda: site.approve(site.upload_model(third)))
            time.sleep(1)
            missed = sum(belt.frames_missed for belt in real) - before
            known = len(site.rows(select(boards).where(boards.c.model == sha256(third))))
        checks = [
            at_most(f"approval to adoption on {belts} boards", adoption_s, ROLLOUT_S, "s", True),
            at_most(f"rollback on {belts} boards", rollback_s, ROLLOUT_S, "s", True),
            at_most("the same for a model approved on upload", unseen_s, ROLLOUT_S, "s", True),
            at_least("boards that the trainer knows to run the last model", known, belts, "boards"),
            at_most("frames that the real boards missed", missed, 0, "frames", True),
        ]
        return CaseResult(checks, log=site.log)


def _wait_online(site: LocalSite, count: int) -> None:
    online = select(boards.c.name).where(boards.c.online, boards.c.recipe.is_not(None))
    wait_for(lambda: len(site.rows(online)) == count, "every board to be online")


def _wait_answers(site: LocalSite, state: str, count: int) -> None:
    answered = select(deployments.c.board).where(deployments.c.state == state).distinct()
    wait_for(lambda: len(site.rows(answered)) == count, f"every board to say {state}", 120)
