import json
import os
import shutil
import tomllib

import pytest
from PIL import Image

from beltgrade.io.dataset import read_dataset
from beltgrade.model.file import write_model
from beltgrade.training import train_frames
from beltgrade_edge.commands.capture import capture
from beltgrade_edge.commissioning import camera, checkup, host
from beltgrade_edge.config.locking import sole_use
from beltgrade_hil.rig.board import BoardProcess, Host
from beltgrade_hil.rig.preparation import set_up


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(checkup, "WATCH_S", 0.3)


@pytest.fixture
def trained(board):
    def make(**changes):
        made = board(model="belt.model", pins={"ready": 22, "air_ok": 27}, **changes)
        set_up(tomllib.loads(made.path.read_text()), made.path.parent)
        return made

    return make


def findings(board):
    return {diagnosis.check: diagnosis for diagnosis in checkup.examine(board.path)}


def test_a_sound_board_passes_and_no_valve_opens(trained, cli):
    board = trained(camera={"fps": 4}, belt={"speed_mm_s": 50}, simulator={"speed_mm_s": 50})
    (board.config.state_dir / "armed").touch()
    lines = map(json.loads, cli("doctor", board.path, "--json").stdout.splitlines())
    levels = {line["check"]: line["level"] for line in lines}
    sound = {"config", "pins", "inputs", "camera", "picture", "belt coverage", "frame time"}
    assert {levels[check] for check in sound | {"motion blur", "camera clock"}} == {"ok"}
    assert {"wall clock", "nozzle clock", "throttling", "disk"} < levels.keys()
    assert board.world.wire(17).count == 0


def test_a_model_from_captured_good_product_alone_is_timed(board, tmp_path):
    made = board(model="good.model", camera={"fps": 20}, belt={"speed_mm_s": 300})
    capture(made.path, tmp_path / "set", "good", count=5, moving=True)
    dataset = read_dataset(tmp_path / "set", good_alone=True)
    write_model(train_frames(dataset.paths, dataset.labels), tmp_path / "good.model")
    assert findings(made)["frame time"].level == "ok"


@pytest.mark.parametrize(
    ("changes", "check", "level", "words"),
    [
        ({"simulator": {"sensor": "none"}}, "camera", "failed", "cable"),
        ({"simulator": {"drop_every": 4}}, "camera", "failed", "dropped"),
        ({"simulator": {"camera": "frozen"}}, "picture", "failed", "same"),
        ({"simulator": {"brightness": 2}}, "picture", "warning", "calibrate exposure"),
        ({"camera": {"exposure_us": 2000}}, "motion blur", "failed", "5.0 px"),
        ({"belt": {"speed_mm_s": 1200}}, "belt coverage", "failed", "raise camera.fps to 63"),
        ({"nozzles": [{"pin": 17, "distance_mm": 20}]}, "belt coverage", "failed", "further"),
        ({"model": "lost.model"}, "frame time", "failed", "lost.model"),
        ({"pins": {"air_ok": 27}, "simulator": {"air_ok": False}}, "inputs", "failed", "hoses"),
    ],
)
def test_each_fault_is_found_with_its_cure(board, changes, check, level, words):
    diagnosis = findings(board(**changes))[check]
    assert diagnosis.level == level
    assert words in f"{diagnosis.found} {diagnosis.cure}"


def test_a_line_that_another_program_holds(board):
    board = board()
    claim = board.world.claim(17)
    assert "pin 17 cannot be claimed" in findings(board)["pins"].found
    claim.release()


def test_a_bad_config_fails_the_command(board, cli):
    path = board().path
    path.write_text(path.read_text().replace("fps", "fsp"))
    result = cli("doctor", path, check=False)
    assert result.returncode == 1
    assert "did you mean 'fps'" in result.stdout


def test_a_running_board_answers_for_itself(trained):
    board = trained(simulator={"air_ok": False})
    with BoardProcess(Host(board.path.parent)) as process:
        process.start()
        process.wait_until(lambda: process.health.get("grade_ms"), "it graded a frame")
        found = list(checkup.examine(board.path))
        assert process.running
    assert ("alarm", "failed", "air_pressure") in [diagnosis[:3] for diagnosis in found]
    assert {"board", "camera", "frame time", "disk"} < {diagnosis.check for diagnosis in found}


