"""The answer to "what passed uninspected in this lot?", after each mishap of a bad night."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from beltgrade_protocol import live, records
from beltgrade_trainer.fleet import control
from beltgrade_trainer.ingest.intake import Arrival
from beltgrade_trainer.labels.labelling import label_bag
from beltgrade_trainer.settings import Retention
from beltgrade_trainer.store import retention, schema
from beltgrade_trainer.web import trends
from tests.trainer.helpers import Belt, rows
from tests.trainer.web.helpers import csv_rows, refusal

CLEAR = "Nothing passed uninspected, and every reject was ejected."


class Night:
    """One belt, scripted by its own clock, on which 1,000 s have gone by."""

    def __init__(self, web):
        self.web, self.belt = web, web.bench.join(Belt())

    def sort(self, lot, start_s, end_s, dark=False, reason="lighting", **changed):
        """`changed` replaces fields of the outcomes that are dark or suppressed."""
        if self.belt.settings.lot != lot:
            self.belt.change(lot=lot)
        for at_s in range(start_s + 1, end_s + 1):
            batch = self.belt.verdicts(at_s, dark=dark, suppressed=3 * ("suppressed_by" in changed))
            outcomes = [
                one.model_copy(update=changed | {"reason": reason if dark else None})
                if dark or one.action == "suppressed"
                else one
                for one in batch.outcomes
            ]
            unseen = [one.model_copy(update={"reason": reason}) for one in batch.uninspected]
            self.web.bench.hear(
                batch.model_copy(update={"outcomes": outcomes, "uninspected": unseen})
            )

    def order_lot(self, lot, at_s, state="done"):
        at_s += self.belt.epoch_s
        both = {"board": self.belt.name, "action": "lot", "actor": "night shift"}
        order = {"created_s": at_s, "token": str(at_s), "message": {"lot": lot}}
        with self.web.store.write() as db:
            db.execute(schema.commands.insert().values(**both, **order))
            db.execute(
                schema.audit.insert().values(**both, at_s=at_s + 0.001, detail=lot or "none")
            )
        reply = live.Reply(board=self.belt.name, command=str(at_s), done=state == "done")
        self.web.bench.hear(reply)

    def crash(self, start_s, end_s):
        before, self.belt = self.belt, Belt()
        self.belt.clock, self.belt.epoch_s = before.clock, before.epoch_s
        previous = {"previous_clock": before.clock, "previous_end_s": start_s}
        boot = self.belt.record(records.BootRecord, end_s, software="1", unclean=True, **previous)
        self.web.bench.hear(boot)

    def findings(self, lot):
        """The report's, once the list of lots and the CSV are seen to agree with it."""
        report = self.web.get("reports/lot", lot=lot)
        [listed] = self.web.get("lots", search=lot)
        total = csv_rows(self.web.admin.get("reports/lot.csv", params={"lot": lot}).content)[0]
        for name in ("uninspected_passed_mm", "no_verdicts_s", "suppressed"):
            amount = sum(belt[name] for belt in report["belts"])
            assert [listed[name], float(total[name])] == pytest.approx([amount] * 2, abs=0.1)
        assert listed["stretches"] == len(report["stretches"])
        assert total["detail"] == " ".join(report["findings"] + report["unsorted"])
        return report["findings"]


@pytest.fixture
def night(either_web):
    return Night(either_web)


def test_uninspected_belt_that_was_ejected_is_told_from_belt_that_passed(night):
    night.sort("A", 100, 102)
    night.sort("A", 102, 104, dark=True, reason="late")
    ejected = "200 mm of belt could not be inspected, and was ejected."
    assert night.findings("A") == [CLEAR, ejected]
    assert night.web.get("reports/lot", lot="A")["all_clear"]

    night.sort("A", 104, 107, dark=True, action="suppressed")
    passed = "300 mm of belt passed uninspected on belt-1: too dark or too bright (300 mm)."
    assert night.findings("A") == [passed, ejected]
    assert not night.web.get("reports/lot", lot="A")["all_clear"]
    assert "did you mean 'A'" in refusal(night.web.admin.get("reports/lot?lot=a"), 404)


