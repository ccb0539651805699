"""What people do in a day, in a real browser, against the real service and a real board.

The tests share one service, board and window, but each brings its own recipe and lot.
"""

import re
import signal
import time
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from beltgrade.images import encode_png
from beltgrade.model.file import model_bytes, parse_model
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_protocol.wire import sha256
from tests.trainer.helpers import texture
from tests.trainer.web.helpers import FORMULA, MARKUP, PASSWORD, csv_rows
from tests.trainer.web.plant import BELT, HEIGHT_PX, PHONE, WIDTH_PX, Person, eye, running_plant
from tests.trainer.web.test_reports import window


@pytest.fixture(scope="module")
def plant(browser, program, tmp_path_factory, plant_database):
    program("mosquitto")
    with running_plant(tmp_path_factory.mktemp("plant"), plant_database) as running:
        running.belt = running.board("belt-1")
        running.admin = Person(browser, running.url)
        running.admin.page.goto(running.link)
        expect(running.admin.page.get_by_role("heading", name="belt-1")).to_be_visible()
        yield running


@pytest.fixture
def qa(plant):
    plant.admin.visit("settings/api")
    yield plant.admin
    assert plant.admin.mishaps == []


def in_force(plant, name):
    return plant.belt.health.get("settings", {}).get(name)


def verdicts(plant, **fields):
    return [one for one in plant.belt.records("verdict") if fields.items() <= one.items()]


def new_recipe(qa, name):
    qa.go("Models")
    qa.press("New recipe")
    qa.confirm("Create recipe", name=name, rejected="reject")
    expect(qa.card(f"A first model for {name}")).to_be_visible()
    qa.shorten_trials(name)
    qa.press("Choose a belt")
    qa.confirm("Change its recipe", belt="belt-1")


def approve_candidate(qa, plant, **answers):
    """Returns the model's number and file, once the board itself says that it sorts with it."""
    candidate = qa.candidate()
    number = re.search(r"\d+", candidate.get_attribute("aria-label"))[0]
    with qa.page.expect_download() as download:
        candidate.get_by_role("link", name="Download").click()
    data = download.value.path().read_bytes()
    qa.press("Approve")
    qa.confirm("Approve", **answers)
    expect(qa.card(f"Live: model {number}")).to_be_visible()
    expect(qa.card(f"Rollout of model {number}")).to_contain_text("Done")
    wait_for(lambda: in_force(plant, "model_id") == sha256(data), "the board to have the model")
    return number, data


def recipe_from_file(qa, plant, name):
    new_recipe(qa, name)
    file = {"name": "a.model", "mimeType": "", "buffer": model_bytes(eye())}
    qa.page.get_by_label("Upload a model file").set_input_files(file)
    return approve_candidate(qa, plant)


def start_lot(qa, lot):
    qa.visit(BELT)
    qa.press("Change lot")
    qa.confirm("Change lot", lot=lot)
    expect(qa.card("In force")).to_contain_text(lot)


def test_a_first_model_from_nothing(qa, plant):
    new_recipe(qa, "new rice")
    qa.follow("Label frames")
    expect(qa.page.get_by_role("button", name="Train now")).to_be_disabled()
    counts = qa.label_by_keyboard(each=4)
    qa.press("Train now")

    _, data = approve_candidate(qa, plant)
    model = parse_model(data)
    assert (model.scores.labelled, model.reject_classes) == (sum(counts.values()), ("reject",))
    expect(qa.card("Rollout of model")).to_contain_text("1 of 1 belt sorting with it")

    def fired_at_a_reject():
        latest = plant.belt.records("verdict")[-100:]
        return any(one["action"] == "fired" and one["model_id"] == sha256(data) for one in latest)

    wait_for(fired_at_a_reject, "the new model to eject something")
    qa.visit(BELT)
    expect(qa.card("Live")).to_contain_text(re.compile(r"(good|reject) \d+%"))
    expect(qa.card("Weibull texture").get_by_role("img", name="Shape")).to_be_visible()
    expect(qa.card("Reject rate")).to_contain_text("Mean")


