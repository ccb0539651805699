"""The Label and Models pages in a real browser, with two people or a slow link."""

import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from beltgrade.images import encode_png
from beltgrade_protocol.records import TileGeometry
from beltgrade_trainer.fleet.recipes import change_recipe
from beltgrade_trainer.labels.labelling import set_label
from beltgrade_trainer.store import schema
from beltgrade_trainer.training.queue import request_training
from beltgrade_trainer.training.ranking import rank
from beltgrade_trainer.training.training_set import pictures
from tests.models.test_handfuls import handful, yolo_export
from tests.trainer.helpers import Belt, model_file, rows, texture
from tests.trainer.training.test_learning import train as train_lentils
from tests.trainer.training.test_objects import MIX, lentils
from tests.trainer.training.test_training import label_lots
from tests.trainer.web.plant import PHONE
from tests.trainer.web.test_recipes import edit, follow, roll_out, running, train, upload


def send_frames(web, seeds):
    belt = web.bench.belts.get("belt-1") or web.bench.join(Belt())
    web.bench.hear(*(belt.frame(texture("good", seed)) for seed in seeds))


def labels(web, table=schema.frames):
    return {row.id: row.label for row in rows(web.store, table) if row.label}


def on_show(person):
    return int(re.search(r"\d+", person.frame_on_show())[0])


def press(person, key):
    """Returns the frame that was on show."""
    frame_id = on_show(person)
    person.page.keyboard.press(key)
    return frame_id


def hold(person, pattern):
    """Requests wait in the list that is returned."""
    held = []
    person.page.route(pattern, lambda route: held.append(route))
    return held


def test_a_picture_that_arrives_after_its_frame_was_labelled_does_no_harm(web, visitor):
    web.recipe()
    send_frames(web, [0])
    day = visitor("day", "settings")
    held = hold(day, "**/frames/1.png")
    day.go("Label")
    picture = day.page.get_by_alt_text("The frame to label").element_handle()
    day.page.keyboard.press("2")
    expect(day.page.get_by_text("Nothing to label")).to_be_visible()
    day.wait_for(lambda: held)[0].continue_()
    picture.evaluate("image => image.decode()")
    send_frames(web, [1])
    assert on_show(day) == 2


def test_two_people_get_different_frames_keep_their_keys_and_undo_only_their_own(web, visitor):
    web.recipe()
    web.bench.do(change_recipe, "rice", classes=["good", "broken", "stone"])
    send_frames(web, range(12))
    day = visitor("day", "label")
    first = on_show(day)
    night = visitor("night", "label")
    assert on_show(night) != first

    edit(web, classes=["chalky", "good", "stone"], reject_classes=["stone"])
    expect(day.card("Frame").get_by_role("button", name="chalky")).to_have_text("4chalky")
    day.page.keyboard.press("2")  # that class is gone, and its key means no other
    expected = {press(day, "3"): "stone", (second := press(day, "1")): "good"}
    expected[press(night, "1")] = "good"
    day.wait_for(lambda: labels(web) == expected)

    web.bench.do(set_label, [second, on_show(night)], "chalky", actor="qa")
    expected |= {second: "chalky", press(night, "1"): "chalky"}
    expect(night.toasts).to_contain_text("Not labelled good: qa has labelled frame")
    day.page.keyboard.press("u")
    expect(day.toasts).to_contain_text(f"frame {second} chalky, so nothing was undone")
    assert labels(web) == expected


def test_labels_that_are_on_their_way_outlast_a_reload(web, visitor):
    web.recipe()
    send_frames(web, range(6))
    day, prompts = visitor("day", "label"), []
    day.page.on("dialog", lambda prompt: (prompts.append(prompt.type), prompt.accept()))
    held = hold(day, "**/api/labels?*")
    expected = {press(day, key): {"1": "good", "2": "broken"}[key] for key in "12121"}
    day.wait_for(lambda: held)[0].abort()
    expect(day.card("Labelled so far")).to_contain_text("5 changes not saved yet")
    day.page.reload()
    assert on_show(day) not in expected and labels(web) == {} and prompts == ["beforeunload"]
    day.page.unroute_all(behavior="ignoreErrors")
    day.page.reload()
    day.wait_for(lambda: labels(web) == expected)
    expect(day.card("Labelled so far")).to_contain_text("All labels are saved")