def test_rejects_that_were_not_ejected_are_listed_with_their_times_and_reasons(night):
    night.sort("A", 100, 104, suppressed_by="air_pressure")
    night.sort("A", 104, 105, suppressed_by="disarmed")
    night.sort("A", 300, 302, suppressed_by="air_pressure")
    night.sort("B", 302, 303)
    assert night.findings("A") == [
        "21 rejects were found but not ejected on belt-1: air pressure low (18), disarmed (3)."
    ]
    listed = night.web.get("reports/lot", lot="A")["suppressions"]
    found = [(round(one["start_s"] - night.belt.epoch_s), one["rejects"]) for one in listed]
    assert found == [(100, 12), (104, 3), (300, 6)]
    assert night.findings("B") == [CLEAR]


def test_a_time_without_verdicts_is_shared_out_among_the_lots_that_ran_meanwhile(night):
    night.sort("A", 100, 102)
    night.order_lot("B", 122)
    night.order_lot("refused", 130, "refused")
    night.order_lot("C", 152)  # so B has no verdicts at all
    night.crash(102, 192)
    night.sort("C", 192, 194)
    night.sort("D", 194, 196)
    for lot, seconds in (("A", 20), ("B", 30), ("C", 40)):
        assert night.findings(lot) == [
            f"For {seconds} s on belt-1 nothing was inspected, so whatever the belt carried "
            f"passed: board crashed or lost power ({seconds} s)."
        ]
    assert night.findings("D") == [CLEAR]
    assert {lot["lot"] for lot in night.web.get("lots")} == set("ABCD")
    assert [one["detail"] for one in night.web.get("reports/lot", lot="B")["changes"]] == ["B"]


def test_belt_that_a_board_estimated_without_its_encoder_is_an_upper_bound(night):
    night.sort("A", 100, 110, dark=True, reason="encoder", action="suppressed")
    assert night.findings("A") == [
        "Up to 1.0 m of belt passed uninspected on belt-1: encoder dead (1.0 m)."
    ]


def test_a_lot_named_none_is_a_lot_like_any_other(night):
    night.sort("A", 100, 102)
    night.order_lot("none", 110)
    night.order_lot(None, 130)
    night.crash(102, 150)
    assert "(20 s)" in night.findings("none")[0]
    changes = night.web.get("reports/lot", lot="none")["changes"]
    assert [round(one["at_s"] - night.belt.epoch_s) for one in changes] == [110]


def test_a_status_in_the_middle_of_a_run_does_not_give_its_gaps_to_the_next_lot(night):
    night.belt.change(lot="A")
    night.web.bench.hear(night.belt.status())  # at 1,000 s
    night.sort("A", 998, 1010)
    night.belt.verdicts(1011)  # which never arrives
    night.sort("A", 1011, 1013)
    night.sort("B", 1013, 1015)
    assert "records missing (1.0 s)" in night.findings("A")[0]
    assert night.findings("B") == [CLEAR]


def test_stray_air_unfamiliar_product_and_reasons_are_counted_apart(night):
    night.belt.change(lot="A")
    kinds = [
        ({"action": "passed", "reject": False}, 1),
        ({"action": "passed", "reject": False, "unfamiliar": True}, 2),
        ({"action": "fired", "reject": False}, 4),
        ({"action": "fired", "reason": "class"}, 8),
        ({"action": "fired", "reason": "unfamiliar", "unfamiliar": True}, 16),
        ({"action": "suppressed", "reason": "unfamiliar", "unfamiliar": True}, 32),
    ]
    outcomes = [
        records.Outcome(judgement="graded", count=n, length_mm=10 * n, **kind) for kind, n in kinds
    ]
    for at_s in (900, 901):
        batch = night.belt.verdicts(at_s, passed=60)
        night.web.bench.hear(batch.model_copy(update={"outcomes": outcomes}))
    expected = {"passed": 6, "stray_air": 8, "ejected": 48, "suppressed": 64, "unfamiliar": 100}
    now = datetime.now(UTC)
    window = {"start": (now - timedelta(hours=2)).isoformat(), "end": now.isoformat()}
    for report in (night.web.get("reports/lot", lot="A"), night.web.get("reports/shift", **window)):
        assert {name: report["totals"][name] for name in expected} == expected
        found = [(r["reason"], r["rejects"], r["length_mm"]) for r in report["reject_reasons"]]
        assert found == [("unfamiliar", 96, 960), ("class", 16, 160)]
    total = csv_rows(night.web.admin.get("reports/lot.csv?lot=A").content)[0]
    assert {name: int(total[name]) for name in expected} == expected
    with night.web.store.read() as db:
        steps = trends.read_steps(db, ["belt-1"], "1h", time.time())["belt-1"]
    assert trends.reject_rate(steps) == 112 / 126


