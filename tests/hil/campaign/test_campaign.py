"""The campaign reaches the real report, repeats itself, and can see a report that is wrong."""

from dataclasses import replace

import pytest

from beltgrade_hil.campaign.judging import FALSE_ALARM, FALSE_CLEAR, WRONG_LENGTH, judge_lots
from beltgrade_hil.campaign.playing import SPEED_MM_S
from beltgrade_hil.campaign.running import campaign_site
from beltgrade_hil.campaign.schedule import (
    DARK,
    FAULT_KINDS,
    FOG_PX,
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


def test_the_quick_campaign_passes_and_is_in_the_default_run():
    [case] = [case for case in runner.choose([], runner.SIMULATED_CLOCK) if case.name == "campaign"]
    assert runner.run_case(case).failures == []


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize("lot_s", [5.9, 7])
def test_a_lot_that_was_set_beside_a_power_cut_has_only_its_own_part_of_it(site, lot_s, offline):
    faults = [Fault(6, 8, "", "board", "power cut"), Fault(7, 9, "", "camera", "silent")]
    faults += [Fault(4, 9, "", "network", "cut")] * offline
    changes = CHANGES[0], SettingChange(lot_s, "lot", "L2", by_trainer=False), CHANGES[-1]
    run = site.play(Schedule(0, SENSORS[0], tuple(faults), changes))
    assert problems(run) == set()
    assert run.reports["L2"].belts[0].no_verdicts_s == pytest.approx(3.1 if lot_s < 6 else 1, 0.1)


@pytest.mark.parametrize("seconds", [0.15, 0.4, 2])
def test_an_encoder_that_falls_silent_in_the_dark_is_not_taken_for_a_stop(site, seconds):
    faults = Fault(6, 9.5, "", "brightness", DARK), Fault(7, 7 + seconds, "", "encoder", "silent")
    run = play(site, *faults, sensors=("encoder",))
    assert run.reports["L2"].totals.uninspected_mm == pytest.approx(3.5 * SPEED_MM_S, abs=20)


def test_a_power_cut_during_an_encoder_silence_leaves_no_belt_out(site):
    faults = (
        Fault(7.547, 9.38, "", "encoder", "silent"),
        Fault(8.619, 9.69, "", "board", "power cut"),
    )
    run = play(site, *faults, sensors=("encoder",))
    report = run.reports["L2"]
    assert report.totals.uninspected_mm / SPEED_MM_S + report.belts[0].no_verdicts_s >= 2.1
    assert problems(run) == set()


def test_a_belt_that_brakes_in_the_dark_is_not_taken_for_a_silent_encoder(site):
    faults = Fault(6, 9.5, "", "brightness", DARK), Fault(7, 9, "", "speed_mm_s", 0)
    run = play(site, *faults, sensors=("encoder",))
    assert run.reports["L2"].totals.uninspected_mm == pytest.approx(1.5 * SPEED_MM_S, abs=20)


def test_a_nozzle_process_that_restarts_in_the_dark_adds_no_belt(site):
    faults = Fault(6, 9.5, "", "brightness", DARK), Fault(7, 7.6, "", "nozzle", "killed")
    run = play(site, *faults, sensors=("encoder", "belt_running"))
    assert run.reports["L2"].totals.uninspected_mm == pytest.approx(3.5 * SPEED_MM_S, abs=20)


def test_a_camera_that_freezes_as_the_belt_brakes_vouches_for_no_belt(site):
    faults = Fault(4.7, 8, "", "camera", "frozen"), Fault(4.8, 7.5, "", "speed_mm_s", 0)
    run = play(site, *faults, sensors=("encoder", "belt_running"))
    assert problems(run) == set()


def test_fog_is_uninspected_before_the_board_has_a_baseline(site):
    totals = play(site, Fault(1.5, 3.5, "", "blur_px", FOG_PX)).reports["L1"].totals
    assert totals.uninspected_mm == pytest.approx(2 * SPEED_MM_S, abs=20)


def test_sorting_resumes_after_fog_though_the_baseline_is_of_sharper_product(site):
    faults = Fault(0, 4, "", "product", "broken"), Fault(4, 5, "", "blur_px", FOG_PX)
    assert play(site, *faults).reports["L2"].totals.uninspected_mm < 20


@pytest.mark.parametrize("blur_px", [0.4, 0.55, 0.7, 1.5])
def test_no_blur_lets_broken_grains_pass_as_good_even_from_the_first_frame(site, blur_px):
    run = play(site, Fault(0, 10, "", "blur_px", blur_px))
    assert problems(run) == set()
    if blur_px < 1:  # too slight to be flagged, so it must be sorted all the same
        for report in run.reports.values():
            assert report.all_clear and report.totals.ejected and not report.totals.unfamiliar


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