def test_objects_are_labelled_by_keyboard_and_by_touch_and_corrected_together(web, visitor):
    lentils(web.store, [handful(MIX, seed) for seed in range(5)])
    rank(web.store, "lentils")

    def crops(person, count):
        expect(found := person.card("Objects").locator(".crop")).to_have_count(count)
        return found, [int(one.get_attribute("aria-label").split()[1]) for one in found.all()]

    day = visitor("day", "label/objects")
    _, ids = crops(day, 32)
    for key in ("ArrowRight", "Space", "ArrowDown", "Space", "2", "a", "2", "u", "1"):
        day.page.keyboard.press(key)
    expected = dict.fromkeys(ids, "good") | {ids[0]: "bad", ids[8]: "bad"}
    day.wait_for(lambda: labels(web, schema.objects) == expected)
    day.visit("settings")

    night = visitor("night", "label/objects", **PHONE)
    expect(tile := night.card("Objects").locator(".crop").first).to_be_visible()
    expected[int(tile.get_attribute("aria-label").split()[1])] = "bad"
    tile.tap()
    night.card("Objects").get_by_role("button", name="bad", exact=True).tap()
    night.wait_for(lambda: labels(web, schema.objects) == expected)
    assert night.page.evaluate("document.documentElement.scrollWidth") <= 390

    night.follow("History")
    night.page.get_by_role("searchbox").fill("bad")
    expect(night.card("Label history").locator("tbody tr")).to_have_count(3)
    night.press("Choose all shown")
    night.press("Correct 3 labels")
    night.confirm("Save", label="good")
    assert labels(web, schema.objects) == dict.fromkeys(expected, "good")

    admin = visitor("qa", "models", "admin")
    expect(admin.card("A first model")).to_contain_text("until it is armed")
    admin.press("Add a limit")
    admin.confirm("Add limit", measurement="length_mm", limits=4.5)
    expect(admin.card("Limits")).to_contain_text("Eject length under 4.5 mm")
    assert web.get("recipes")[0]["limits"] == ["length_mm<4.5"]


def test_a_model_of_limits_alone_claims_no_scores_and_its_rejects_name_the_limit(web, visitor):
    photos = [handful(MIX, seed) for seed in range(3)]
    bench = lentils(web.store, photos)
    bench.do(change_recipe, "lentils", limits=["length_mm<6", "width_mm>9"])
    bench.do(request_training, "lentils")
    row, model = train_lentils(bench)
    belt, verdict = bench.belts["belt-1"], model.grade(photos[0])
    belt.change(model=row.sha256)
    short = next(region for region in verdict.regions if region.reason == "limit")
    camera = TileGeometry(tile_size_px=photos[0].shape)
    bench.hear(belt.status(geometry=camera), belt.preview(verdict), belt.rejects(photos[0], short))

    qa = visitor("qa")
    expect(qa.card("Live").locator(".lane:not(.reject, .pass) > span")).to_have_text("10 objects")
    expect(qa.card("Sensitivity")).to_contain_text("Its cost cannot be shown")
    qa.visit("models")
    expect(qa.card("History").locator("td.number")).to_have_text(["\N{EN DASH}"] * 2)
    qa.visit("rejects")
    qa.press("This was good")
    expect(qa.page.get_by_role("article")).to_contain_text("No label lifts a limit")
    qa.press("Why was this rejected?")
    expect(qa.dialog).to_contain_text("anything with length under 6 mm.")