def test_a_crash_belongs_to_both_lots_unless_it_is_known_when_the_lot_changed(night):
    night.sort("A", 100, 102)
    night.crash(102, 132)
    night.sort("B", 140, 142)  # the camera took a while to start
    night.crash(142, 182)
    night.order_lot("C", 185)
    night.sort("C", 190, 192)
    assert "board crashed or lost power (30 s)" in night.findings("A")[0]
    assert "board crashed or lost power (70 s)" in night.findings("B")[0]
    assert night.findings("C") == [CLEAR]


def test_a_board_that_is_back_but_still_catching_up_does_not_clear_its_lot(
    clock, night, monkeypatch
):
    night.sort("A", 100, 102)
    night.web.bench.hear(night.belt.health().model_copy(update={"backlog_s": 598}))
    [finding] = night.findings("A")
    assert finding.endswith("what passed is not known: records not yet received (10 min).")

    night.web.bench.hear(night.belt.health())
    assert night.findings("A") == [CLEAR]
    monkeypatch.setattr(control, "SILENCE_S", 0)  # as when `serve` is not running
    assert "not yet received" in night.web.get("reports/lot", lot="A")["findings"][0]


def test_a_belt_that_fell_silent_on_a_lot_counts_before_its_first_verdict(night):
    night.sort("A", 100, 102)
    other = night.web.bench.join(Belt("belt-2"))
    other.change(lot="A")  # on the board itself, so no command tells of it
    night.web.bench.hear(other.status(), other.status(online=False))
    report = night.web.get("reports/lot", lot="A")
    assert not report["all_clear"] and "on belt-2 there are no records" in report["findings"][0]


def test_retention_clears_no_lot(night, monkeypatch):
    night.sort("A", 100, 102)
    night.crash(102, 110)
    night.sort("A", 110, 112)
    night.sort("B", 112, 114, dark=True, action="passed")
    night.sort("B", 114, 115)
    night.sort("B", 900, 901)
    for alarms in [["focus"], []] * 3:
        night.web.bench.hear(night.belt.status(alarms=alarms))
    before = night.findings("A"), night.findings("B")
    assert CLEAR not in before[0] + before[1]

    monkeypatch.setattr(retention, "ALARMS_KEPT", 2)
    list(retention.prune(night.web.store, Retention(), time.time()))
    assert night.findings("A") == before[0]
    since_midway = Retention(history_days=500 / schema.DAY_S)  # of lot B's one run
    list(retention.prune(night.web.store, since_midway, time.time()))
    assert night.findings("B") == before[1]


def test_changes_that_another_lot_ran_under_are_left_out(night):
    night.sort("A", 100, 102)
    with night.web.store.write() as db:
        for at_s, detail in ((103, "for A"), (109, "for B")):
            change = {"actor": "qa", "action": "sensitivity", "detail": detail, "board": "belt-1"}
            db.execute(schema.audit.insert().values(at_s=night.belt.epoch_s + at_s, **change))
    night.belt.change(sensitivity=0.9)
    night.sort("A", 104, 110)
    night.sort("B", 110, 112)
    assert [one["detail"] for one in night.web.get("reports/lot", lot="B")["changes"]] == ["for B"]


def test_a_silent_cameras_belt_goes_to_the_lot_and_arming_that_the_status_showed(clock, night):
    """A board of release 0.2.0 goes on stamping its verdicts with the last frame's settings."""
    belt, hear = night.belt, night.web.bench.hear
    night.sort("before", 998, 1000)
    hear(belt.status())
    stale, stale_run = belt.settings, belt.run
    changes = {1002: {"lot": "blind"}, 1004: {"armed": False}, 1006: {"lot": "after"}}
    for at_s in range(1001, 1009):
        clock(0.5)
        if at_s in changes:
            belt.change(**changes[at_s])
            hear(belt.status())
        clock(0.5)
        batch = belt.verdicts(at_s, dark=True)
        outcomes = [one.model_copy(update={"action": "suppressed"}) for one in batch.outcomes]
        old = {"settings": stale, "run": stale_run, "outcomes": outcomes}
        hear(belt.health(), batch.model_copy(update=old))
    for lot, mm, armed in (
        ("before", 150, [True]),
        ("blind", 400, [True, False]),
        ("after", 250, [False]),
    ):
        report = night.web.get("reports/lot", lot=lot)
        assert not report["all_clear"] and [run["armed"] for run in report["runs"]] == armed
        found = report["totals"]["uninspected_mm"], report["belts"][0]["uninspected_passed_mm"]
        assert found == pytest.approx((mm, mm), abs=3)


