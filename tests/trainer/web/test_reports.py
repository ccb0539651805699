import random
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from beltgrade_trainer.fleet import control
from beltgrade_trainer.reports import compiling as reports
from beltgrade_trainer.store import schema
from tests.trainer.helpers import Belt
from tests.trainer.web.helpers import FORMULA, MARKUP, csv_rows

HOUR_S = 3600
OUTCOMES = ("passed", "ejected", "suppressed", "empty", "uninspected")


def window(start_s, end_s):
    edges = {"start": start_s, "end": end_s}
    return {name: datetime.fromtimestamp(at_s, UTC).isoformat() for name, at_s in edges.items()}


def sort_for_hours(web, began_s):
    """Two belts, one with its clock a year out. Returns (time, board, lot, counts) per batch."""
    chance, truth = random.Random(0), []
    for name, wall_error_s in (("belt-1", 0), ("belt-2", -365 * 86400)):
        belt = web.bench.join(Belt(name, uptime_s=9 * HOUR_S, wall_error_s=wall_error_s))
        batches = []
        for number, minute in enumerate(sorted(chance.sample(range(300), 120))):
            if number % 25 == 0:
                belt.change(lot=f"lot {number // 50}", sensitivity=number / 200)
            at_s, dark = began_s + 60 * minute + 30, chance.random() < 0.1
            counts = {outcome: chance.randrange(20) for outcome in OUTCOMES[:4]}
            batches.append(belt.verdicts(at_s - belt.epoch_s, dark=dark, **counts))
            counts = Counter({"uninspected": 10} if dark else counts)
            truth.append((at_s, name, belt.settings.lot, counts))
        web.bench.hear(*batches)
    return truth


def check(report, batches):
    expected = sum((counts for *_, counts in batches), Counter())
    for outcome in OUTCOMES:
        assert report["totals"][outcome] == expected[outcome]
        assert report["totals"][f"{outcome}_mm"] == 10 * expected[outcome]
        assert sum(run[outcome] for run in report["runs"]) == expected[outcome]
    dark_s = sorted(at_s for at_s, *_, counts in batches if counts["uninspected"])
    listed = [one for one in report["stretches"] if one["reason"] == "lighting"]
    assert [one["end_s"] for one in listed] == pytest.approx(dark_s, abs=25, rel=0)


