import queue
import threading
import time

import numpy as np
import pytest

from beltgrade_hil.fakes import picamera2
from beltgrade_hil.fakes.world import World
from beltgrade_hil.simulator.belt import Belt, BeltSpec

LOCKED = {
    "ExposureTime": 200,
    "AnalogueGain": 1.0,
    "NoiseReductionMode": 0,
    "Sharpness": 0,
    "FrameDurationLimits": (5000, 5000),
}


@pytest.fixture
def start(tmp_path):
    """Start a camera that is set up properly, but for what a test changes."""
    cameras = []

    def start(size=(200, 64), controls=LOCKED, tuned=True, options=None, **settings):
        kind = picamera2.module(World({"folder": tmp_path, **(options or {})})).Picamera2
        tuning = kind.load_tuning_file(kind.global_camera_info()[0]["Model"] + ".json")
        if tuned:
            kind.find_tuning_algo(tuning, "rpi.contrast")["ce_enable"] = 0
            kind.find_tuning_algo(tuning, "rpi.alsc")["n_iter"] = 0
        cameras.append(camera := kind(tuning=tuning))
        settings = {"colour_space": picamera2.libcamera.ColorSpace.Sycc(), **settings}
        main = {"size": size, "format": "YUV420"}
        camera.configure(camera.create_video_configuration(main, controls=controls, **settings))
        camera.seen = queue.Queue()
        camera.post_callback = lambda r: camera.seen.put((r.get_metadata(), r.buffer.copy()))
        camera.start()
        return camera

    yield start
    for camera in cameras:
        camera.cancel_all_and_flush()
        camera.close()


def settled(camera):
    return [camera.seen.get(timeout=20) for _ in range(4)][-1]


def error_against_the_belt(camera):
    metadata, buffer = settled(camera)
    middle_ns = metadata["SensorTimestamp"] - 500 * metadata["ExposureTime"]
    start_mm = camera.world.timeline.position_mm(middle_ns) - 6.4
    truth = Belt(BeltSpec(width_px=200, height_px=64)).frame(start_mm, shot=middle_ns)
    return np.abs(buffer[:64, :200] - truth.astype(int)).mean()


def test_a_locked_camera_shows_the_belt_at_the_middle_of_its_exposure(start):
    assert error_against_the_belt(start()) == 0


@pytest.mark.parametrize(
    "careless",
    [
        {"tuned": False},
        {"colour_space": "Rec709"},
        {"controls": LOCKED | {"Sharpness": 1}},
        {"controls": LOCKED | {"NoiseReductionMode": 1}},
    ],
)
def test_each_default_alters_the_picture(start, careless):
    assert error_against_the_belt(start(**careless)) > 2


@pytest.mark.parametrize(("pi", "stride"), [(4, 192), (5, 256)])
def test_sizes_round_down_and_rows_are_padded(start, pi, stride):
    camera = start(size=(131, 65), options={"pi": pi})
    assert camera.camera_configuration()["main"]["size"] == (130, 64)
    assert settled(camera)[1].shape == (96, stride)


@pytest.mark.parametrize(
    ("settings", "fps"),
    [
        ({"controls": {}}, 30),
        ({}, 114),
        ({"sensor": {"output_size": (1280, 800), "bit_depth": 8}}, 144),
    ],
)
def test_the_preset_and_the_sensor_mode_cap_the_rate(start, settings, fps):
    metadata, _ = settled(start(options={"sensor": "ov9281"}, **settings))
    assert round(1e6 / metadata["FrameDuration"]) == fps


def test_a_mono_sensor_refuses_colour_controls(start):
    with pytest.raises(RuntimeError, match="ColourGains is not advertised"):
        start(options={"sensor": "imx296"}, controls={"ColourGains": (1, 1)})


def test_exposure_lags_two_frames_and_zero_means_automatic(start):
    automatic = LOCKED | {"ExposureTime": 0}
    camera = start(controls=automatic, options={"brightness": 0.25}, buffer_count=1000)
    frames = [camera.seen.get(timeout=20)[0] for _ in range(3)]
    assert [metadata["ExposureTime"] for metadata in frames] == [100, 100, 800]


def test_one_frame_waits_and_a_released_buffer_is_overwritten(start):
    camera = start()
    stamps_ns = [camera.seen.get(timeout=20)[0]["SensorTimestamp"] for _ in range(4)]
    request = camera.capture_request(20)
    assert request.get_metadata()["SensorTimestamp"] >= stamps_ns[2]
    with picamera2.MappedArray(request, "main") as mapped:
        view, copy = mapped.array, mapped.array.copy()
    settled(camera)
    assert np.array_equal(view, copy)
    request.release()
    while np.array_equal(view, copy):
        camera.seen.get(timeout=20)


def test_a_hung_capture_blocks_stop_until_flushed_and_needs_a_reopen(start):
    camera = start(queue=False)
    camera.world.change(camera="hung")
    camera._thread.join(20)
    camera.world.change(camera="ok")
    with pytest.raises(TimeoutError):
        camera.capture_request(0.05)
    closing = threading.Thread(target=camera.close)
    closing.start()
    closing.join(0.1)
    assert closing.is_alive()
    with pytest.raises(RuntimeError, match="did not complete"):
        start()
    camera.cancel_all_and_flush()
    closing.join(20)
    assert settled(start())


def test_a_silent_second_ends_the_stream_for_good(start):
    camera = start()
    now_ns = time.monotonic_ns()
    camera.world.change(now_ns + 10**8, camera="silent")
    camera.world.change(now_ns + 12 * 10**8, camera="ok")
    camera._thread.join(20)
    assert not camera._thread.is_alive()
