import numpy as np
import pytest

from beltgrade.images import encode_png
from beltgrade.model.file import parse_model
from beltgrade.model.verdict import Box, Verdict
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.fleet.trade_off import bad_share
from beltgrade_trainer.store import schema
from beltgrade_trainer.web.trends import Step, control_chart
from tests.trainer.helpers import Belt, model_file, texture
from tests.trainer.web.helpers import answer, refusal


def outside(rates, verdicts=4500):
    chance = np.random.default_rng(0)
    steps = [Step(n, verdicts, chance.binomial(verdicts, rate), 0) for n, rate in enumerate(rates)]
    points = control_chart(steps, 1).points
    return [point.start_s for point in points if not point.low <= point.reject_rate <= point.high]


def test_control_limits_allow_for_ordinary_variation_and_catch_a_real_jump():
    ordinary = np.random.default_rng(1).normal(0.08, 0.015, 2000)
    binomial_margin = 3 * np.sqrt(0.08 * 0.92 / 4500)
    assert np.mean(abs(ordinary - 0.08) > binomial_margin) > 0.3
    assert 0 < len(outside(ordinary)) < 20  # three sigma leaves out about 5 in 2000
    assert outside([*ordinary[:40], 0.16, *ordinary[40:59]]) == [40]


def test_a_steady_belt_has_the_textbook_limits():
    steps = [Step(n, 400, 40, 0) for n in range(6)] + [Step(6, 0, 0, 0)]
    *points, silent = control_chart(steps, 1).points
    assert (points[0].low, points[0].high) == pytest.approx((0.055, 0.145))
    assert (silent.reject_rate, silent.high) == (None, None)


@pytest.mark.parametrize("truth", [0, 0.03, 0.4])
def test_the_share_of_bad_product_is_recovered_from_the_reject_rate(truth):
    reject_rate = truth * (1 - 0.2) + (1 - truth) * 0.05
    assert bad_share(reject_rate, good_lost=0.05, bad_missed=0.2) == pytest.approx(truth)


def test_the_fleet_shows_states_trends_and_alarms(either_web):
    web = either_web
    web.bench.step()
    belt, dead, stale = web.bench.join(Belt(), Belt("belt-2"), Belt("belt-3"))
    older = belt.verdicts(belt.now_s - 130, passed=10, ejected=0)
    web.bench.hear(older, belt.verdicts(passed=5, ejected=4, suppressed=1))
    web.bench.step(belt.status(alarms=["bin_full"]), dead.status(online=False), belt.health())
    with web.store.write() as db:  # as if ingest itself had stopped
        db.execute(
            schema.boards.update().where(schema.boards.c.name == stale.name).values(seen_s=0)
        )

    assert [one["state"] for one in web.get("belts")] == ["sorting", "offline", "offline"]
    for period in ("5m", "1h"):
        trend = web.get("trends", period=period)["belt-1"]
        assert trend["reject_rate"] == 0.25
        assert [rate for rate in trend["rates"] if rate is not None] == [0, 0.5]
    for period in ("5m", "1h", "8h", "24h", "30d"):
        assert web.get("belts/belt-1/chart", period=period)["centre"] == 0.25

    [alarm] = web.get("belts/belt-1")["alarms"]
    answer(web.admin.post("alarms/acknowledge", json={"ids": [alarm["id"]]}))
    assert web.get("alarms/open")[-1]["acknowledged_by"] == "the admin"
    assert "offline" in refusal(web.admin.post("belts/belt-2/arm", json={"armed": True}), 400)
    answer(web.admin.delete("belts/belt-2"))
    assert [one["name"] for one in web.get("belts")] == ["belt-1", "belt-3"]


