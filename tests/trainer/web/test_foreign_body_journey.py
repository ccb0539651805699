"""From a belt of good product to a picture of the stone that it ejected, in a real browser."""

from playwright.sync_api import expect

from beltgrade_hil.simulator.belt import OBVIOUS
from tests.trainer.web.plant import BROWSER, Person, chromium, running_plant

GOOD_ALONE = {"good": OBVIOUS["good"].model_dump() | {"weight": 1}}


def test_good_product_is_learned_and_a_foreign_body_is_caught_and_shown(
    program, tmp_path, plant_database
):
    program("mosquitto")
    with chromium(program(BROWSER)) as browser, running_plant(tmp_path, plant_database) as plant:
        board = plant.board("belt-1", products=GOOD_ALONE)
        qa = Person(browser, plant.url)
        qa.page.goto(plant.link)
        qa.follow("belt-1")
        expect(qa.page.get_by_alt_text("The latest frame")).to_be_visible()
        qa.press("Learn good product")
        qa.confirm("Learn it", recipe="lentils", frames=30, seconds=5, sure=True)
        expect(qa.candidate()).to_contain_text("Good product lost")
        qa.shorten_trials("lentils")
        qa.press("Approve")
        qa.confirm("Approve")
        expect(qa.card("Live: model 1")).to_be_visible()
        qa.visit("fleet/belt?name=belt-1")
        qa.press("Change lot")
        qa.confirm("Change lot", lot="L 1")

        board.stop()
        stones = {"per_m": 25, "size": [0.01, 0.02]}
        plant.board("belt-1", products=GOOD_ALONE, foreign_bodies=stones)
        expect(qa.card("Live").locator(".region.reject").first).to_contain_text("Foreign body")
        expect(qa.card("Sensitivity")).to_contain_text("none is labelled")

        qa.visit("reports/lot?lot=L 1")
        pictures = qa.card("Why product was rejected").locator("a[href*='reason=anomaly']")
        qa.reload_until(pictures.count, "a picture of a foreign body")
        qa.follow("See the pictures")
        first = qa.page.get_by_role("article").first
        expect(first).to_contain_text("Foreign body")
        expect(first).to_contain_text("belt-1 · lot L 1")
        qa.page.keyboard.press("k")
        expect(first).to_contain_text("Was good")
        qa.page.keyboard.press("u")
        expect(first).to_contain_text("Foreign body")
        first.get_by_role("button", name="Why was this rejected?").click()
        expect(qa.page.get_by_role("dialog")).to_contain_text("unlike good product")
        expect(qa.page.get_by_role("dialog")).to_contain_text("lentils, model 1")
        assert qa.mishaps == []
