"""Real models on a board's own loop, through ingest, to the pages in a real browser."""

import struct
import time
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from beltgrade.model.file import model_bytes
from beltgrade.quantity.training import train_quantity
from beltgrade_edge.health.modbus import registers
from beltgrade_edge.outbox.batches import batch_fields
from beltgrade_protocol.records import VerdictRecord
from beltgrade_trainer.fleet import catalogue, control
from beltgrade_trainer.fleet.recipes import get_recipe
from beltgrade_trainer.labels import lab
from beltgrade_trainer.reports.lab_alarm import update_lab_alarms
from tests.edge.helpers import BoardBench, obvious_belt, parts_board, write_config
from tests.edge.test_many_objects import row_of_parts
from tests.models.helpers import texture
from tests.trainer.helpers import Belt
from tests.trainer.web.helpers import MARKUP, PASSWORD
from tests.trainer.web.plant import BROWSER, Person, chromium
from tests.trainer.web.test_measurements import measuring_belt
from tests.trainer.web.test_reports import window

TRUE_PERCENT = 3.0


def product(percent, seed):
    """The more of it is broken, the finer it looks."""
    return texture(3 - percent / 10, seed, (128, 256))


def send(web, belt, board):
    """The board's verdicts as it would batch them, half a minute ago."""
    belt.change(model=board.controls.settings.model)
    fields = batch_fields(board.verdicts, 1000) | {"settings": belt.settings}
    web.bench.hear(belt.record(VerdictRecord, run=belt.run, **fields))


def run_a_lot_of_rice(web, folder):
    percents = [percent for percent in (0, 2, 4, 6, 8, 10) for _ in range(4)]
    frames = [product(percent, seed) for seed, percent in enumerate(percents)]
    bags = list(map(str, percents))
    data = model_bytes(train_quantity(frames, percents, "% broken", groups=bags, spots=False))
    (folder / "rice.model").write_bytes(data)
    board = BoardBench(write_config(folder, model="rice.model"), obvious_belt())
    board.picture = lambda mm: product(TRUE_PERCENT, 100 + round(mm))
    board.play_to(2000)
    belt = measuring_belt(web, uptime_s=1030)
    with web.store.write() as db:
        catalogue.add_candidate(db, get_recipe(db, "rice"), data, actor="qa", origin="file")
    send(web, belt, board)
    return belt, board


def test_a_quantity_and_objects_reach_the_plc_and_the_pages(web, program, tmp_path_factory):
    began_s = time.time()
    belt, board = run_a_lot_of_rice(web, tmp_path_factory.mktemp("rice"))
    [lot] = web.get("reports/lot", lot="A")["products"][0]["quantities"]
    assert lot["estimate"] == pytest.approx(TRUE_PERCENT, abs=0.5)
    assert lot["low"] < TRUE_PERCENT < lot["high"]
    # A tile's own noise averages out, and the model's error does not.
    tile, model = board.frames[-1].tiles[0].verdict.measurements, board.controls.setup.model
    tile_margin = tile["broken_percent_high"] - tile["broken_percent"]
    assert model.quantity.precision.bag_margin <= lot["high"] - lot["estimate"] < tile_margin
    at_plc = struct.unpack(">3f", struct.pack(">6H", *registers(board.reports[-1], 0)[80:86]))
    assert at_plc == pytest.approx([lot["estimate"], lot["low"], lot["high"]], abs=0.1)

    bag = web.bench.do(control.take_sample, belt.name, 1)
    for frame in board.frames[-3:]:
        web.bench.hear(belt.frame(frame.pixels, "sample", bag=bag, grade=frame.tiles[0].verdict))
    lab.import_results(web.store, f"bag,% broken\n{bag},9".encode(), "lab.csv", actor="lab")
    update_lab_alarms(web.store)

    sorter, picture = parts_board(tmp_path_factory.mktemp("parts"))
    sorter.picture = lambda mm: row_of_parts(picture, mm - 100)
    sorter.play_to(500)
    parts = web.bench.join(Belt("belt-2", recipe=MARKUP, uptime_s=1030))
    parts.change(lot="B")
    send(web, parts, sorter)
    objects = web.get("reports/lot", lot="B")["products"][0]["objects"]
    counts = [(one["label"], one["objects"], one["ejected"]) for one in objects["classes"]]
    assert counts == [("good", 3, 0), ("reject", 1, 1)]

    web.person("qa")
    with chromium(program(BROWSER)) as browser:
        qa, abroad = (
            Person(browser, web.url, viewport={"width": 390, "height": 844}, timezone_id=zone)
            for zone in ("Asia/Kolkata", "America/St_Johns")
        )
        for person in (qa, abroad):
            person.page.request.post(
                f"{web.url}/api/session", data={"name": "qa", "password": PASSWORD}
            )
        for route, card, text in [
            ("fleet/belt?name=belt-1", "% broken", "Lab, outside the interval"),
            ("fleet/belt?name=belt-2", "Objects", "75.0%"),
            ("reports/lot?lot=A", "% broken", "do not rely on the figure"),
            ("reports/lot?lot=B", "Objects", MARKUP),
            (
                f"reports/shift?{urlencode(window(began_s - 600, began_s + 3600))}",
                "Objects",
                MARKUP,
            ),
            ("models?recipe=rice", "Candidate", "the usual miss of the lab's result"),
            ("models?recipe=rice", "Recipe", "BackboneNone"),
        ]:
            qa.visit(route)
            expect(qa.card(card)).to_contain_text(text)
            assert qa.page.evaluate("document.documentElement.scrollWidth") <= 390
        qa.visit("fleet")
        expect(qa.page.get_by_role("main")).to_contain_text(f"bag {bag} has 9.00%")

        # A shift's link is the same shift in another time zone.
        qa.visit("reports/shift")
        link = qa.page.get_by_role("link", name="Last shift").get_attribute("href")
        windows = []
        for person in (qa, abroad):
            person.visit("lab")
            with person.page.expect_response("**/api/reports/shift?*") as answer:
                person.visit(link.removeprefix("#/"))
            windows.append([answer.value.json()[edge] for edge in ("start_s", "end_s")])
        assert windows[0] == windows[1] and windows[0][1] <= time.time()
        assert qa.mishaps == abroad.mishaps == []
