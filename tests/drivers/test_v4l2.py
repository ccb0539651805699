"""The USB camera's driver on the real PyAV and FFmpeg, over a stand-in for the device's ioctls."""

import errno
import gc
import time
from contextlib import ExitStack, closing
from itertools import pairwise

import numpy as np
import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras import feed as feed_module
from beltgrade_edge.cameras import v4l2
from beltgrade_edge.cameras.feed import Feed, camera_for, open_feed
from beltgrade_edge.commissioning.camera import take
from beltgrade_edge.hardware import SECOND
from tests.drivers.usb_camera import UsbCamera, scene
from tests.edge.helpers import make_config, wait_for

# As on most webcams, only MJPEG is fast at the larger sizes.
MODES = {b"YUYV": {(160, 120): 50, (320, 240): 20}, b"MJPG": {(160, 120): 50, (320, 240): 50}}
SIZES = {b"YUYV": [160, 120], b"MJPG": [320, 240]}
EXPOSURE_US = 600


@pytest.fixture
def board(tmp_path):
    with ExitStack() as stack:

        def board(modes=MODES, **changes):
            camera = {"source": "v4l2", "path": "video0", "size_px": [160, 120], "fps": 50}
            config = make_config(tmp_path, camera=camera | {"exposure_us": EXPOSURE_US} | changes)
            return config, stack.enter_context(UsbCamera(tmp_path / "video0", modes).plugged_in())

        yield board


def checked_number(device, frame):
    """Only the kernel's own stamp, less half the exposure, leads to the frame's number."""
    number = device.numbers[frame.exposed_ns // 1000 + EXPOSURE_US // 2]
    grey = frame.pixels if frame.pixels.ndim == 2 else frame.pixels[..., 1]
    assert np.abs(grey.astype(int) - scene(number, device.size)).max() <= 4
    return number


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("fourcc", SIZES)
def test_mjpeg_is_taken_only_where_uncompressed_falls_short(board, fourcc, colour):
    config, device = board(size_px=SIZES[fourcc], colour=colour)
    for frame in take(config, 2):
        assert frame.pixels.shape == (*SIZES[fourcc][::-1], *[3] * colour)
        checked_number(device, frame)
    assert device.fourcc == fourcc and not device.streaming
    names = device.v4l2
    assert device.controls == {
        names.V4L2_CID_AUTO_WHITE_BALANCE: 0,
        names.V4L2_CID_AUTOGAIN: 0,
        names.V4L2_CID_EXPOSURE_AUTO_PRIORITY: 0,
        names.V4L2_CID_FOCUS_AUTO: 0,
        names.V4L2_CID_EXPOSURE_AUTO: names.V4L2_EXPOSURE_MANUAL,
        names.V4L2_CID_EXPOSURE_ABSOLUTE: 6,
    }


@pytest.mark.parametrize("fourcc", SIZES)
def test_a_damaged_frame_is_dropped_alone_even_the_first(board, monkeypatch, fourcc):
    monkeypatch.setattr(feed_module, "patience_ns", lambda fps: 60 * SECOND)  # for a busy machine
    config, device = board({fourcc: MODES[fourcc]})
    shares = np.random.default_rng(0).uniform(0, 0.98, 10**4)
    for number in range(0, len(shares), 2):
        cut = lambda data, share=shares[number]: data[: int(share * len(data))]  # noqa: E731
        device.damage[number] = cut if number % 6 else "flagged"
    with open_feed(config) as feed:
        numbers = [checked_number(device, wait_for(lambda: feed.read(0.1))) for _ in range(20)]
    assert all(number % 2 for number in numbers) and feed.restarts == 0
    assert min(later - earlier for earlier, later in pairwise(numbers)) == 2
    assert feed.dropped >= 19


def test_frames_from_before_the_start_are_left_out(board, monkeypatch):
    monkeypatch.setattr(v4l2, "OTHER_CLOCK_NS", SECOND // 10)
    config, _ = board()
    with closing(Feed(camera_for(config), config.camera)) as feed:
        time.sleep(0.2)  # as the models load
        started_ns = time.monotonic_ns()
        feed.start()
        assert wait_for(lambda: feed.read(0.1)).exposed_ns >= started_ns - 1000 * EXPOSURE_US


@pytest.mark.parametrize("trouble", [{"silent": True}, {"faults": {"dqbuf": errno.ENODEV}}])
def test_a_camera_that_stops_is_closed_and_opened_again(board, trouble):
    config, device = board()
    with open_feed(config) as feed:
        wait_for(lambda: feed.read(0.1))
        device.faults["querycap"] = errno.ENODEV  # so that it stays closed until we have looked
        device.faults |= trouble.get("faults", {})
        device.silent = "silent" in trouble
        wait_for(lambda: not device.streaming, 20)
        device.silent, device.faults, mended_ns = False, {}, time.monotonic_ns()
        wait_for(lambda: (frame := feed.read(0.1)) and frame.exposed_ns > mended_ns)
    gc.collect(1)
    assert feed.restarts and not device.late_calls


@pytest.mark.parametrize(
    ("changes", "trouble", "message"),
    [
        ({"size_px": [320, 240], "fps": 90}, {}, "at 20 frames/s or 320x240 at 50 frames/s, not"),
        ({"modes": {b"YUYV": MODES[b"YUYV"]}, "fps": 90}, {}, "gives 160x120 at 50 frames/s, not"),
        ({}, {"faults": {"s_fmt": errno.EBUSY}}, "resource busy.*stop any program"),
        ({}, {"faults": {"querycap": errno.ENOTTY}}, "check camera.path"),
        ({}, {"clock_error_ns": 10**18}, "monotonic clock"),
        ({"modes": {b"MJPG": MODES[b"MJPG"]}}, {"silent": True}, "sends no frames"),
    ],
)
def test_what_cannot_work_gets_one_line(board, monkeypatch, changes, trouble, message):
    if "silent" in trouble:
        monkeypatch.setattr(v4l2, "FIRST_FRAME_S", 0.1)
    config, device = board(**changes)
    vars(device).update(trouble)
    with pytest.raises(BeltgradeError, match=message):
        take(config, 1)
    assert not (device.streaming or device.late_calls)
