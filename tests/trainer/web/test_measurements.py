"""From verdicts' measurements, through a board's batches and ingest, to charts and reports."""

import random
import time
from collections import Counter

import numpy as np
import pytest

from beltgrade.model.verdict import Verdict
from beltgrade_protocol.verdict import REMAINDER
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.commands.report_view import print_report
from beltgrade_trainer.fleet import control
from beltgrade_trainer.fleet.recipes import LabLimit
from beltgrade_trainer.labels import lab
from beltgrade_trainer.labels.renaming import rename_recipe
from beltgrade_trainer.labels.uploads import add_model
from beltgrade_trainer.reports.compiling import lot_report
from beltgrade_trainer.reports.lab_alarm import update_lab_alarms
from beltgrade_trainer.runtime.metrics import Metrics
from beltgrade_trainer.settings import Retention
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.retention import prune
from beltgrade_trainer.store.schema import DAY_S, HOUR_S
from tests.trainer.helpers import (
    Belt,
    count,
    estimated,
    grain,
    model_file,
    open_alarms,
    rows,
    texture,
)
from tests.trainer.web.helpers import FORMULA, csv_rows
from tests.trainer.web.test_reports import window

EJECTED = {"reject": True, "reason": "class", "action": "fired"}
LATE = {"judgement": "uninspected", "reason": "late", "reject": True, "action": "fired"}


def scatter(chance, number):
    kinds = [
        (70, 6.5, {}),
        (5, 6.5, {"action": "fired"}),
        (15, 3.5, {"label": FORMULA, **EJECTED}),
        (5, 3.5, {"label": FORMULA, **EJECTED, "action": "suppressed"}),
        (5, 9.0, {**EJECTED, "unfamiliar": True, "reason": "unfamiliar"}),
    ]
    drawn = chance.choices(kinds, [weight for weight, *_ in kinds], k=number)
    return [
        grain(mm * chance.lognormvariate(0, 0.12), chance.gauss(2, 0.1), **fields)
        for _, mm, fields in drawn
    ]


def check_objects(found, grains):
    def label(one):
        return None if one.get("unfamiliar") else one.get("label", "good")

    def sizes(name, only=...):
        return np.array([one["measurements"][name] for one in grains if only in (..., label(one))])

    fates = Counter((one.get("reject", False), one.get("action")) for one in grains)
    assert [found[name] for name in ("objects", "ejected", "suppressed", "lost")] == [
        *(len(grains), fates[True, "fired"], fates[True, "suppressed"], fates[False, "fired"])
    ]
    assert found["lost_share"] == fates[False, "fired"] / len(sizes("area_mm2", "good"))
    assert {one["label"] for one in found["classes"]} == set(map(label, grains))
    for one in found["classes"]:
        areas = sizes("area_mm2", one["label"])
        assert one["by_count"] == len(areas) / len(grains)
        assert one["by_area"] == pytest.approx(areas.sum() / sizes("area_mm2").sum())
    assert [size["name"] for size in found["sizes"]] == ["length_mm", "width_mm"]
    for size in found["sizes"]:
        true = sizes(size["name"])
        assert size["mean"] == pytest.approx(true.mean())
        percentiles = np.percentile(true, [5, 50, 95], method="inverted_cdf")
        assert [size["p5"], size["median"], size["p95"]] == pytest.approx(percentiles, rel=0.022)
        for one, bars in zip(found["classes"], size["counts"], strict=True):
            counted, _ = np.histogram(sizes(size["name"], one["label"]), size["edges"])
            assert bars == pytest.approx(counted, abs=1)  # the edges are rounded


