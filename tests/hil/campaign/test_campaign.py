"""The campaign reaches the real report, repeats itself, and can see a report that is wrong."""

from dataclasses import replace

import pytest

from beltgrade_hil.campaign.judging import FALSE_ALARM, FALSE_CLEAR, WRONG_LENGTH, judge_lots
from beltgrade_hil.campaign.playing import SPEED_MM_S
from beltgrade_hil.campaign.running import campaign_site
from beltgrade_hil.campaign.schedule import (
    FAULT_KINDS,
    SENSORS,
    Fault,
    Schedule,
    SettingChange,
    schedule_of,
)
from beltgrade_hil.rig import runner

CHANGES = (
    SettingChange(0.8, "lot", "L1", by_trainer=True),
    SettingChange(5, "lot", "L2", by_trainer=False),
    SettingChange(7, "recipe", "lenient", by_trainer=True),
    SettingChange(10.5, "lot", "after", by_trainer=True),
)


@pytest.fixture(scope="module")
def site():
    with campaign_site() as site:
        yield site


def play(site, *faults, sensors=SENSORS[0]):
    return site.play(Schedule(0, sensors, faults, CHANGES))


def problems(run):
    return {(lot.name, kind) for lot in judge_lots(run) for kind in lot.problems}


def with_report(run, lot, **fields):
    return replace(run, reports=run.reports | {lot: run.reports[lot].model_copy(update=fields)})


@pytest.mark.parametrize("sensors", SENSORS)
def test_lots_with_no_fault_are_sorted_and_read_all_clear(site, sensors):
    run = play(site, sensors=sensors)
    assert [(lot.fault_free, lot.problems) for lot in judge_lots(run)] == [(True, {})] * 2
    report = run.reports["L1"]
    assert report.all_clear and report.totals.ejected
    assert report.totals.passed_mm + report.totals.ejected_mm == pytest.approx(
        4.2 * SPEED_MM_S, abs=20
    )
    assert [change.action for change in report.changes] == ["lot"]
    assert [one.recipe for one in run.reports["L2"].runs] == ["strict", "lenient"]


def test_a_valve_that_never_opened_and_a_needless_warning_are_seen(site):
    run = play(site)
    assert problems(replace(run, valve=[])) == {("L1", FALSE_CLEAR), ("L2", FALSE_CLEAR)}
    assert problems(with_report(run, "L2", all_clear=False)) == {("L2", FALSE_ALARM)}
    assert ("L2", FALSE_ALARM) in problems(replace(run, reports=run.reports | {"L2": None}))


def test_a_report_that_hides_or_mismeasures_unseen_belt_is_seen(site):
    run = play(site, Fault(6, 9, "silent camera", "camera", "silent"))
    totals = run.reports["L2"].totals
    assert totals.uninspected_mm == pytest.approx(3 * SPEED_MM_S, abs=20)
    assert problems(run) == set()
    assert problems(with_report(run, "L2", all_clear=True)) == {("L2", FALSE_CLEAR)}
    for error_mm in (-25, 25):
        wrong = totals.model_copy(update={"uninspected_mm": totals.uninspected_mm + error_mm})
        assert problems(with_report(run, "L2", totals=wrong)) == {("L2", WRONG_LENGTH)}


@pytest.mark.parametrize("end_s", [8, float("inf")])
@pytest.mark.parametrize("how", ["killed", "power cut"])
def test_the_time_for_which_a_board_was_down_reaches_the_report(site, how, end_s):
    run = play(site, Fault(6, end_s, "board down", "board", how))
    assert problems(run) == set()
    assert run.reports["L2"].belts[0].no_verdicts_s >= 2


def test_a_seed_gives_the_same_run_every_time(site):
    for seed in (8, 11):
        first, second = (site.play(schedule_of(seed)) for _ in range(2))
        assert first.valve == second.valve != []
        assert list(judge_lots(first)) == list(judge_lots(second))


def test_the_seeds_cover_every_fault_and_a_name_replays_one():
    names = {fault.name for seed in range(200) for fault in schedule_of(seed).faults}
    assert names == FAULT_KINDS.keys()
    [case] = runner.choose(["campaign-seed-8"], runner.SIMULATED_CLOCK)
    log = runner.run_case(case).log
    assert all(line in log for line in schedule_of(8).lines()) and "the report says" in log
