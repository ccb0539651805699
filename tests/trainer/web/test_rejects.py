from beltgrade.images import decode_image
from tests.trainer.helpers import BROKEN, Belt, spot, texture
from tests.trainer.web.helpers import answer, csv_rows, refusal


def test_a_lots_report_counts_foreign_bodies_and_leads_to_their_pictures(either_web):
    web, tile = either_web, texture("good", 0)
    web.recipe()
    belt = web.bench.join(Belt())
    belt.change(lot="A&B 1")
    web.bench.hear(belt.rejects(tile, spot()), belt.rejects(tile, BROKEN))
    web.bench.hear(belt.rejected(anomaly=3, remainder=2), belt.verdicts(ejected=4))

    report = web.get("reports/lot", lot="A&B 1")
    assert (
        report["foreign_bodies"] == 3
        and "3 suspected foreign bodies were found." in report["findings"]
    )
    assert (report["totals"]["ejected"], report["totals"]["suppressed"]) == (3 + 4, 0)
    assert report["gallery"] == "/#/rejects?lot=A%26B+1"
    table = csv_rows(web.admin.get("reports/lot.csv", params={"lot": "A&B 1"}).content)
    assert (table[0]["foreign_bodies"], table[0]["gallery"]) == ("3", report["gallery"])
    [row] = [one for one in table if one["reason"] == "anomaly"]
    assert (row["rejects"], row["pictures"]) == ("3", "1")
    assert row["gallery"] == "/#/rejects?lot=A%26B+1&reason=anomaly"

    [found] = web.get("rejects", lot="A&B 1", reason="anomaly")["rejects"]
    assert (found["board"], found["action"], found["grade"]["anomaly"]) == ("belt-1", "fired", 2.5)
    route = f"rejects/{found['id']}"
    assert (decode_image(web.admin.get(f"{route}/tile.png").content, "it") == tile).all()
    refusal(web.with_token("viewer").put(f"{route}/good", json={}), 403)
    operator = web.with_token("operator")
    assert answer(operator.put(f"{route}/good", json={}))["learned_as"] == "good"
    assert web.get("recipes")[0]["labelled"]["good"] == 1
    assert answer(operator.delete(f"{route}/good"))["good_by"] is None
    assert web.get("recipes")[0]["labelled"]["good"] == 0
    assert refusal(web.admin.get("rejects/99/crop.png"), 404) == "there is no reject 99"


def test_a_lot_is_not_clear_if_the_air_missed_the_remainder_of_a_reject(web):
    web.recipe()
    belt = web.bench.join(Belt())
    belt.change(lot="A")
    batch = belt.rejected(anomaly=1, remainder=1)
    own, rest = batch.outcomes
    missed = rest.model_copy(update={"action": "suppressed", "suppressed_by": "late"})
    web.bench.hear(batch.model_copy(update={"outcomes": [own, missed]}))

    report = web.get("reports/lot", lot="A")
    assert [report["totals"][n] for n in ("ejected", "suppressed", "suppressed_mm")] == [1, 0, 10]
    assert not report["all_clear"]
    assert report["findings"][0] == (
        "Part of a reject was found but not ejected on belt-1: valve opened too late."
    )