def test_a_model_comes_back_whole_and_its_trade_off_is_weighed(either_web):
    web, data = either_web, model_file()
    model_id = answer(web.admin.post("models?recipe=rice", content=data))["id"]
    assert web.admin.get(f"models/{model_id}/file").content == data
    belt = web.bench.join(Belt(model=sha256(data)))
    web.bench.step(belt.verdicts(passed=80, ejected=20))
    assert web.get("belts/belt-1")["model_id"] == model_id
    assert [one["state"] for one in web.get("models", recipe="rice")["models"]] == ["candidate"]
    assert web.get("belts/belt-1/trade-off")["settings"][50]["good_lost_kg_h"] is None

    answer(web.admin.put("belts/belt-1/throughput", json={"kg_per_h": 1000}))
    trade_off = web.get("belts/belt-1/trade-off")
    bad_kg_h = 1000 * trade_off["bad_share"]
    now = trade_off["settings"][50]
    assert now["good_lost_kg_h"] + bad_kg_h - now["bad_missed_kg_h"] == pytest.approx(200)
    for setting in trade_off["settings"][::20]:
        lost, missed = parse_model(data).trade_off(setting["sensitivity"])
        assert setting["good_lost_kg_h"] == pytest.approx((1000 - bad_kg_h) * lost)
        assert setting["bad_missed_kg_h"] == pytest.approx(bad_kg_h * missed)
        for share, name in ((lost, "good_lost_range"), (missed, "bad_missed_range")):
            assert setting[name][0] <= share <= setting[name][1] > setting[name][0] + 0.1


def test_the_polar_plot_turns_with_the_texture(web):
    web.recipe()
    belt = web.bench.join(Belt())
    assert "snapshot" in refusal(web.admin.get("belts/belt-1/texture"), 404)
    streaks = np.repeat(texture("broken", 0, (64, 8)), 8, axis=1)
    answer(web.admin.post("frames?recipe=rice&label=good", content=encode_png(streaks.T.copy())))
    web.bench.hear(belt.frame(streaks))

    plot = web.get("belts/belt-1/texture")
    good, latest = plot["filters"][0]["curves"]
    assert (good["label"], latest["label"]) == ("good", None)
    peaks = [plot["angles_deg"][np.argmax(curve["scale"])] for curve in (good, latest)]
    assert abs(peaks[0] - peaks[1]) == pytest.approx(90, abs=20)


def test_labels_can_be_undone_and_corrections_are_listed(either_web):
    web, operator = either_web, either_web.with_token("operator")
    web.recipe()
    pictures = [encode_png(texture("good", seed)) for seed in range(3)]
    for picture in pictures:
        answer(operator.post("frames?recipe=rice", content=picture))
    refusal(operator.post("frames?recipe=rice&label=new", content=pictures[0]), 403)
    for frame_id, label in ((1, "good"), (1, "broken"), (2, "good")):
        answer(operator.put(f"frames/{frame_id}/label", json={"label": label}))
    assert answer(web.admin.post("labels/undo?recipe=rice")) is None
    assert answer(operator.post("labels/undo?recipe=rice"))["id"] == 2

    assert {frame["id"] for frame in web.get("queue", recipe="rice")} == {2, 3}
    [recipe] = web.get("recipes")
    assert (recipe["labelled"], recipe["unlabelled"]) == ({"good": 0, "broken": 1}, 2)
    corrections = web.get("labels", recipe="rice", corrections=True)
    assert [(one["previous"], one["label"]) for one in corrections] == [
        ("good", None),
        ("good", "broken"),
    ]


def test_previews_and_frames_carry_the_whole_verdict(web):
    web.recipe()
    belt = web.bench.join(Belt())
    said = {"label": "broken", "score": 0.75, "reject": True, "reason": "class"}
    region = Verdict(**said, box=Box(1, 2, 3, 4), measurements={"length_mm": 6.5})
    verdict = Verdict(**said, unfamiliar=True, regions=(region,))
    web.bench.hear(belt.preview(verdict), belt.frame(texture("broken", 0), grade=verdict))

    [lane] = web.get("belts/belt-1")["preview"]["lanes"]
    [frame] = web.get("queue", recipe="rice")
    assert lane["grade"] == frame["grade"] == verdict.as_json() | {"box": None}