def test_label_retrain_approve_and_roll_back(qa, plant):
    first, first_file = recipe_from_file(qa, plant, "known rice")
    qa.go("Label")
    mistaken = qa.frame_on_show()
    qa.page.keyboard.press("2")
    qa.page.keyboard.press("u")
    expect(qa.page.get_by_alt_text("The frame to label")).to_have_attribute("src", mistaken)
    qa.label_by_keyboard(each=6)
    qa.follow("History")
    qa.press("Corrections")
    expect(qa.card("Label history").locator("tbody tr")).to_have_text([re.compile("reject → no")])

    qa.go("Models")
    qa.press("Train now")
    candidate = qa.candidate()
    expect(candidate.get_by_role("table")).to_contain_text(["Candidate", f"Live {first}"])
    expect(candidate).to_contain_text("95% interval")
    expect(candidate).to_contain_text("What the unlabelled data added")
    second, second_file = approve_candidate(qa, plant, expected=True)
    assert second_file != first_file

    qa.press("Roll back")
    qa.confirm("Roll back")
    expect(qa.card(f"Live: model {first}")).to_be_visible()
    wait_for(lambda: in_force(plant, "model_id") == sha256(first_file), "the board to go back")

    qa.press("Approve again")
    qa.confirm("Approve", expected=True)
    expect(qa.card(f"Live: model {second}")).to_be_visible()
    wait_for(lambda: in_force(plant, "model_id") == sha256(second_file), "the second model again")


def test_a_folder_is_uploaded_with_its_labels_and_a_strip_is_wrapped(qa, tmp_path):
    for number, folder in enumerate(["Good", "Good/monday", "reject", "unsorted"]):
        (tmp_path / folder).mkdir()
        strip = texture("good", number, (32, 512))
        (tmp_path / folder / "frame.png").write_bytes(encode_png(strip))
    for junk in ("torn.png", "Thumbs.db", "._frame.png"):
        (tmp_path / "reject" / junk).write_bytes(b"no picture")
    qa.go("Models")
    qa.press("New recipe")
    qa.confirm("Create recipe", name="from a folder", rejected="reject")
    expect(qa.card("A first model for from a folder")).to_be_visible()
    qa.follow("Label frames")
    qa.page.get_by_label("Folder", exact=True).set_input_files(tmp_path)
    expect(qa.page.get_by_role("dialog", name="1 picture not")).to_contain_text("torn.png")
    qa.press("Close")
    expect(qa.card("Labelled so far")).to_contain_text("1 unlabelled framegood2reject (to eject)1")
    expect(qa.page.locator(".viewer .strip")).to_have_count(3)


def test_what_passed_while_the_encoder_was_dead_and_the_product_changed(qa, plant):
    recipe_from_file(qa, plant, "night rice")
    start_lot(qa, "before")
    plant.belt.world.change(encoder="silent")
    try:
        expect(qa.card("Alarms")).to_contain_text("encoder")
        wait_for(lambda: verdicts(plant, lot="before", uninspected_reason="encoder"), "blind belt")
        qa.press("Change recipe")
        qa.confirm("Change recipe", recipe="unset", lot="after")
        wait_for(lambda: verdicts(plant, lot="after", uninspected_reason="encoder"), "more of it")
    finally:
        plant.belt.world.change(encoder="ok")
    assert verdicts(plant, lot="after", recipe="unset")
    for lot in ("before", "after"):
        qa.go("Reports")
        expect(qa.page.get_by_role("row", name=lot)).to_contain_text("uninspected")
        qa.follow(lot)
        qa.reload_until(lambda: "encoder dead" in qa.text_of("What passed"), "the dead encoder")


def test_lab_import(qa):
    new_recipe(qa, "lab rice")
    qa.go(re.compile("^Lab$"))
    qa.press("Take sample")
    qa.confirm("Start sampling", seconds=2)
    bag = qa.page.get_by_role("dialog").locator(".bag-id").inner_text()
    qa.press("Close")
    in_bags = qa.card("Bags").get_by_role("row", name=bag)
    expect(in_bags.get_by_role("cell").last).to_have_text(re.compile("[1-9]"))

    saved = f"Results\r\nBag ID;Broken (%)\r\n{bag.lower()};7,5\r\n{MARKUP.rstrip(';')};1\r\n"
    file = {"name": "lab.csv", "mimeType": "text/csv", "buffer": saved.encode("utf-8-sig")}
    qa.page.get_by_label("Import results").set_input_files(file)
    expect(qa.page.get_by_role("main")).to_contain_text("set a lab limit")
    qa.press("Set lab limit of lab rice")
    qa.confirm("Save", measurement="% broken", limit=5)
    preview = qa.card("Preview of lab.csv")
    expect(preview.get_by_role("row", name="Unmatched")).to_contain_text(MARKUP.rstrip(";"))
    expect(preview.get_by_role("row", name=bag)).to_contain_text("reject")
    expect(in_bags).to_contain_text("Waiting")
    qa.press("Import 1 bag")
    expect(in_bags).to_contain_text("reject · 7.5")

    qa.page.get_by_label("Import results").set_input_files(file)
    expect(preview).to_contain_text("This file changes nothing")
    qa.visit("label/history?recipe=lab rice")
    expect(qa.card("Label history").locator("tbody tr").first).to_contain_text("lab result")