def test_reports_add_up_to_the_verdicts_that_were_sent(either_web):
    web, began_s = either_web, (time.time() // HOUR_S - 7) * HOUR_S
    truth = sort_for_hours(web, began_s)
    for lot in ("lot 0", "lot 1", "lot 2"):
        check(web.get("reports/lot", lot=lot), [one for one in truth if one[2] == lot])
    assert [(lot["lot"], lot["belts"]) for lot in web.get("lots", search="T 1")] == [("lot 1", 2)]

    chance = random.Random(1)
    minutes = [(0, 300), (60, 120), (61, 62), (59, 121)]
    for first, last in minutes + [sorted(chance.sample(range(300), 2)) for _ in range(12)]:
        start_s, end_s = began_s + 60 * first, began_s + 60 * last
        inside = [one for one in truth if start_s <= one[0] < end_s]
        check(web.get("reports/shift", **window(start_s, end_s)), inside)
    alone = web.get("reports/shift", board="belt-2", **window(start_s, end_s))
    check(alone, [one for one in inside if one[1] == "belt-2"])

    cut = web.get("reports/shift", limit=2, **window(began_s, began_s + 5 * HOUR_S))
    assert not cut["complete"] and len(cut["stretches"]) == 2
    assert cut["reasons"][0]["stretches"] == sum("uninspected" in one[3] for one in truth)

    # Once minutes are pruned, the report says that it covers whole hours.
    with web.store.write() as db:
        db.execute(schema.tallies.delete().where(schema.tallies.c.span_s == 60))
    old = web.get("reports/shift", **window(began_s + 1800, began_s + 5400))
    assert (old["start_s"], old["end_s"]) == (began_s, began_s + 2 * HOUR_S)
    check(old, [one for one in truth if one[0] < began_s + 2 * HOUR_S])


def test_a_report_names_who_changed_what_and_owns_up_to_a_silent_board(either_web):
    web = either_web
    belt, other = web.bench.join(Belt(), Belt("belt-2"))
    belt.change(lot="A")
    web.bench.hear(*belt.hello(), *other.hello(), belt.verdicts(belt.now_s - 100))
    web.bench.do(control.set_sensitivity, "belt-1", 0.7, actor="night shift")
    web.bench.do(control.set_sensitivity, "belt-2", 0.2, actor="somebody else")
    belt.change(sensitivity=0.7)
    web.bench.hear(belt.verdicts(belt.now_s + 0.2), belt.status(online=False))
    time.sleep(0.25)

    report = web.get("reports/lot", lot="A")
    assert [run["sensitivity"] for run in report["runs"]] == [0.5, 0.7]
    assert [(one["actor"], one["detail"]) for one in report["changes"]] == [("night shift", "0.7")]
    [silence] = report["stretches"]
    assert (silence["reason"], silence["start_s"]) == ("no_records_yet", report["end_s"])


def test_a_lot_report_has_the_changes_made_while_its_belt_stood_still(either_web):
    web = either_web
    belt = web.bench.join(Belt(uptime_s=9000))
    for lot, at_s in (("A", 1000), ("B", 3000), ("B", 5000), ("C", 7000)):
        belt.change(lot=lot)
        web.bench.hear(belt.verdicts(at_s))
    with web.store.write() as db:
        for at_s in (500, 2000, 4000, 6000):
            change = {"actor": "qa", "action": "sensitivity", "detail": str(at_s)}
            db.execute(
                schema.audit.insert().values(at_s=belt.epoch_s + at_s, board=belt.name, **change)
            )
    assert [one["detail"] for one in web.get("reports/lot", lot="B")["changes"]] == ["2000", "4000"]


def test_missing_records_in_which_the_lot_changed_are_in_both_reports(either_web):
    web = either_web
    belt, sent = web.bench.join(Belt()), []
    for lot, start_s in (("A", 100), ("B", 110), ("C", 120)):
        belt.change(lot=lot)
        sent += [belt.verdicts(start_s + second) for second in range(10)]
    web.bench.hear(*sent[:5], *sent[15:])
    for lot, gaps in (("A", 1), ("B", 1), ("C", 0)):
        report = web.get("reports/lot", lot=lot)
        for listed in (report["stretches"], report["reasons"]):
            assert [one["reason"] for one in listed] == ["records_missing"] * gaps


def test_a_report_adds_up_though_verdicts_arrive_while_it_is_made(either_web, monkeypatch):
    web = either_web
    belt = web.bench.join(Belt())
    belt.change(lot="A")
    web.bench.hear(belt.verdicts(100))

    def time_by_board_with_a_new_batch(_):
        web.bench.hear(belt.verdicts(101))
        return {}

    monkeypatch.setattr(reports, "time_by_board", time_by_board_with_a_new_batch)
    report = web.get("reports/lot", lot="A")
    assert report["totals"]["passed"] == report["runs"][0]["passed"]


def test_a_night_shift_keeps_its_local_hours_when_the_clocks_change(web):
    night = {"start": "2026-10-24T22:00", "end": "2026-10-25T06:00", "zone": "Europe/Madrid"}
    report = web.get("reports/shift", **night)
    assert report["end_s"] - report["start_s"] == 9 * HOUR_S
    [total] = csv_rows(web.admin.get("reports/shift.csv", params=night).content)
    assert total["start"] == "2026-10-24T22:00:00.000+02:00"
    assert total["end"] == "2026-10-25T06:00:00.000+01:00"


def test_formulas_in_names_reach_a_spreadsheet_as_text(web):
    belt = web.bench.join(Belt(recipe=f"+{MARKUP}"))
    belt.change(lot=FORMULA, reject_classes=("-1+1",))
    web.bench.do(control.set_lot, "belt-1", FORMULA, actor="@night")
    web.bench.hear(belt.verdicts(belt.now_s + 1, dark=True))

    response = web.admin.get("reports/lot.csv", params={"lot": FORMULA})
    assert "=HYPERLINK" not in response.headers["Content-Disposition"]
    report = {row["record"]: row for row in csv_rows(response.content)}
    assert report["run"]["lot"] == report["change"]["detail"] == f"'{FORMULA}"
    assert report["run"]["recipe"] == f"'+{MARKUP}"
    assert float(report["uninspected"]["uninspected_mm"]) == 100
    for row in [*report.values(), *csv_rows(web.admin.get("audit.csv").content)]:
        assert not any(cell.startswith(tuple("=+-@")) for cell in row.values())