def test_unfamiliar_product_that_passed_is_never_all_clear(night):
    for lot, at_s, action in (("ejected", 990, "fired"), ("passed", 991, "passed")):
        night.belt.change(lot=lot)
        batch = night.belt.verdicts(at_s, passed=5, ejected=5, empty=0)
        strange = batch.outcomes[1].model_copy(
            update={"unfamiliar": True, "action": action, "reject": action == "fired"}
        )
        night.web.bench.hear(batch.model_copy(update={"outcomes": [batch.outcomes[0], strange]}))
    assert night.findings("ejected") == [CLEAR]
    assert night.findings("passed") == [
        "50 mm of product unlike the training images was not ejected on belt-1."
    ]
    assert night.web.get("trends")["belt-1"]["unfamiliar_rate"] == 0.5
    assert night.web.get("lots", search="passed")[0]["unfamiliar_passed"] == 5


@pytest.mark.parametrize("release", ["this", "0.2.0"])
def test_a_board_that_does_not_count_unfamiliar_product_is_judged_by_its_alarm(
    clock, night, release
):
    belt = night.belt
    for lot, alarms in (("usual", []), ("strange", ["unfamiliar"])):
        belt.change(lot=lot)
        night.web.bench.hear(belt.status(alarms=alarms))
        clock(1.1)
        payload = belt.verdicts(belt.now_s - 0.05).encode()
        if release == "0.2.0":
            payload = payload.replace(b'"unfamiliar":false,', b"")
        night.web.bench.intake([Arrival(belt.verdicts().topic, payload, time.time())])
    assert night.findings("usual") == [CLEAR]
    assert ("unlike the training images" in night.findings("strange")[0]) == (release == "0.2.0")


def test_belt_that_ran_unsorted_on_purpose_says_so(night):
    night.sort("collected", 100, 103, dark=True, reason="no_model", action="passed")
    night.belt.change(armed=False)
    night.sort("disarmed", 103, 107)
    night.crash(107, 108)
    night.sort("dry", 108, 110)
    night.web.bench.hear(night.belt.health().model_copy(update={"state": "dry_run"}))
    for lot, sentence in (
        ("collected", "300 mm of belt ran unsorted, because it was set to collect frames."),
        ("disarmed", "For 4.0 s on belt-1 the nozzles were disarmed."),
        ("dry", "For 2.0 s on belt-1 the board was in a dry run, and could eject nothing."),
    ):
        assert night.web.get("reports/lot", lot=lot)["unsorted"] == [sentence]
        assert sentence in night.web.admin.get(f"reports/lot.csv?lot={lot}").text


def test_two_boards_under_one_name_are_in_the_report_and_no_command_is_done(clock, night):
    bench, twins = night.web.bench, (night.belt, Belt())

    def disarm():
        command_id = bench.do(control.arm, "belt-1", False)
        token = rows(night.web.store, schema.commands)[-1].token
        bench.hear(live.Reply(board="belt-1", command=token, done=True))
        return night.web.get(f"commands/{command_id}")

    for belt in twins:
        belt.change(lot="A")
    for belt in twins * 3:
        clock(1)
        bench.hear(*belt.hello(), belt.verdicts())
    assert "two boards under one name (5.0 s)" in night.findings("A")[0]
    assert (answer := disarm())["state"] == "refused" and "only one" in answer["reason"]
    clock(61)
    bench.hear(twins[1].health())
    assert disarm()["state"] == "done"


def test_only_a_lots_own_lab_results_are_among_its_changes(clock, night):
    night.web.recipe()
    bag_ids = {}
    for lot in "AB":
        night.belt.change(lot=lot)
        night.web.bench.hear(*night.belt.hello())
        bag_ids[lot] = night.web.bench.do(control.take_sample, "belt-1", 1)
        clock(1)
        night.web.bench.hear(night.belt.verdicts())
    for bag_id in bag_ids.values():
        night.web.bench.do(label_bag, bag_id, "good")
    clock(1)
    night.web.bench.hear(night.belt.verdicts())
    changes = night.web.get("reports/lot", lot="B")["changes"]
    assert [one["action"] for one in changes if bag_ids["B"] in one["detail"]] == [
        "sample",
        "label bag",
    ]
    assert not [one for one in changes if bag_ids["A"] in one["detail"]]
