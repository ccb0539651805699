"""What it costs to receive 2048x128 frames over GigE Vision, from Aravis's fake camera.

python -m benchmarks.gige [SECONDS]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from beltgrade_edge.cameras.feed import open_feed
from beltgrade_edge.cameras.gige.receiver import Receiver
from beltgrade_edge.config.schema import read_config
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle.messages import Status
from beltgrade_edge.nozzle.odometer import Track
from tests.edge.gige.fake_camera import PROGRAM, FakeCamera, line_scan_description, own_network

FPS = 76
SPEED_MM_S = FPS * 12.8
BOARD = f"""
belt.speed_mm_s = {SPEED_MM_S}
belt.encoder_mm_per_pulse = 0.5
pins.encoder = 5
[camera]
source = "gige"
address = "127.0.0.1"
size_px = [2048, 128]
mm_per_px = 0.1
exposure_us = 90
"""
JUMBO = '"GevSCPSPacketSize=8192"'
CASES = {
    "area": "fps = 76",
    "area, jumbo packets": f"fps = 76\nfeatures = [{JUMBO}]",
    "line-scan": "line_scan = true",
    "line-scan, jumbo packets": f"line_scan = true\nfeatures = [{JUMBO}]",
    "line-scan, triggered": 'line_scan = true\ntrigger = "Line1"\nfeatures = ["BlockPeriod=3289"]',
}


def measure(path: Path, seconds: float) -> str:
    """The fake stamps a buffer whenever it gets the processor, which a line-scan driver must take
    for missing lines. So buffers get even stamps here, as a real camera's have."""
    config, track = read_config(path)[0], Track()
    track.add(Status(time.monotonic_ns(), 0, SPEED_MM_S, False, False, (), {}, 0, 0, 0))
    sent_ns, read_ns, take = {}, {}, Receiver.take

    def take_evenly(receiver, number, camera_ns, pixels, now_ns):
        sent_ns[receiver._sink.delivered] = camera_ns  # the fake's clock is the wall clock
        take(receiver, number, round(number * len(pixels) / 128 / FPS * SECOND), pixels, now_ns)

    with patch.object(Receiver, "take", take_evenly), open_feed(config, track) as feed:
        feed.read(10)
        start_s, busy_s = time.monotonic(), time.process_time()
        while time.monotonic() - start_s < seconds:
            if frame := feed.read(0.1):
                read_ns[frame.index] = time.time_ns()
        frame_ms = 1000 * (time.process_time() - busy_s) / len(read_ns)
    delays_ms = [(read_ns[index] - sent_ns[index]) / MS for index in read_ns.keys() & sent_ns]
    median_ms, p99_ms = np.percentile(delays_ms, [50, 99])
    return (
        f"{len(read_ns) / seconds:5.1f} frames/s, {feed.dropped} lost; {frame_ms:.2f} ms of "
        f"processor a frame, {frame_ms * FPS / 1000:.1%} of a core at {FPS} frames/s; "
        f"delivered in {median_ms:.1f} ms, p99 {p99_ms:.1f}"
    )


def main(seconds: float) -> None:
    if not (program := shutil.which(PROGRAM)):
        sys.exit("install aravis-tools with apt")
    before = psutil.Process().memory_info().rss
    with tempfile.TemporaryDirectory() as folder, own_network(shutil.which("ip") or "/sbin/ip"):
        path, fake = Path(folder, "board.toml"), FakeCamera(program, Path(folder))
        for name, lines in CASES.items():
            path.write_text(BOARD + lines)
            fake.plug_in(line_scan_description() if "line_scan" in lines else None)
            try:
                print(f"{name:<25}", measure(path, seconds), flush=True)
            finally:
                fake.unplug()
    print(f"The driver added {(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB.")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 5)