def test_a_board_dies_and_returns(qa, plant):
    start_lot(qa, "interrupted")
    qa.follow("interrupted")
    qa.reload_until(lambda: "belt-1" in qa.text_of("Model and settings"), "the lot's first records")
    qa.go("Fleet")
    tile = qa.page.locator(".tile", has_text="belt-1")
    plant.belt.stop(signal.SIGKILL)
    try:
        expect(tile).to_contain_text("Offline")
        alarm = qa.card("Alarms").locator(".alarm", has_text="power and network")
        alarm.get_by_role("button", name="Acknowledge").click()
        expect(alarm).to_contain_text("Acknowledged by admin")
    finally:
        plant.belt.start()
    expect(tile).not_to_contain_text("Offline")
    expect(alarm).to_have_count(0)

    qa.visit("reports/lot?lot=interrupted")
    qa.reload_until(lambda: "crashed or lost power" in qa.text_of("What passed"), "the gap")


def test_a_board_sorts_on_while_off_the_network_and_obeys_no_stale_order(qa, plant):
    recipe_from_file(qa, plant, "lonely rice")
    start_lot(qa, "cut off")

    def fired():
        return sum(one["action"] == "fired" for one in plant.belt.records("verdict"))

    qa.press("Test pulse")
    qa.page.get_by_label("Nobody is near").check()
    plant.belt.cable.plugged.clear()
    try:
        qa.press("Fire")
        # A slow machine may have seen the belt go silent before the click.
        expect(qa.dialog).to_contain_text(re.compile("not known whether belt-1 obeyed|is offline"))
        qa.press("Cancel")
        expect(qa.card("Last known settings")).to_contain_text("Armed")
        expect(qa.card("Alarms")).to_contain_text("If only the network is down, it goes on")
        expect(qa.card("Last frame")).to_be_visible()
        before = fired()
        wait_for(lambda: fired() > before, "an ejection with no network")
    finally:
        plant.belt.cable.plugged.set()
    expect(qa.card("In force")).to_contain_text("Armed")
    qa.press("Snapshot")
    expect(qa.toasts).to_contain_text("labelling queue")
    wait_for(lambda: "command snapshot: done" in "".join(plant.belt.log), "the board's log")
    assert "command test_pulse: done" not in "".join(plant.belt.log)


def test_lot_report(qa, plant):
    model, _ = recipe_from_file(qa, plant, "audited rice")
    start_lot(qa, FORMULA)
    qa.press("Change throughput")
    qa.confirm("Save", kg_per_h=1200)
    qa.page.get_by_role("slider", name="Sensitivity").fill("70")
    expect(qa.card("Sensitivity")).to_contain_text(re.compile(r"not applied.*Good lost[\d.]+ kg/h"))
    assert in_force(plant, "sensitivity") == 0.5
    qa.press("Apply")

    wait_for(lambda: verdicts(plant, lot=FORMULA, sensitivity=0.7, action="fired"), "an ejection")
    start_lot(qa, "the next lot")
    wait_for(lambda: verdicts(plant, lot="the next lot"), "the lot to leave the belt")
    qa.go("Reports")
    expect(qa.page.get_by_role("link", name="the next lot")).to_be_visible()
    qa.follow(FORMULA)

    graded = {"lot": FORMULA, "judgement": "class"}
    expected = {
        "passed": len(verdicts(plant, **graded, action="passed")),
        # On a busy machine a valve closes late, and good product that it hits is counted apart.
        "ejected": len(verdicts(plant, **graded, action="fired", reject=True)),
        "uninspected": len(verdicts(plant, lot=FORMULA, judgement="uninspected")),
    }
    shown = qa.card("Totals").locator(".stat", has_text=re.compile("^(Passed|Ejected|Uninsp)"))
    counts = [f"{count:,}" for count in expected.values()]
    qa.reload_until(lambda: shown.locator("strong").all_inner_texts() == counts, f"totals {counts}")
    expect(qa.card("Model and settings").locator("tbody tr").last).to_contain_text(
        re.compile(rf"GMT\+5:30.*Model {model}.*0\.70Armed")
    )
    expect(qa.card("Who changed what")).to_contain_text("adminSensitivitybelt-10.7")

    with qa.page.expect_download() as download:
        qa.follow("CSV")
    total = csv_rows(download.value.path().read_bytes())[0]
    assert {name: int(total[name]) for name in expected} == expected
    assert total["lot"] == f"'{FORMULA}" and total["start"].endswith("+05:30")
    qa.page.emulate_media(media="print")
    expect(qa.page.get_by_role("navigation")).to_have_count(0)
    expect(qa.card("Totals")).to_be_visible()
    qa.page.emulate_media(media="screen")


