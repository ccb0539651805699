"""The feed, the simulated camera and recordings. tests/drivers has the real cameras' drivers."""

import threading
import time
from contextlib import closing
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras import feed as feed_module
from beltgrade_edge.cameras.correction import Correction
from beltgrade_edge.cameras.feed import CameraStuck, Feed, cut_out, open_feed, packed
from beltgrade_edge.config.calibration import Calibration, pack_image
from beltgrade_edge.config.schema import CameraConfig
from beltgrade_edge.hardware import MS
from beltgrade_hil.simulator.belt import Belt, BeltSpec
from tests.edge.helpers import make_config, wait_for, world_of


def take(feed, count):
    return [wait_for(lambda: feed.read(0.1)) for _ in range(count)]


def all_frames(config):
    frames = []
    with open_feed(config) as feed:
        wait_for(lambda: frames.extend(filter(None, [feed.read(0.1)])) or feed.ended)
    return frames


def write_video(path, levels, rate, stamps=None, codec="ffv1", turn=(0, False)):
    """A level may also be a whole picture, of 48x64."""
    with av.open(str(path), "w") as container:
        layout = {"ffv1": "gray", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        stream = container.add_stream(codec, rate=rate, width=64, height=48, pix_fmt=layout)
        if any(turn):
            stream.set_display_rotation(*turn)
        for stamp, level in zip(stamps or range(len(levels)), levels, strict=True):
            picture = av.VideoFrame.from_ndarray(np.full((48, 64), level, np.uint8), "gray")
            picture.pts, picture.time_base = stamp, Fraction(1, rate)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def play(path, **options):
    camera = CameraConfig(source="video", path=path, **options)
    frames = all_frames(make_config(path.parent).model_copy(update={"camera": camera}))
    return frames, [round((f.exposed_ns - frames[0].exposed_ns) / MS, 1) for f in frames]


@pytest.mark.parametrize(("sensor", "colour"), [("imx296", False), ("imx219", True)])
def test_the_simulated_camera_gives_the_belt_stamped_mid_exposure(tmp_path, sensor, colour):
    camera = {"size_px": [201, 128], "colour": colour, "fps": 20, "exposure_us": 2000}
    simulator = {"sensor": sensor, "brightness": 0.1}
    config = make_config(tmp_path, camera=camera, simulator=simulator)
    with open_feed(config) as feed:
        frames = take(feed, 3)
    assert feed.shape == frames[0].pixels.shape == ((128, 200, 3) if colour else (128, 200))
    belt = Belt(BeltSpec(width_px=200, colour=colour))
    for frame in frames:
        middle_mm = world_of(config).timeline.position_mm(frame.exposed_ns)
        truth = belt.frame(middle_mm - belt.spec.frame_mm / 2)
        # Half the exposure is five rows, which would show far above sensor noise.
        assert np.abs(frame.pixels.astype(int) - truth).mean() < 4


@pytest.mark.parametrize(
    ("camera", "sensor", "message"),
    [
        ({}, "none", "none is connected"),
        ({"colour": True}, "ov9281", "monochrome"),
        ({"fps": 200, "size_px": [1280, 800]}, "ov9281", "at most 144 frames/s"),
        ({"gain": 40}, "ov9281", "camera.gain from 1 to 16"),
        ({"roi_px": [200, 0, 100, 64]}, "ideal", "outside the picture, which is 256x128"),
    ],
)
def test_what_a_camera_cannot_do_is_refused(tmp_path, camera, sensor, message):
    config = make_config(tmp_path, camera=camera, simulator={"sensor": sensor})
    with pytest.raises(BeltgradeError, match=message), open_feed(config) as feed:
        take(feed, 1)


def test_a_hung_camera_is_reopened_and_its_lost_frames_counted(tmp_path):
    config = make_config(tmp_path)
    world = world_of(config)
    with open_feed(config) as feed:
        take(feed, 2)
        world.change(camera="hung")
        wait_for(lambda: feed.restarts)
        world.change(camera="ok")
        mended_ns = time.monotonic_ns()
        wait_for(lambda: take(feed, 1)[0].exposed_ns > mended_ns)
        assert feed.dropped >= 15


def test_a_driver_that_will_not_close_ends_the_run(monkeypatch):
    released = threading.Event()
    camera = SimpleNamespace(
        fps=40, open=lambda: (64, 64), start=lambda sink: sink.finish(), close=released.wait
    )
    monkeypatch.setattr(feed_module, "STALL_NS", 100 * MS)
    with closing(Feed(camera, CameraConfig(source="picamera2"))) as feed:
        feed.start()
        with pytest.raises(CameraStuck):
            take(feed, 1)
        released.set()


def test_a_reader_that_falls_behind_loses_the_oldest_frames():
    camera = SimpleNamespace(fps=40, open=lambda: (64, 64))
    feed = Feed(camera, CameraConfig(source="picamera2"))
    buffer = np.zeros((64, 64), np.uint8)
    for index in range(100):
        buffer[:] = index
        feed.deliver(buffer, index * 25 * MS)
    frame = feed.read(0)
    assert (frame.index, frame.pixels[0, 0], feed.dropped) == (36, 36, 0)


@pytest.mark.parametrize(
    ("travel", "entering"),
    [("down", np.s_[0]), ("up", np.s_[-1]), ("right", np.s_[:, 0]), ("left", np.s_[:, -1])],
)
def test_product_always_enters_at_row_zero(travel, entering):
    picture = np.zeros((40, 60), np.uint8)
    picture[entering] = 9
    assert (cut_out(picture, CameraConfig(source="picamera2", travel=travel))[0] == 9).all()


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("colours", [np.s_[0], np.s_[:], np.s_[::-1]])
def test_a_packed_picture_is_an_exact_copy(turns, colours):
    buffer = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
    view = np.rot90(buffer[1:, :13, colours], turns)
    copy = packed(view)
    assert np.array_equal(copy, view) and copy.flags.c_contiguous
    assert not np.shares_memory(copy, buffer)


def test_a_strip_is_the_middle_of_the_region_of_interest():
    picture = np.arange(100 * 80).reshape(100, 80)
    config = CameraConfig(source="picamera2", roi_px=(10, 20, 50, 60), strip_px=10)
    assert np.array_equal(cut_out(picture, config), picture[45:55, 10:60])


def test_a_folder_plays_in_order_past_a_corrupt_photo(tmp_path, caplog):
    (tmp_path / "photos").mkdir()
    for index in range(4):
        Image.fromarray(np.full((64, 64), index, np.uint8)).save(tmp_path / f"photos/{index}.png")
    (tmp_path / "photos/0.png").write_bytes(b"not a picture")
    frames = all_frames(make_config(tmp_path, camera={"source": "folder", "path": "photos"}))
    assert [(f.source, f.pixels[0, 0]) for f in frames] == [(f"{i}.png", i) for i in (1, 2, 3)]
    assert "skipped 0.png" in caplog.text


def test_a_video_plays_at_its_own_rate(tmp_path):
    write_video(tmp_path / "belt.mkv", [10, 20, 30, 40], rate=50)
    config = make_config(tmp_path)
    camera = CameraConfig(source="video", path=tmp_path / "belt.mkv")
    frames = all_frames(config.model_copy(update={"camera": camera}))
    assert [frame.pixels[0, 0] for frame in frames] == [10, 20, 30, 40]
    assert frames[-1].exposed_ns - frames[0].exposed_ns == 60 * MS


@pytest.mark.parametrize(
    ("name", "codec"), [("v.mkv", "ffv1"), ("v.mp4", "libx264"), ("v.avi", "mjpeg")]
)
def test_a_gap_in_a_video_stays_a_gap_and_does_not_lower_its_rate(tmp_path, name, codec):
    write_video(tmp_path / name, [99] * 6, 240, [0, 1, 2, 12, 13, 14], codec)
    assert play(tmp_path / name)[1] == [0, 4.2, 8.3, 50, 54.2, 58.3]
    assert play(tmp_path / name, fps=200)[1] == [0, 5, 10, 60, 65, 70]


def test_a_bare_stream_has_its_own_rate_and_its_full_range(tmp_path):
    write_video(tmp_path / "v.h264", [0, 255, 128], 100, codec="libx264")
    frames, times_ms = play(tmp_path / "v.h264")
    assert times_ms == [0, 10, 20]
    assert [int(frame.pixels[9, 9]) for frame in frames] == pytest.approx([0, 255, 128], abs=3)


@pytest.mark.parametrize("turn", [(90, False), (180, False), (-90, False), (0, True), (90, True)])
def test_a_video_is_turned_as_it_says(tmp_path, turn):
    stored = np.zeros((48, 64), np.uint8)
    stored[:16, :32] = 200
    write_video(tmp_path / "v.mp4", [stored], 100, codec="libx264", turn=turn)
    shown = np.rot90(stored, turn[0] // 90)[:, :: -1 if turn[1] else 1]
    assert np.array_equal(play(tmp_path / "v.mp4")[0][0].pixels > 100, shown > 100)


@pytest.mark.parametrize("damaged", [0, 2])
def test_a_damaged_frame_costs_only_itself(tmp_path, damaged):
    write_video(path := tmp_path / "v.avi", [50] * 5, 100, codec="mjpeg")
    with av.open(str(path)) as video, path.open("r+b") as file:
        packet = list(video.demux())[damaged]
        file.seek(packet.pos)
        file.write(bytes(packet.size))
    assert play(path)[1] == ([0, 10, 30, 40] if damaged else [0, 10, 20, 30])


@pytest.mark.parametrize(
    ("source", "path", "message"),
    [
        ("folder", "empty", "no images"),
        ("folder", "absent", "absent"),
        ("video", "board.toml", "video.*correct camera.path"),
        ("v4l2", "absent", "cannot be opened"),
    ],
)
def test_a_bad_path_gets_one_line(tmp_path, source, path, message):
    (tmp_path / "empty").mkdir()
    with pytest.raises(BeltgradeError, match=message):
        all_frames(make_config(tmp_path, camera={"source": source, "path": path}))


@pytest.mark.parametrize("shape", [(40, 90), (40, 90, 3)])
def test_flat_field_correction_undoes_vignetting_and_dark_current(shape):
    random = np.random.default_rng(0)
    dark = random.integers(2, 12, shape)
    falloff = np.linspace(0.5, 1, 90).reshape(90, *[1] * (len(shape) - 2))
    scene = random.uniform(0, 240, shape)

    def photograph(light):
        return np.rint(dark + falloff * light).astype(np.uint8)

    calibration = Calibration(
        dark_png=pack_image(photograph(0)), flat_png=pack_image(photograph(220))
    )
    corrected = Correction(calibration, shape)(photograph(scene))
    assert np.abs(corrected - 0.75 * scene).max() < 2.2
    with pytest.raises(BeltgradeError, match="measure it again"):
        Correction(calibration, (40, 80))
