"""The real Aravis library and protocol, against Aravis's fake camera.

A busy machine loses frames of its own, so these wait for what must happen, at whatever rate.
"""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import IPv4Address
from itertools import islice, pairwise

import numpy as np
import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.model.file import model_bytes
from beltgrade.training import train_frames
from beltgrade_edge.cameras.feed import open_feed
from beltgrade_edge.cameras.gige import aravis
from beltgrade_edge.commissioning import gige, motion, optics
from beltgrade_edge.commissioning.camera import belt_feed
from beltgrade_edge.commissioning.checkup import examine
from beltgrade_edge.config.schema import read_config
from beltgrade_edge.hardware import MS
from beltgrade_edge.nozzle.messages import Status
from beltgrade_edge.nozzle.odometer import Track
from tests.edge.gige.fake_camera import (
    ADDRESS,
    CONTROL_PORT,
    PROGRAM,
    FakeCamera,
    line_scan_description,
    own_network,
    ramp,
)
from tests.edge.helpers import wait_for, world_of

AREA = """
[camera]
source = "gige"
address = "127.0.0.1"
size_px = [256, 128]
fps = 20
exposure_us = 10000
mm_per_px = 0.2
"""
# 640 lines a second, in 20 blocks and 5 frames.
LINE_SCAN = """
[belt]
speed_mm_s = 128
[pins]
driver = "simulated"
belt_running = 6
[ejection]
watchdog_ms = 5000
[camera]
source = "gige"
address = "127.0.0.1"
line_scan = true
size_px = [256, 128]
mm_per_px = 0.2
"""
TRIGGERED = LINE_SCAN.replace("belt_running = 6", "encoder = 5").replace(
    "[pins]", "encoder_mm_per_pulse = 0.4\n[pins]"
) + ('trigger = "Line1"\nfeatures = ["BlockPeriod=50000"]\n')


@pytest.fixture
def isolated(program):
    with own_network(program("ip")) as isolated:
        yield isolated


@pytest.fixture
def fake(program, isolated, tmp_path, monkeypatch):
    for name in ("RPi", "RPi.GPIO", "gpiod", "gpiod.line"):  # the simulator's are taken out again
        monkeypatch.setitem(sys.modules, name, None)
    camera = FakeCamera(program(PROGRAM), tmp_path)
    yield camera
    camera.unplug()


@pytest.fixture
def config(tmp_path):
    def read(text):
        (tmp_path / "board.toml").write_text(text)
        return read_config(tmp_path / "board.toml")[0]

    return read


def frames(feed):
    while True:
        yield wait_for(lambda: feed.read(0.1))


def is_ramp(pixels):
    return np.array_equal(pixels, ramp(int(pixels[0, 0]), *pixels.shape))


def is_whole_scan(pixels):
    """Each line is a level above the last, and each block begins a level above the last block.
    A fake that is held up stamps its blocks unevenly, and then lines are left out or repeated."""
    lines = pixels[::-1]
    assert all(is_ramp(line[None]) for line in lines)
    steps = np.diff(lines[:, 0].astype(int)) % 255
    return np.mean(steps == 1) > 0.9 and 3 <= np.sum(steps > 128) <= 4


def steady_track(speed_mm_s):
    track = Track()
    track.add(Status(time.monotonic_ns(), 0, speed_mm_s, False, False, (), {}, 0, 0, 0))
    return track


def test_area_frames_come_whole_and_on_the_monotonic_clock(fake, config):
    fake.plug_in()
    began_ns = time.monotonic_ns()
    with open_feed(config(AREA)) as feed:
        assert feed.shape == (128, 256) and feed.fps == 20
        taken = list(islice(frames(feed), 5))
    assert all(is_ramp(frame.pixels) for frame in taken)
    times_ns = [began_ns - 10**7, *(frame.exposed_ns for frame in taken), time.monotonic_ns()]
    assert times_ns == sorted(times_ns)  # the fake's own clock counts from 1970

    # It was let go, and takes new settings. A tenth of the exposure is black in the fake.
    with open_feed(config(AREA.replace("10000", "1000"))) as feed:
        assert next(frames(feed)).pixels.max() == 0
    with open_feed(config(AREA + "colour = true")) as feed:
        darkest = next(frames(feed)).pixels.reshape(-1, 3)
    assert [0, 0, 132] in darkest[:255].tolist()  # where the fake's palette begins, in dark blue