def test_a_page_that_has_lost_the_service_says_so_and_recovers(qa):
    qa.go("Fleet")
    main = qa.page.get_by_role("main")
    expect(main).to_contain_text("belt-1")
    qa.page.context.set_offline(True)
    try:
        expect(main).to_contain_text(re.compile(r"does not answer.*What you see is from \d\d:"))
    finally:
        qa.page.context.set_offline(False)
    expect(main).not_to_contain_text("does not answer")


def invite(qa, browser, name, role):
    qa.visit("settings/people")
    qa.press("Add a person")
    qa.confirm("Add", name=name, role=role)
    person = Person(browser, qa.url, **PHONE)
    person.link = qa.page.get_by_label("Copy it now").input_value()
    person.page.goto(person.link)
    qa.press("Close")
    return person


def test_an_operator_works_a_belt_from_a_phone_and_a_viewer_only_looks(qa, plant, browser):
    night = invite(qa, browser, "night", "operator")
    night.follow("Choose a password")
    assert [cookie["secure"] for cookie in night.page.context.cookies()] == [True]
    for label in ("New password", "Repeat it"):
        night.page.get_by_label(label).fill(PASSWORD)
    night.press("Save password")
    expect(night.page.get_by_label("Current password")).to_be_visible()
    night.press("Sign out")
    night.page.get_by_label("Name").fill("Night")
    night.page.get_by_label("Password").fill(PASSWORD)
    night.press("Sign in")

    night.page.locator(".tile").click()
    night.press("Disarm")
    wait_for(lambda: in_force(plant, "armed") is False, "the board to disarm")
    night.press("Test pulse")
    night.press("Fire")
    expect(night.page.get_by_role("dialog").locator(":invalid[name=clear]")).to_have_count(1)
    night.confirm("Fire", clear=True)
    night.press("Arm")
    night.confirm("Arm")
    wait_for(lambda: in_force(plant, "armed"), "the board to arm")
    night.visit("settings/people")
    expect(night.page.get_by_role("main")).to_contain_text("This needs the admin role")

    guest = invite(qa, browser, "guest", "viewer")
    expect(guest.page.locator(".tile")).to_be_visible()
    guest.page.goto(guest.link)
    expect(guest.toasts).to_contain_text("still signed in as guest")
    guest.page.locator(".tile").click()
    expect(guest.card("In force")).to_contain_text("Armed")
    assert not guest.page.get_by_role("button", name=re.compile("arm|Change|pulse|sample")).count()
    for person in (night, guest):
        assert person.mishaps == []
        person.page.context.close()


def test_markup_in_names_stays_text_and_every_page_fits_a_phone(qa, browser):
    new_recipe(qa, MARKUP)
    qa.press("Edit")
    qa.confirm("Save", passing=f"good {MARKUP}")
    person = invite(qa, browser, MARKUP, "admin")
    start_lot(person, MARKUP)
    person.go("Label")
    person.page.get_by_role("combobox", name="Recipe").select_option(MARKUP)
    expect(person.card("Labelled so far")).to_contain_text(MARKUP)
    png = encode_png(texture("good", 0, (HEIGHT_PX, WIDTH_PX)))
    picture = {"name": "<b>.png", "mimeType": "", "buffer": png}
    person.page.get_by_label("Pictures", exact=True).set_input_files(picture)
    expect(person.toasts).to_contain_text("Uploaded 1 picture")
    person.page.get_by_role("button", name=f"good {MARKUP}").click()

    shift = urlencode(window(time.time() - 3600, time.time() + 3600))
    for route in [
        *("fleet", BELT, "lab", "label", "label/history", "label/objects", "models"),
        *("reports", f"reports/shift?{shift}"),
        *("reports/audit", "settings", "settings/people", "settings/webhooks", "settings/api"),
    ]:
        person.visit(route)
        main = person.page.get_by_role("main")
        expect(main).to_contain_text(MARKUP)
        assert not main.locator("img[src=x], b").count(), route
        assert person.page.evaluate("document.documentElement.scrollWidth") <= 390, route
    assert person.mishaps == []
    person.page.context.close()