def test_a_board_that_only_collects_is_not_blamed_for_uninspected_belt(board, monkeypatch):
    counters = {"frames": 9, "dropped": 0, "uninspected_mm": 500, "inspected_mm": 0}
    health = {"state": "collecting", "alarms": [], "inputs": {}, "fps": 50, "counters": counters}
    monkeypatch.setattr(checkup, "ask", lambda *_: health | {"settings": {"model_id": None}})
    found = findings(board())
    assert found["belt coverage"].level == found["frame time"].level == "skipped"


def test_a_board_that_is_still_starting_keeps_its_camera_and_pins(board):
    board = board()
    with sole_use(board.config.state_dir):
        found = findings(board)
    assert found["board"].level == "failed" and "already running" in found["board"].found
    assert not {"pins", "camera"} & found.keys()


def test_a_short_folder_that_ends_in_a_corrupt_photo_is_no_silent_camera(board, monkeypatch):
    monkeypatch.setattr(camera, "SILENCE_S", 2)
    board = board(camera={"source": "folder", "path": "photos"})
    (photos := board.path.parent / "photos").mkdir()
    Image.new("L", (64, 64)).save(photos / "0.png")
    (photos / "1.png").write_bytes(b"not a picture")
    assert findings(board)["camera"].level == "ok"


@pytest.mark.parametrize(("usual_ms", "level"), [(6, "ok"), (9, "warning"), (11, "failed")])
def test_the_frame_budget(usual_ms, level):
    assert checkup.frame_time("rice", usual_ms, 10).level == level


@pytest.mark.parametrize(
    ("program", "says", "check", "level", "words"),
    [
        ("vcgencmd", "throttled=0x0", host.throttling, "ok", "none"),
        (
            "vcgencmd",
            "throttled=0x50005",
            host.throttling,
            "failed",
            "under-voltage, throttling now",
        ),
        ("vcgencmd", "throttled=0x80000", host.throttling, "warning", "temperature limit since"),
        ("vcgencmd", "VCHI initialization failed", host.throttling, "skipped", "not answer"),
        ("timedatectl", "yes", host.wall_clock, "ok", "synchronised"),
        ("timedatectl", "no", host.wall_clock, "warning", "not synchronised"),
    ],
)
def test_what_the_pi_says_of_itself(tmp_path, monkeypatch, program, says, check, level, words):
    (tmp_path / program).write_text(f"#!/bin/sh\necho '{says}'\n")
    (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert check().level == level
    assert words in check().found


@pytest.mark.parametrize(
    ("line", "level"),
    [
        ("dtparam=strict_gpiod", "ok"),
        ("dtparam=audio=on,strict_gpiod=on", "ok"),
        ("#dtparam=strict_gpiod", "warning"),
        ("dtparam=strict_gpiod=off", "warning"),
        ("include pins.txt", "ok"),
        ("#include pins.txt", "warning"),
        ("include pins.txt\ndtparam=strict_gpiod=off", "warning"),
        ("include absent.txt\ninclude config.txt", "warning"),
    ],
)
def test_boot_settings(tmp_path, line, level):
    (tmp_path / "pins.txt").write_text("dtparam=strict_gpiod")
    (tmp_path / "config.txt").write_text(f"[all]\n{line}\narm_boost=1\n")
    assert host.boot_settings(tmp_path / "config.txt").level == level


def test_a_link_that_cannot_connect_is_a_warning(tmp_path):
    assert checkup.broker(tmp_path).level == "ok"
    (tmp_path / "link").mkdir()
    (tmp_path / "link" / checkup.PROBLEM_FILE).write_text("Set the clock.\n")
    assert checkup.broker(tmp_path)[1::2] == ("warning", "Set the clock.")


def test_the_disk(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert host.disk(tmp_path / "file/state").level == "failed"
    usage = shutil.disk_usage(tmp_path)
    for free_mb, level in ((5000, "ok"), (500, "warning"), (5, "failed")):
        monkeypatch.setattr(
            shutil, "disk_usage", lambda _, mb=free_mb: usage._replace(free=mb * 10**6)
        )
        assert host.disk(tmp_path).level == level