def test_an_upload_goes_on_behind_other_pages_warns_of_its_size_and_is_undone(web, visitor):
    web.recipe()
    web.bench.hear(Belt().status(geometry=TileGeometry(tile_size_px=(96, 384))))
    day = visitor("day", "label")
    held = hold(day, "**/api/frames?*")
    file = {"name": "a.png", "mimeType": "", "buffer": encode_png(texture("good", 0))}
    day.page.get_by_label("Pictures", exact=True).set_input_files(file)
    day.follow("History")
    expect(day.card("Label history")).to_be_visible()
    day.follow("Frames")
    expect(day.card("Add pictures")).to_contain_text("0 of 1")
    day.wait_for(lambda: held)[0].continue_()
    expect(day.dialog).to_contain_text("64x48 pixels, and a lane of belt-1 is 384x96")
    day.press("Close")
    day.press("Undo upload")
    day.confirm("Undo upload")
    assert rows(web.store, schema.frames) == []
    expect(day.page.get_by_text("Nothing to label")).to_be_visible()


def test_a_folder_brings_its_index_its_depth_and_its_boxes(web, visitor, tmp_path):
    web.recipe()
    (flat := tmp_path / "flat").mkdir()
    Image.fromarray(texture("good", 0).astype(np.uint16) * 16).save(flat / "light.png")
    Image.fromarray(texture("good", 1).astype(np.uint16) * 2).save(flat / "dark", "PNG")
    sheet = "File;Lot;Label\ndark;Süd;Broken\nlight.png;Nord;good\n"
    (flat / "index.csv").write_bytes(sheet.encode("cp1252"))
    (flat / "geometry.json").write_text('{"mm_per_px": 0.2}')
    qa = visitor("qa", "label", "admin")
    qa.page.get_by_label("Folder", exact=True).set_input_files(flat)
    expect(qa.page.get_by_role("status")).to_contain_text("2 with a label. Read as labels in index")
    dark, light = sorted(rows(web.store, schema.frames), key=lambda frame: frame.name)
    assert [(one.label, one.lot) for one in (dark, light)] == [("broken", "Süd"), ("good", "Nord")]
    assert dark.details["geometry"]["mm_per_px"] == 0.2
    assert np.array_equal(*pictures(web.store, [dark.id]), texture("good", 1) // 8)

    web.bench.do(change_recipe, "rice", preset="parts")
    (export := tmp_path / "export").mkdir()
    yolo_export(export, ["cracked"], bad="cracked")
    qa.page.get_by_label("Folder", exact=True).set_input_files(export)
    expect(qa.page.get_by_role("dialog", name="a YOLO export")).to_contain_text("rejects: cracked")
    assert list(labels(web, schema.objects).values()) == ["cracked"] * 16
    splits = [(one.details["split"], one.label) for one in rows(web.store, schema.frames)[2:]]
    assert sorted(splits) == [("test", "good")] + [("train", "good")] * 3


def test_the_models_page_tells_a_wish_from_what_belts_do_in_two_tabs(web, visitor, clock):
    belts = running(web, "a", "b")
    for seed in (1, 2):
        roll_out(web, upload(web, model_file(seed)), belts)
    web.bench.step(belts[1].status(online=False))
    tabs = [visitor(name, "models", "admin") for name in ("qa", "lead")]
    for tab in tabs:
        tab.press("Roll back")
        expect(tab.dialog).to_contain_text(re.compile("Model 2 ejects broken.*is back: b"))
    qa, lead = tabs
    qa.confirm("Roll back")
    lead.dialog.get_by_role("button", name="Roll back").click()
    expect(lead.dialog).to_contain_text("Model 3 is rolled back by now; nothing was changed")
    web.bench.step()
    follow(web, belts[:1])
    expect(qa.card("Rollout of model 3")).to_contain_text(
        re.compile(r"Rolling back.*it: b \(offline")
    )

    qa.press("Edit")
    qa.confirm("Save", passing="good, broken", rejected="")
    expect(qa.card("Candidate: model 4")).to_contain_text("It ejects no class")
    qa.press("Reject")
    expect(qa.card("What the belts eject")).to_contain_text(
        "Model 2 ejects brokenOn 1 belt: aIt ejects broken, which the recipe passes."
    )
    qa.press("Offer it with the recipe's settings")
    expect(qa.card("Candidate: model 5")).to_be_visible()
    label_lots(web.bench, belts[0], "A")
    train(web)
    expect(qa.card("Last training")).to_contain_text("Trained on 6 labelled")
