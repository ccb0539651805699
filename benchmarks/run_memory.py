"""Memory of `beltgrade run` over many frames of the simulated belt, and its time to start.

python -m benchmarks.run_memory [FRAMES]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from beltgrade.model.file import write_model
from beltgrade.training import train_frames
from beltgrade_hil.simulator.belt import Belt, BeltSpec

LIMIT_MB = 250
SAMPLES = 10
# Faster than any real line, so that 100,000 frames take minutes. The far nozzle and the patient
# watchdog keep a busy machine from causing faults, which are not what is measured here.
CONFIG = """
model = "belt.model"
[camera]
source = "simulated"
size_px = [2048, 128]
mm_per_px = 0.2
fps = 150
[belt]
speed_mm_s = 3840
[[nozzles]]
pin = 17
distance_mm = 1000
[ejection]
watchdog_ms = 2000
[pins]
driver = "simulated"
"""


def resident_mb(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) * 1024 / 1e6


def start(config: Path, frames: int) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "beltgrade", "run", str(config), "--arm", "--json"]
    return subprocess.Popen(
        [*command, "--frames", str(frames)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )


def seconds_to_first_verdict(config: Path) -> float:
    """Until it is printed, which is after its belt has travelled to the nozzle."""
    start_s = time.monotonic()
    with start(config, 1) as board:
        assert board.stdout
        next(line for line in board.stdout if json.loads(line)["type"] == "verdict")
        return time.monotonic() - start_s


def main(frames: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_model(train_frames(*Belt(BeltSpec()).labelled(20)), Path(folder, "belt.model"))
        config = Path(folder, "board.toml")
        config.write_text(CONFIG)
        seconds_to_first_verdict(config)  # fills the kernel cache
        starts_s = sorted(seconds_to_first_verdict(config) for _ in range(3))
        print(f"Start to first verdict: {starts_s[1]:.2f} s (median of 3)")

        print(f"{'frames':>8} {'vision MB':>10} {'nozzle MB':>10}")
        totals_mb: list[float] = []
        with start(config, frames) as board:
            assert board.stdout
            for row in map(json.loads, board.stdout):
                if row["type"] != "health" or row["state"] == "stopped":
                    continue
                done = row["counters"]["frames"]
                # A little early, so that the last sample comes before the end.
                if (
                    len(totals_mb) < SAMPLES
                    and done + 300 >= frames * (len(totals_mb) + 1) / SAMPLES
                ):
                    vision_mb, nozzle_mb = resident_mb(row["pid"]), resident_mb(row["nozzle_pid"])
                    totals_mb.append(vision_mb + nozzle_mb)
                    print(f"{done:>8} {vision_mb:>10.1f} {nozzle_mb:>10.1f}", flush=True)
    print(
        f"{row['graded']} of {row['frames']} frames graded. Both processes: at most "
        f"{max(totals_mb):.1f} MB (limit {LIMIT_MB}), {totals_mb[-1] - totals_mb[0]:+.1f} MB from "
        "the first sample to the last"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