def test_nothing_is_sent_but_to_the_camera(fake, isolated, config):
    if not isolated:
        pytest.skip("listening to every packet needs a network of our own, and so root")
    fake.plug_in()
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        with open_feed(config(AREA.replace("256, 128", "32, 32"))) as feed:
            next(frames(feed))
        packets = []
        with suppress(BlockingIOError):
            while True:
                packets.append(tap.recv(64, socket.MSG_DONTWAIT))
    assert {IPv4Address(packet[16:20]) for packet in packets} == {IPv4Address(ADDRESS)}
    port = CONTROL_PORT.to_bytes(2)
    commands = {int.from_bytes(p[30:32]) for p in packets if p[9] == 17 and p[22:24] == port}
    assert commands and commands <= {0x80, 0x82, 0x84, 0x86}  # reads and writes; discovery is 2
    with open("/proc/thread-self/net/snmp") as counters:  # noqa: PTH123
        names, values = next(counters).split(), next(counters).split()
    assert values[names.index("OutNoRoutes")] == "0"


def test_a_buffer_that_lost_packets_is_never_delivered(fake, config):
    fake.plug_in(lost_per_thousand=30)
    with open_feed(config(AREA.replace("fps = 20", "fps = 50"))) as feed:
        for count, frame in enumerate(frames(feed)):
            assert is_ramp(frame.pixels)
            if count > 10 and feed.camera.incomplete > 10 and feed.dropped > 5:
                break


def test_lines_are_laid_newest_first_and_settings_are_fixed(fake, config):
    fake.plug_in(line_scan_description())
    with open_feed(config(LINE_SCAN + "gain = 2"), steady_track(128)) as feed:
        assert feed.shape == (128, 256) and feed.fps == 5
        assert any(is_whole_scan(frame.pixels) for frame in islice(frames(feed), 50))
    device = wait_for(opened_or_none)
    try:
        kept = {name: device.get(name) for name in ("ExposureAuto", "Height", "OffsetX")}
        assert kept == {"ExposureAuto": "Off", "Height": "32", "OffsetX": "896"}
        numbers = [float(device.get(name)) for name in ("Gamma", "Gain", "AcquisitionLineRate")]
        assert numbers == pytest.approx([1, 6.02, 640], abs=0.011)
    finally:
        device.close()


def opened_or_none():
    with suppress(BeltgradeError):
        return aravis.Device(IPv4Address(ADDRESS))


@pytest.mark.parametrize("line_scan", [True, False])
def test_a_triggered_camera_may_be_silent_only_while_the_belt_stands(fake, config, line_scan):
    fake.plug_in(line_scan_description(encoder_wired=False) if line_scan else None)
    area = TRIGGERED.partition("line_scan")[0] + 'trigger = "Line0"\ntrigger_mm = 5'
    track = steady_track(0)
    with open_feed(config(TRIGGERED if line_scan else area), track) as feed:
        first = wait_for(lambda: feed.latest_pause)
        wait_for(lambda: feed.latest_pause.time_ns > first.time_ns + 10**9)
        restarts = feed.restarts
        track.add(Status(time.monotonic_ns(), 0, 128, False, False, (), {}, 0, 0, 0))
        wait_for(lambda: feed.restarts > restarts)
        assert feed.delivered == 0


