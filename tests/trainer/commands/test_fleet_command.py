import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

import beltgrade
from beltgrade import cli
from beltgrade.images import encode_png, read_image
from beltgrade_protocol import live, records
from beltgrade_protocol.orders import Deployment
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.commands import waiting
from beltgrade_trainer.fleet import control
from beltgrade_trainer.training.learning import advance_learnings
from tests.models.helpers import small_network
from tests.trainer.helpers import Belt, Bench, model_file, spot, texture

pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture
def fleet(sqlite_store, tmp_path, monkeypatch, capsys):
    """Run `beltgrade fleet` in this process. With --json, the lines come back parsed."""
    monkeypatch.setenv("BELTGRADE_DATA", str(tmp_path))

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["beltgrade", "fleet", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed = capsys.readouterr()
        run.said = printed.err
        assert bool(ended.value.code) == fails, (ended.value.code, printed.err)
        if "--json" in arguments:
            return [json.loads(line) for line in printed.out.splitlines()]
        return ended.value.code if fails else printed.out

    return run


@contextmanager
def answering(bench, belt):
    """Step the trainer on a thread, with a board that does every command but a test pulse."""
    stop, heard = threading.Event(), []

    def serve():
        while not stop.wait(0.02):
            for command in list(bench.step(belt.health())):
                heard.append(command)
                done = command.action != "test_pulse"
                bench.hear(
                    live.Reply(board=belt.name, command=command.id, done=done, reason="open")
                )

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield heard
    finally:
        stop.set()
        thread.join()


def test_from_folders_to_a_live_model_and_back(fleet, sqlite_store, tmp_path):
    bench = Bench(sqlite_store)
    for label in ("good", "broken"):
        (tmp_path / "set" / label).mkdir(parents=True)
        for n in range(8):
            (tmp_path / "set" / label / f"{n}.png").write_bytes(encode_png(texture(label, n)))
    (tmp_path / "set/geometry.json").write_text('{"mm_per_px": 0.25}')
    assert fleet("upload", "rice", tmp_path / "set") == "16 images\n"
    fleet("recipe", "rice", "--reject", "broken")
    assert "Candidate: balanced error 0.0%" in fleet("train", "rice")
    fleet("download", 1, "-o", tmp_path / "rice.model")
    model = beltgrade.load(tmp_path / "rice.model")
    assert model.grade(texture("broken", 99)).reject and model.geometry.mm_per_px == 0.25

    (tmp_path / "other.model").write_bytes(model_file())
    for number in (1, 2):
        fleet("approve", "rice" if number == 2 else number)
        bench.step()
        assert fleet("add-model", "rice", tmp_path / "other.model") == "2\n"
    assert fleet("show", 2, "--json")[0]["rollout"]["stage"] == "done"
    assert fleet("rollback", "rice") == "Model 1 is live.\n"
    assert [one["state"] for one in fleet("models", "rice", "--json")] == ["live", "rolled back"]
    assert "only a candidate" in fleet("reject", 1, fails=True)
    assert fleet("audit", "--count", 1, "--json")[0]["actor"].endswith("(command line)")

    fleet("backup", tmp_path / "fleet.backup")
    fleet("restore", tmp_path / "fleet.backup", "--data", tmp_path / "new")
    assert fleet("recipes", "--data", tmp_path / "new") == fleet("recipes")


def test_labelling(fleet, sqlite_store, tmp_path):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    bench.hear(belt.frame(texture("good", 0)))
    fleet("recipe", "rice", "--class", "good", "--reject", "broken")
    [waiting] = fleet("queue", "rice", "-o", tmp_path / "look", "--json")
    assert (read_image(tmp_path / f"look/{waiting['frame']}.png") == texture("good", 0)).all()
    assert fleet("label", "broken", 1) == fleet("label", "", 1) == "1 changed\n"
    assert [change["label"] for change in fleet("history", 1, "--json")] == ["broken", None]
    assert fleet("label", "good", tmp_path / "look/1.png") == "1 changed\n"
    (tmp_path / "1.png").write_bytes(encode_png(texture("good", 1)))
    assert "is not frame 1" in fleet("label", "broken", tmp_path / "1.png", fails=True)
    assert "neither" in fleet("label", "broken", "one", fails=True)


def test_commands_wait_for_the_boards_answer(fleet, sqlite_store, tmp_path):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    fleet("recipe", "rice", "--class", "good", "--class", "broken")
    with answering(bench, belt) as heard:
        for command in (["arm"], ["lot", "L1"], ["lot", ""], ["sensitivity", 0.7], ["snapshot"]):
            assert fleet(*command, "belt-1") == "belt-1: done\n"
        assert fleet("disarm", "--all") == "belt-1: done\n"
        assert "--all" in fleet("disarm", fails=True)
        assert "did you mean 'belt-1'?" in fleet("disarm", "Belt 1", fails=True)
        assert "--yes" in fleet("pulse", "belt-1", fails=True)
        assert fleet("pulse", "belt-1", "--yes", fails=True) == "beltgrade: belt-1: open"
        bag = fleet("sample", "belt-1").strip()
    assert [(c.lot, c.sensitivity) for c in heard[1:4]] == [("L1", None), (None, None), (None, 0.7)]
    calibration = belt.record(records.CalibrationRecord, files={"calibration.json": b"{}"})
    bench.hear(belt.frame(texture("good", 0), "sample", bag=bag), calibration)
    assert fleet("label-bag", "good", bag.lower()) == "1 changed\n"
    fleet("calibration", "belt-1", "-o", tmp_path / "spare")
    assert (tmp_path / "spare/calibration.json").read_text() == "{}"


def test_lists_keep_a_boards_text_from_steering_the_terminal(fleet, sqlite_store):
    bench, belt = Bench(sqlite_store), Belt()
    belt.change(lot="\x1b[2J")
    bench.hear(belt.status(alarms=["focus"]), belt.health())
    assert "?[2J" in fleet("boards")
    fleet("acknowledge", 1)
    assert "belt-1: focus, acknowledged by" in fleet("alarms")
    assert "though boards run it" in fleet("queue", "rice", fails=True)
    assert fleet("alarms", "--json")[0]["acknowledged_by"]


def test_a_mistyped_folder_is_not_taken_for_a_new_fleet(fleet, tmp_path):
    assert "not a trainer's data folder" in fleet("boards", "--data", tmp_path / "x", fails=True)
    assert not (tmp_path / "x").exists()
    (tmp_path / "x/trainer").mkdir(parents=True)
    (tmp_path / "x/trainer/trainer.toml").touch()
    assert "x/trainer" in fleet("boards", "--data", tmp_path / "x", fails=True)


def test_careless_labels_get_a_warning(fleet, tmp_path):
    for number in range(24):
        path = tmp_path / "set" / ("good", "broken")[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_png(texture("good", number)))
    fleet("upload", "rice", tmp_path / "set")
    fleet("train", "rice")
    fleet("approve", "rice")
    assert "is no better than guessing" in fleet.said


def test_a_recipe_may_be_named_with_digits(fleet, sqlite_store, tmp_path):
    (tmp_path / "basmati.model").write_bytes(model_file())
    fleet("add-model", "1121", tmp_path / "basmati.model")
    assert fleet("show", "1121", "--json") == fleet("show", 1, "--json")
    assert "no model" in fleet("show", "1509", fails=True)


def test_what_passed_uninspected_in_a_lot_or_a_shift(fleet, sqlite_store, tmp_path):
    (tmp_path / "trainer.toml").write_text('timezone = "Asia/Tokyo"')
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    belt.change(lot="L1")
    batches = [belt.verdicts(at_s, dark=at_s in (502, 505, 506)) for at_s in range(500, 510)]
    for at in (5, 6):  # these went by with the valves shut
        passed = batches[at].outcomes[0].model_copy(update={"action": "passed"})
        batches[at] = batches[at].model_copy(update={"outcomes": [passed]})
    bench.hear(*batches)
    [lot] = fleet("lots", "--json")
    [report] = fleet("report", "L1", "--json")
    assert lot["uninspected_passed_mm"] == report["belts"][0]["uninspected_passed_mm"] == 200
    printed = fleet("report", "L1", "--csv", tmp_path / "L1.csv")
    assert report["findings"][0] in printed and "JST" in printed and "L1" in fleet("lots")
    assert "belt-1" in (tmp_path / "L1.csv").read_text()
    start = datetime.fromtimestamp(belt.epoch_s, ZoneInfo("Asia/Tokyo")).strftime("%Y-%m-%d %H:%M")
    assert fleet("report", "--from", start, "--json")[0]["totals"] == report["totals"]
    [long_ago] = fleet("report", "--from", "2001-01-01", "--to", "2001-01-02", "--json")
    assert not long_ago["all_clear"] and "No belt is recorded" in long_ago["findings"][0]
    assert "not a time" in fleet("report", "--from", "Monday", fails=True)
    year_one = ["--from", "0001-01-01", "--to", "0001-01-02"]
    assert "check the year" in fleet("report", *year_one, fails=True)
    assert "name a lot" in fleet("report", fails=True)
    assert "no board" in fleet("report", "L1", "--board", "other", fails=True)


def test_a_recipe_takes_a_backbone_and_gives_it_up(fleet, tmp_path):
    network = tmp_path / "net.onnx"
    network.write_bytes(small_network().SerializeToString())
    fleet("recipe", "rice", "--class", "good", "--backbone", network)
    network.write_bytes(b"weights")
    assert "not an ONNX file" in fleet("recipe", "rice", "--backbone", network, fails=True)
    assert fleet("recipes", "--json")[0]["backbone"] == "net.onnx"
    fleet("recipe", "rice", "--no-backbone")
    assert fleet("recipes", "--json")[0]["backbone"] is None


def test_the_labs_spreadsheet_labels_bags(fleet, sqlite_store, tmp_path):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    fleet("recipe", "rice", "--class", "good", "--reject", "broken")
    bag = bench.do(control.take_sample, "belt-1", 10)
    bench.hear(belt.frame(texture("good", 0), "sample", bag=bag))
    fleet("lab-limit", "rice", "% broken", 5, "--at-or-below", "good", "--above", "broken")
    sheet = tmp_path / "lab.csv"
    sheet.write_text(f"Bag;% broken\n{bag.lower()};7,5\n")
    [row] = fleet("import-lab", sheet, "--preview", "--json")
    assert (row["status"], row["label"], row["measurement"]) == ("new", "broken", 7.5)
    assert bag in fleet("bags", "--waiting")
    assert "new" in fleet("import-lab", sheet) and not fleet("bags", "--waiting")
    assert fleet("history", 1, "--json")[0]["source"] == "lab"
    sheet.write_text("Bag;% broken\nXXXXXX;1\n")
    assert "1 of the rows" in fleet("import-lab", sheet, fails=True)


@pytest.mark.parametrize(
    ("arguments", "spared"),
    [
        (["fleet", "--help"], {"sqlalchemy", "pydantic", "numpy"}),
        (["serve", "--help"], {"sqlalchemy", "pydantic", "numpy"}),
        (["fleet", "recipe", "rice"], {"alembic", "numba", "fastapi"}),
    ],
)
def test_a_command_imports_only_what_it_needs(fleet, arguments, spared):
    command = [sys.executable, "-X", "importtime", "-m", "beltgrade", *arguments]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not spared & set(said.split())


def test_rejects_are_listed_saved_and_put_right(fleet, sqlite_store, tmp_path):
    fleet("recipe", "rice", "--class", "good")
    bench, tile = Bench(sqlite_store), texture("good", 0)
    belt = bench.join(Belt())
    belt.change(lot="A")
    bench.hear(belt.rejects(tile, spot(), spot(left=40)), belt.rejected(anomaly=3))
    listed = fleet("rejects", "A", "-o", tmp_path / "out", "--json")
    assert [(one["id"], one["grade"]["box"]["left"]) for one in listed] == [(2, 40), (1, 8)]
    assert "2 of 3 (anomaly) have a picture" in fleet.said
    assert (read_image(tmp_path / "out" / "1-tile.png") == tile).all()
    report = fleet("report", "A")
    assert "3 suspected foreign bodies were found" in report and "/#/rejects?lot=A" in report
    assert "not learned while" in fleet("was-good", 1)
    assert fleet("was-good", 2) == "2: the next model learns it as good\n"
    assert fleet("was-good", 2, "--undo") == "2: a reject again\n"


def test_good_product_is_learned_from_a_belt(fleet, sqlite_store, monkeypatch):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())

    def serve_once(_):
        for order in list(bench.step(belt.health())):
            if isinstance(order, Deployment):
                bench.hear(*belt.answer("adopted"))
            else:
                tiles = (texture("good", seed) for seed in range(order.frames))
                bench.hear(*(belt.frame(tile, "sample", bag=order.bag) for tile in tiles))
        advance_learnings(sqlite_store)

    monkeypatch.setattr(waiting, "is_served", lambda _: True)
    monkeypatch.setattr(waiting, "TAKEN_UP_S", 0)
    # Only this module's sleep, since other tests leave threads that sleep too.
    monkeypatch.setattr(waiting, "time", SimpleNamespace(**vars(time) | {"sleep": serve_once}))
    assert "from 20 to 100 frames" in fleet("learn", "peas", "belt-1", "--frames", 5, fails=True)
    shown = fleet("learn", "peas", "belt-1", "--frames", 20)
    assert "Gathering good product: 0 of 20 frames" in fleet.said
    assert "Model 1 of peas: candidate" in shown and "It expects to lose" in shown
    assert fleet("models", "peas", "--json")[0]["labelled"] == 20