def test_objects_add_up_in_every_lot_and_window_and_are_pruned(either_web, capsys):
    web, chance = either_web, random.Random(0)
    began_s, truth, batches = (time.time() // HOUR_S - 60) * HOUR_S, [], []
    belt = web.bench.join(Belt(uptime_s=61 * HOUR_S))
    for number, minute in enumerate(sorted(chance.sample(range(3500), 40))):
        if number % 10 == 0:
            belt.change(lot=f"lot {number // 20}")
        at_s, grains = began_s + 60 * minute + 30, scatter(chance, chance.choice([30, 150]))
        no_objects = [{"action": "fired", "reason": REMAINDER}, LATE]
        batches.append(belt.measured(at_s - belt.epoch_s, *grains, *no_objects))
        truth += [(at_s, belt.settings.lot, one) for one in grains]
    for _ in range(4):  # out of order, and twice
        web.bench.hear(*chance.sample(batches, 15))
    web.bench.hear(*batches)

    for first, last in [(0, 3500), (59, 3001), (700, 1400)]:
        start_s, end_s = began_s + 60 * first, began_s + 60 * last
        [product] = web.get("reports/shift", **window(start_s, end_s))["products"]
        check_objects(product["objects"], [g for at_s, _, g in truth if start_s <= at_s < end_s])
    chart = web.get("belts/belt-1/measurements", period="30d")
    check_objects(chart["product"]["objects"], [one for *_, one in truth])
    report = web.get("reports/lot", lot="lot 0")
    objects = report["products"][0]["objects"]
    check_objects(objects, [one for _, lot, one in truth if lot == "lot 0"])
    running_s = sum(run["end_s"] - run["start_s"] for run in report["runs"])
    assert objects["per_min"] == pytest.approx(60 * objects["objects"] / running_s)

    sheet = csv_rows(web.admin.get("reports/lot.csv", params={"lot": "lot 0"}).content)
    classes = [row for row in sheet if row["record"] == "class"]
    assert [(float(row["by_area"]), int(row["objects_lost"])) for row in classes] == [
        (one["by_area"], one["lost"]) for one in objects["classes"]
    ]
    assert [row["label"] or row["reason"] for row in classes] == [
        "good",
        f"'{FORMULA}",
        "unfamiliar",
    ]
    bars = [int(row["objects"]) for row in sheet if row["record"] == "size range"]
    assert sum(bars) == 2 * objects["objects"]
    with web.store.read() as db:
        print_report(lot_report(db, "lot 0"), None)
    printed = capsys.readouterr().out
    assert f"rice: {objects['objects']:,} objects" in printed
    assert f"{objects['classes'][0]['by_area']:.1%}" in printed

    list(prune(web.store, Retention(), time.time() + 40 * DAY_S))
    assert {row.span_s for row in rows(web.store, schema.measurements)} == {HOUR_S, DAY_S}
    assert web.get("reports/lot", lot="lot 0")["products"] == report["products"]
    list(prune(web.store, Retention(), time.time() + 1100 * DAY_S))
    assert count(web.store, schema.measurements) == 0


def test_the_rate_of_objects_leaves_out_the_step_under_way(web, clock):
    clock(65 - time.time() % 60)
    belt = web.bench.join(Belt())
    web.bench.hear(*(belt.measured(belt.now_s - ago_s, *[grain(6)] * 4) for ago_s in range(40)))
    points = web.get("belts/belt-1/measurements", period="5m")["points"]
    assert [point["objects_per_min"] for point in points[-4:]] == [240, 240, 240, None]


def measuring_belt(web, name="belt-1", **options):
    web.recipe()
    limit = LabLimit(measurement="% broken", limit=5, at_or_below="good", above="broken")
    web.bench.do(lab.set_limit, "rice", limit)
    belt = Belt(name, **options)
    belt.change(lot="A")
    return web.bench.join(belt)


def sample(web, belt, on_belt, in_lab):
    """Fill a bag of which the belt says `on_belt`, and import the lab's result."""
    bag = web.bench.do(control.take_sample, belt.name, 1)
    for seed, off in enumerate((-0.5, 0.5)):
        grade = Verdict(label="good", score=1, reject=False, **estimated(on_belt + off))
        web.bench.hear(belt.frame(texture("good", seed), "sample", bag=bag, grade=grade))
    lab.import_results(web.store, f"bag,% broken\n{bag},{in_lab}".encode(), "lab.csv", actor="lab")
    update_lab_alarms(web.store)
    return bag


def test_a_lots_figure_owns_up_to_the_models_error_and_to_unmeasured_belt(either_web):
    web = either_web
    belt = measuring_belt(web)
    start_s = belt.now_s - 100

    def figure(*batches):
        web.bench.hear(*batches)
        [product] = web.get("reports/lot", lot="A")["products"]
        [quantity] = product["quantities"]
        return quantity

    # One long tile weighs as much as many short ones.
    few = figure(
        belt.measured(start_s, estimated(2)), belt.measured(start_s + 1, *[estimated(4)] * 9)
    )
    many = figure(*(belt.measured(start_s + n, *[estimated(3)] * 50) for n in range(2, 6)))
    for one in (few, many):
        assert [one["estimate"], one["low"], one["high"]] == pytest.approx([3, 2, 4])
        assert (one["heading"], one["limit"], one["partial"]) == ("% broken", 5, False)
        assert one["findings"] == ["No lab result has been compared with it."]

    unseen = figure(belt.measured(start_s + 6, LATE, {"unfamiliar": True}))
    belt.change(model="b" * 64)  # which measures nothing
    unseen = figure(
        belt.measured(start_s + 7, {}), belt.measured(start_s + 8, {"judgement": "empty"})
    )
    assert (unseen["estimate"], unseen["measured_share"]) == pytest.approx((3, 6 / 8))
    assert unseen["partial"] and unseen["findings"][0].startswith("75% of the belt")

    bag = sample(web, belt, on_belt=3, in_lab=3.4)
    [check] = figure()["bags"]
    assert (check["id"], check["lab"], check["agrees"]) == (bag, 3.4, True)
    assert check["belt"] == {"estimate": 3, "low": 2, "high": 4}
    sheet = csv_rows(web.admin.get("reports/lot.csv", params={"lot": "A"}).content)
    sheet = {row["record"]: row for row in sheet}
    assert float(sheet["quantity"]["high"]) == unseen["high"]
    assert (sheet["quantity"]["partial"], sheet["bag"]["agrees"]) == ("yes", "yes")


def test_a_lot_keeps_its_lab_results_when_its_recipe_is_renamed(web):
    belt = measuring_belt(web)
    add_model(web.store, "rice", model_file(), actor="qa")
    belt.change(model=sha256(model_file()))
    web.bench.hear(belt.measured(belt.now_s - 20, estimated(3)))
    sample(web, belt, on_belt=3, in_lab=9)
    [before] = web.get("reports/lot", lot="A")["products"][0]["quantities"]
    belt.change(recipe="lentils")
    web.bench.hear(*belt.hello())
    web.bench.do(rename_recipe, "rice", "basmati")
    web.recipe()  # another product takes the name
    [product] = web.get("reports/lot", lot="A")["products"]
    [after] = product["quantities"]
    assert (product["recipe"], after["limit"], after["contradicted"]) == ("basmati", 5, True)
    assert after["findings"] == before["findings"]


def test_a_time_without_verdicts_makes_a_figure_partial(web):
    belt = measuring_belt(web)
    sent = [belt.measured(100 + second, estimated(3)) for second in range(20)]
    web.bench.hear(*sent[:5], *sent[15:])
    [quantity] = web.get("reports/lot", lot="A")["products"][0]["quantities"]
    assert quantity["partial"] and "leaves out 10 s without verdicts" in quantity["findings"][0]


def test_a_shift_adds_up_any_number_of_belts_and_each_recipe_answers_for_its_own(either_web):
    web, other = either_web, Belt("beans", recipe="beans")
    belts = [measuring_belt(web), *web.bench.join(*(Belt(f"line-{n}") for n in range(7)))]
    web.bench.hear(*(belt.measured(900, estimated(n)) for n, belt in enumerate(belts)))
    with_a_gap = [web.bench.join(other).verdicts(900 + second) for second in range(20)]
    web.bench.hear(*with_a_gap[:5], *with_a_gap[15:])
    shift = window(time.time() - 600, time.time() - 60)
    [product] = web.get("reports/shift", **shift)["products"]
    [quantity] = product["quantities"]
    assert (quantity["estimate"], quantity["measured_share"]) == pytest.approx((3.5, 1))
    assert not quantity["partial"]
    assert web.get("reports/shift", **shift, products=False)["products"] is None
    assert web.get("reports/shift/products", **shift) == [product]


def test_the_alarm_stands_while_the_lab_contradicts_the_belt(either_web):
    web = either_web
    belt = measuring_belt(web)
    web.bench.hear(belt.measured(belt.now_s - 20, estimated(3)))
    # The belt always says 2 to 4. One near miss is chance.
    for in_lab, alarm in [(3, 0), (4.5, 0), (3, 0), (4.5, 0), (4.6, 1), (3.9, 0), (9, 1)]:
        bag = sample(web, belt, on_belt=3, in_lab=in_lab)
        assert ("lab_disagrees" in open_alarms(web.store)) == alarm, in_lab
    assert open_alarms(web.store)["lab_disagrees"].message == (
        f"The belt and the lab disagree on % broken: bag {bag} has 9.00%, where the belt "
        "estimated 3.00% (2.00% to 4.00%)."
    )
    chart = web.get("belts/belt-1/measurements", period="5m")
    [quantity] = chart["product"]["quantities"]
    assert quantity["contradicted"] and len(quantity["bags"]) == 7
    assert [point["estimates"] for point in chart["points"] if point["estimates"]] == [
        {"broken_percent": {"estimate": 3, "low": 2, "high": 4}}
    ]
    belt.change(recipe="lentils")
    web.bench.hear(*belt.hello())
    update_lab_alarms(web.store)
    assert "lab_disagrees" not in open_alarms(web.store)


def test_prometheus_has_what_a_board_measures_while_it_is_online(web):
    belt, registry = web.bench.join(Belt()), Metrics(web.store, bool, int).registry
    measured = {"measurements": {"broken_percent": 4.5}, "gauges": {"objects": 70}}
    web.bench.hear(belt.health().model_copy(update=measured))
    labels = {"board": "belt-1", "recipe": "rice", "name": "broken_percent"}
    assert registry.get_sample_value("beltgrade_measurement", labels) == 4.5
    assert registry.get_sample_value("beltgrade_objects_total", {"board": "belt-1"}) == 70
    web.bench.hear(belt.status(online=False))
    assert registry.get_sample_value("beltgrade_measurement", labels) is None
