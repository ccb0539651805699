"""Damaged files and requests get a one-line refusal or work; none may crash or hang the board."""

import json
import socket
import tomllib
from contextlib import closing
from itertools import islice
from json import JSONEncoder
from pathlib import Path

import numpy as np
import pytest
import tomlkit

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.correction import Correction
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.schema import read_config
from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.health.control_socket import ControlServer
from beltgrade_edge.nozzle import messages
from beltgrade_edge.nozzle.channel import Channel
from beltgrade_edge.nozzle.guard import NozzleGuard
from beltgrade_edge.nozzle.wiring import nozzle_for, plan_for
from beltgrade_edge.vision.image_health import LaneWatch, image_stats
from tests.edge.helpers import START_NS, NozzleBench, make_config, write_board
from tests.fuzzing import fuzz, mutate_value

STORED = Path(__file__).with_name("stored")
CONFIG = (STORED / "board.toml").read_bytes()
SHAPE = (64, 128)


def as_toml(table):
    try:
        return tomlkit.dumps(table).encode()
    except (ValueError, TypeError, AttributeError, RecursionError):
        return b"TOML has no way to write this"


def start_board(path):
    """As far as a board gets without its hardware."""
    try:
        config, calibration = read_config(path)
        View.of(config, SHAPE, config.camera.fps)
        tile = Correction(calibration, SHAPE)(np.zeros(SHAPE, np.uint8))
    except BeltgradeError as error:
        assert "\n" not in str(error)
        raise
    LaneWatch(calibration.empty_belt, None).unlit(image_stats(tile))
    bench = NozzleBench(config, travel_mm=lambda ms: 0)
    bench.order(0, 10, nozzle_for(config, 0, None))
    bench.run_to(20)


@pytest.mark.parametrize("by_value", [False, True])
def test_config(tmp_path, by_value):
    def parse(content):
        (tmp_path / "board.toml").write_bytes(as_toml(content) if by_value else content)
        start_board(tmp_path / "board.toml")

    sample = tomllib.loads(CONFIG.decode()) if by_value else CONFIG
    assert fuzz(
        parse, [sample], mutate_value if by_value else None, allowed=(BeltgradeError, OSError)
    )


@pytest.mark.parametrize("by_value", [False, True])
def test_calibration(tmp_path, by_value):
    (tmp_path / "board.toml").write_bytes(CONFIG)
    (tmp_path / "board.state").mkdir()

    def parse(content):
        data = json.dumps(content).encode() if by_value else content
        (tmp_path / "board.state/calibration.json").write_bytes(data)
        start_board(tmp_path / "board.toml")

    sample = (STORED / "board.state/calibration.json").read_bytes()
    assert fuzz(
        parse, [json.loads(sample) if by_value else sample], mutate_value if by_value else None
    )


def controls_of(config):
    view = View.of(config, (128, 256), 40)
    return Controls(config, view, Calibration(), NozzleGuard(plan_for(config)).test_pulse)


def test_saved_settings_never_keep_a_board_from_starting(tmp_path):
    config = read_config(write_board(tmp_path, recipes={"rice": {"model": "rice.model"}}))[0]
    config.state_dir.mkdir()

    def parse(content):
        (config.state_dir / "settings.json").write_text(json.dumps(content))
        try:
            assert 0 <= controls_of(config).settings.sensitivity <= 1
        except BeltgradeError as error:
            assert "upgrade" in str(error)

    sample = json.loads((STORED / "board.state/settings.json").read_text())
    fuzz(parse, [sample], mutate_value, cases=100)


@pytest.mark.parametrize("by_value", [False, True])
def test_every_request_on_the_control_socket_gets_an_answer(tmp_path, monkeypatch, by_value):
    config = read_config(write_board(tmp_path))[0]
    controls = controls_of(config)
    monkeypatch.chdir(config.state_dir)

    def ask(request):
        line = (
            "".join(islice(JSONEncoder().iterencode(request), 500)).encode()
            if by_value
            else request
        )
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
            connection.connect("control.sock")
            connection.sendall(line[:100_000] + b"\n")
            assert json.loads(replies.readline()).keys() in ({"result"}, {"error"})
        assert 0 <= controls.settings.sensitivity <= 1

    requests = [["sensitivity", 0.7], ["pulse", 0], ["lot", "A-1"], ["recipe", "default"]]
    samples = requests if by_value else [json.dumps(request).encode() for request in requests]
    with closing(ControlServer(config.state_dir, controls)):
        fuzz(ask, samples, mutate_value if by_value else None, cases=100)


def test_no_message_makes_the_nozzle_process_spin_or_outlast_its_pulse_limit(tmp_path):
    """It may crash on nonsense, since that shuts the valves and the guard starts another."""
    config = make_config(
        tmp_path, ejection={"max_pulse_ms": 40}, nozzles=[{"pin": 17, "distance_mm": 70}]
    )
    sample = [
        ["Order", 1, 0, 0.0, 20.0, None, False],
        ["Order", 2, 0, 20.0, 90.0, 0, True],
        ["Pulse", 3, 0, 30 * MS, START_NS + SECOND],
        ["Slip", 5.0],
        ["Order", 4, 0, 90.0, 500.0, None, False],
    ]
    ends = [Channel(end) for end in socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)]

    def mutate(rows, rng):
        rows = [row.copy() for row in rows]
        row = rng.choice(rows)
        index = rng.randrange(1, len(row))
        row[index] = mutate_value(row[index], rng)
        return rows

    def play(rows):
        bench = NozzleBench(config)
        try:
            for kind, *fields in rows:
                ends[0].send(getattr(messages, kind)(*fields))
                [message] = ends[1].receive(SECOND)
                bench.tell(message)
            bench.run_to(250)
        finally:
            bench.frozen, bench.controller = False, None
            bench.kill_controller()
            assert all(off - on <= 40 + 1e-6 for on, off in bench.pulses())

    with closing(ends[0]), closing(ends[1]):
        nonsense = (LookupError, TypeError, OverflowError, ValueError)
        assert fuzz(play, [sample], mutate, allowed=nonsense)
