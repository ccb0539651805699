"""`beltgrade run` as users start it. Nothing here depends on how fast the machine is."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from itertools import groupby

import pytest
from PIL import Image
from pymodbus.client import ModbusTcpClient

from beltgrade.images import read_image
from beltgrade.model.file import model_bytes
from beltgrade.training import train_frames
from beltgrade_edge.config.schema import read_uncalibrated
from beltgrade_edge.health.console import MAX_LINES, LineWriter
from beltgrade_edge.health.control_socket import ask
from tests.edge.helpers import wait_for, world_of, write_board

PATIENT = {"watchdog_ms": 5000}

FOLDER_CONFIG = """
model = "rice.model"
[camera]
source = "folder"
path = "photos"
fps = 10
[pins]
driver = "simulated"
[[nozzles]]
pin = 17
distance_mm = 1000
[ejection]
watchdog_ms = 5000
"""


def test_real_photos_are_graded_and_the_chosen_class_gets_the_air(tmp_path, shared, cli):
    folders = {name: shared / "data/rice-bulk" / name for name in ("basmati", "glutinous", "ir64")}
    photos = {name: sorted(folder.iterdir()) for name, folder in folders.items()}
    known = [(path, name) for name, paths in photos.items() for path in paths[:60:4]]
    model = train_frames([read_image(path) for path, _ in known], [name for _, name in known])
    (tmp_path / "rice.model").write_bytes(model_bytes(model))
    (tmp_path / "photos").mkdir()
    for index in range(12):
        name = list(photos)[index % 3]
        Image.open(photos[name][70 + index]).save(tmp_path / f"photos/{index:02}-{name}.png")
    config = tmp_path / "belt.toml"
    config.write_text(FOLDER_CONFIG)

    asked = cli("run", config, check=False)
    assert asked.returncode == 1 and asked.stderr.count("\n") == 1
    assert "which of basmati, glutinous, ir64 should be ejected? Pass --reject" in asked.stderr

    lines = cli("run", config, "--arm", "--reject", "ir64", "--json").stdout.splitlines()
    rows = [json.loads(line) for line in lines]
    verdicts = [row for row in rows if row["type"] == "verdict"]
    # On a busy host, a valve that shuts late cuts a photo's verdict in two.
    assert [source for source, _ in groupby(v["source"] for v in verdicts)] == sorted(
        p.name for p in tmp_path.glob("photos/*")
    )
    for v in verdicts:
        assert v["label"] == model.grade(read_image(tmp_path / "photos" / v["source"])).label
        assert v["reject"] == (v["label"] == "ir64")
        assert v["action"] != ("passed" if v["reject"] else "suppressed")
    assert sum(v["label"] in v["source"] for v in verdicts) >= 10
    edges = world_of(read_uncalibrated(config)).wire(17).edges()
    assert rows[-1]["graded"] == 12 and 2 * rows[-1]["pulses"] == len(edges) >= 6


def test_a_running_board_answers_systemd_modbus_and_its_operator(tmp_path, cli):
    with closing(socket.create_server(("127.0.0.1", 0))) as probe:
        port = probe.getsockname()[1]
    config = write_board(
        tmp_path,
        ejection=PATIENT,
        modbus={"port": port},
        pins={"air_ok": 6, "ready": 22},
        nozzles=[{"pin": 17, "distance_mm": 5000}],
    )
    state_dir, world = tmp_path / "board.state", world_of(read_uncalibrated(config))
    systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    systemd.bind("")  # the kernel picks an abstract name
    systemd.settimeout(120)
    environment = os.environ | {"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()}
    command = [sys.executable, "-m", "beltgrade", "run", config]
    board = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
    plc = ModbusTcpClient("127.0.0.1", port=port, timeout=30)
    try:
        wait_for(lambda: b"READY=1\nWATCHDOG=1" in systemd.recv(999), 120)
        assert "already running" in cli("run", config, check=False).stderr
        assert not world.wire(22).high

        assert json.loads(cli("control", config, "arm").stdout)["armed"]
        wait_for(lambda: world.wire(22).high)
        wait_for(lambda: plc.read_input_registers(2, count=4).registers == [1, 1, 0, 1])
        high, low = plc.read_holding_registers(16, count=2).registers
        assert 0 < 65536 * high + low <= ask(state_dir, "status")["counters"]["frames"]
        assert plc.write_register(5, 0).isError() and plc.write_coil(0, True).isError()

        assert "Lower it" in ask(state_dir, "sensitivity", 1)["warning"]
        assert "warning" not in ask(state_dir, "sensitivity", 0.5)

        world.change(air_ok=False)
        wait_for(lambda: plc.read_input_registers(6).registers[0] & 1 << 6)
        assert "Air pressure is low" in cli("control", config, "pulse", 0, check=False).stderr

        board.send_signal(signal.SIGTERM)
        assert "on simulated pins" in board.communicate(timeout=60)[0] and board.returncode == 0
    finally:
        board.kill()
        plc.close()
        systemd.close()
    assert not world.wire(17).high and not world.wire(22).high
    assert "not running" in cli("control", config, "status", check=False).stderr


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="this may be a Pi, with real pins")
def test_missing_hardware_is_an_error_and_never_a_fake(tmp_path, cli):
    nozzles = [{"pin": 17, "distance_mm": 300}]
    result = cli(
        "run", write_board(tmp_path, pins={"driver": "gpio"}, nozzles=nozzles), check=False
    )
    assert result.returncode == 1 and "python3-rpi-lgpio" in result.stderr


def test_a_reader_that_does_not_read_costs_lines_but_no_time():
    reading, writing = os.pipe()
    writer = LineWriter(writing)
    for index in range(3 * MAX_LINES):
        writer.write(f"{index:0100}")
    assert writer.dropped >= MAX_LINES - 1000
    with open(reading) as reader:  # noqa: PTH123
        wait_for(lambda: any(int(line) == 3 * MAX_LINES - 1 for line in reader))
        writer.close()
    os.close(writing)