@pytest.mark.parametrize(
    ("line_scan", "text", "message"),
    [
        (False, AREA.replace("256, 128", "4096, 128"), "no width of 4096.* from 1 to 2048"),
        (False, AREA.replace("10000", "5"), "set camera.exposure_us from 10 to"),
        (False, AREA.replace("fps = 20", "fps = 1500"), "at most 1000 frames/s"),
        (False, AREA + "gain = 2", "maker's own units"),
        (False, AREA + 'features = "Sparkle=1"', "it has no feature Sparkle.*camera.features"),
        (False, AREA + 'features = "GainRaw=much"', "refuses GainRaw=much"),
        (True, LINE_SCAN + 'features = "Gain=0.004"', "takes Gain=0.004 as 0"),
        (False, LINE_SCAN, "has no AcquisitionLineRate"),
        (True, AREA, "set camera.line_scan = true"),
        (True, LINE_SCAN + "colour = true", "remove camera.colour"),
        (True, LINE_SCAN + "gain = 8", "set camera.gain from 1 to 3.98"),
        (
            True,
            LINE_SCAN.replace("= 128", "= 5000"),
            "20000 lines/s.* 25000 are needed; lower belt",
        ),
        (True, TRIGGERED.replace("Line1", "Line7"), "refuses TriggerSource=Line7"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_the_camera_cannot_do_is_named(fake, config, line_scan, text, message):
    fake.plug_in(line_scan_description() if line_scan else None)
    with pytest.raises(BeltgradeError, match=message), open_feed(config(text)):
        pass


def test_a_camera_that_is_absent_or_taken_is_named(fake, config):
    with pytest.raises(BeltgradeError, match=r"no camera answers at 127\.0\.0\.1"):
        aravis.Device(IPv4Address(ADDRESS))
    fake.plug_in()
    with open_feed(config(AREA)), pytest.raises(BeltgradeError, match="is in use; stop"):
        aravis.Device(IPv4Address(ADDRESS))


def test_a_missing_library_names_its_package(monkeypatch):
    monkeypatch.setattr(aravis, "LIBRARY", "libnone.so.0")
    with pytest.raises(BeltgradeError, match=r"install libaravis-0\.8-0"):
        aravis._library.__wrapped__()


def test_doctor_and_calibrate_work_on_a_triggered_line_scan_camera(fake, config, tmp_path):
    fake.plug_in(line_scan_description())
    settings = config(TRIGGERED.replace("50000", "100000") + "exposure_us = 900")
    found = {diagnosis.check: diagnosis for diagnosis in examine(tmp_path / "board.toml")}
    assert found["camera"].found.startswith("gige, 256x128 at 5.0 frames/s")
    assert "a frame shows 25.6 mm, and the belt moves 25.6 mm" in found["belt coverage"].found
    # Blocks come half as often as the config says, or less still on a busy machine.
    assert found["trigger"].level == "failed" and found["trigger"].found.endswith("not 0.2")
    assert float(found["trigger"].cure.split()[3].rstrip(",")) > 0.3
    assert gige.trigger_pitch([0.19, 0.21], settings).level == "ok"
    assert "wired to the camera's Line1" in gige.trigger_pitch([], settings).cure

    assert motion.measure_travel(settings).encoder_mm_s == pytest.approx(128, rel=0.2)
    with belt_feed(config(LINE_SCAN)) as feed:  # as `capture` gets them
        assert feed.track and next(frames(feed)).pixels.shape == (128, 256)

    quick = config(TRIGGERED.replace("[256, 128]", "[256, 32]").replace("= 128", "= 64"))
    exposure_us, gain, level = optics.find_exposure(quick)
    assert abs(level - 220) <= 10 and gain == 1
    assert level == pytest.approx(254 * (1 + np.log10(exposure_us / 200)), abs=4)  # the fake's law


def test_a_whole_run_through_lost_packets_a_lost_camera_and_a_stop(fake, config, tmp_path):
    random = np.random.default_rng(0)
    scans = [np.concatenate([ramp(n + k, 32, 256) for k in range(5)]) for n in range(0, 255, 17)]
    good = [scan[n : n + 128][::-1].copy() for n, scan in enumerate(scans)]
    noise = [random.integers(0, 255, (128, 256), np.uint8) for _ in good]
    model = train_frames(good + noise, ["good"] * 15 + ["reject"] * 15, spots=False)
    (tmp_path / "ramp.model").write_bytes(model_bytes(model))
    nozzle = "[[nozzles]]\npin = 17\ndistance_mm = 120\n"
    world = world_of(config(f'model = "ramp.model"\n{nozzle}{LINE_SCAN}'))

    fake.plug_in(line_scan_description(), lost_per_thousand=10)
    command = [sys.executable, "-m", "beltgrade", "run", tmp_path / "board.toml", "--arm", "--json"]
    board = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    rows = []

    def until(kind, wanted):
        for line in board.stdout:
            rows.append(json.loads(line))
            if rows[-1]["type"] == kind and wanted(rows[-1]):
                return rows[-1]
        raise AssertionError("the board has ended")

    def hung(health):
        return any(alarm["code"] == "camera_hung" for alarm in health["alarms"])

    try:
        until("verdict", lambda v: v["label"] == "good" and v["action"] == "passed")
        until("health", lambda health: health["counters"]["dropped"])
        until("verdict", lambda v: v["judgement"] == "uninspected" and v["reject"])
        fake.unplug()
        after_ns = time.monotonic_ns() + 500 * MS
        gone = until("health", lambda h: h["time_ns"] > after_ns and hung(h) and not h["ready"])
        # The plant stops the belt, and starts it again only once the board is ready.
        world.change(speed_mm_s=0)
        fake.plug_in(line_scan_description())
        back = until("health", lambda health: health["ready"] and not health["speed_mm_s"])
        world.change(speed_mm_s=128)
        until("verdict", lambda v: v["label"] == "good" and v["start_mm"] > back["position_mm"])
        board.send_signal(signal.SIGTERM)
        summary = until("summary", lambda _: True)
        assert board.wait(60) == 0
    finally:
        board.kill()
        board.wait()
    verdicts = [row for row in rows if row["type"] == "verdict"]
    assert all(a["end_mm"] == pytest.approx(b["start_mm"]) for a, b in pairwise(verdicts))
    blind = next(v for v in verdicts if v["end_mm"] > gone["position_mm"] - 1)
    assert blind["judgement"] == "uninspected"
    assert summary["camera_restarts"] >= 1 and summary["uninspected"]["no_frame"] > 50