def test_limits_renaming_and_undoing_an_upload(fleet, sqlite_store, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/a.png").write_bytes(encode_png(texture("good", 0)))
    fleet("recipe", "rice", "--preset", "parts", "--class", "good", "--eject-if", "length_mm<4.5")
    fleet("upload", "rice", tmp_path / "set", "--unlabelled")
    fleet("rename", "rice", "whole", "--class", "good")
    fleet("rename", "rice", "beans")
    [recipe] = fleet("recipes", "--json")
    assert (recipe["recipe"], recipe["classes"]) == ("beans", ["whole"])
    assert (recipe["limits"], recipe["unlabelled"]) == (["length_mm<4.5"], 1)
    assert fleet("undo-upload", "beans") == "1 images removed, 0 kept\n"
    fleet("recipe", "beans", "--no-limits")
    assert [(one["limits"], one["unlabelled"]) for one in fleet("recipes", "--json")] == [([], 0)]


def test_a_belt_that_does_not_yet_follow_its_recipe_is_named(fleet, sqlite_store, tmp_path):
    bench, belt = Bench(sqlite_store), Belt(model=sha256(model_file()))
    for seed in (1, 0):
        (tmp_path / "a.model").write_bytes(model_file(seed))
        fleet("add-model", "rice", tmp_path / "a.model")
        fleet("approve", "rice")
        bench.step()
    belt.change(reject_classes=("broken",))
    bench.hear(belt.status(), belt.status(online=False))
    fleet("rollback", "rice")
    assert "offline, and keeping model 2 until it is back: belt-1" in fleet.said
    fleet("recipe", "rice", "--reject", "good")
    assert "the model on belt-1 passes good, which the recipe ejects" in fleet.said
    assert "once you approve model 3" in fleet.said
