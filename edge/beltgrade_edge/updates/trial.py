"""A new model's first run, in a child process where a crash or a hang costs nothing.

It also fills the kernel cache, so that the board itself never has to compile for the model.
A model that runs only the code that is sorting already needs no child, and so starts at once.
"""

import io
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.model.file import parse_model
from beltgrade.model.grading import Model

LIMIT_S = 300.0  # a Pi may have kernels to compile
ROUNDS = 9


def trial_run(
    model_file: Path, tiles: Pixels, threads: int, wait: Callable[[], None], running: Model | None
) -> float:
    """Return the ms that one frame's tiles take. `wait` pauses, or raises to give up."""
    if running and threads == 1:
        model = _load(model_file, threads)
        if model.runs_only_code_of(running):
            return frame_ms(model, tiles)
    return _in_child(model_file, tiles, threads, wait)


def frame_ms(model: Model, tiles: Iterable[Pixels]) -> float:
    """Time spent giving way to the grading loop is not the model's."""
    processor_s = time.thread_time if model.threads == 1 else time.process_time
    times_s = []
    for _ in range(ROUNDS):
        wall_s, used_s = time.perf_counter(), processor_s()
        for tile in tiles:
            if not np.isfinite(model.grade(tile).score):
                raise BeltgradeError("the model gives scores that are not numbers")
        times_s.append(min(time.perf_counter() - wall_s, processor_s() - used_s))
    return 1000 * statistics.median(times_s)


def _load(model_file: Path, threads: int) -> Model:
    return parse_model(model_file.read_bytes(), "the model").with_settings(threads=threads)


def _in_child(model_file: Path, tiles: Pixels, threads: int, wait: Callable[[], None]) -> float:
    command = [sys.executable, "-P", "-m", __name__, str(model_file), str(threads)]
    with tempfile.TemporaryFile() as tile_file, tempfile.TemporaryFile() as output:
        np.save(tile_file, tiles)
        tile_file.seek(0)
        with subprocess.Popen(command, stdin=tile_file, stdout=output, stderr=output) as child:
            try:
                deadline_s = time.monotonic() + LIMIT_S
                while child.poll() is None:
                    if time.monotonic() > deadline_s:
                        raise BeltgradeError(f"its trial run took over {LIMIT_S:g} s")
                    wait()
            finally:
                child.kill()
        output.seek(0)
        last_line = "".join(output.read().decode(errors="replace").strip().splitlines()[-1:])
    if child.returncode < 0:
        raise BeltgradeError(f"its trial run crashed: {signal.strsignal(-child.returncode)}")
    if child.returncode:
        raise BeltgradeError(last_line)
    return float(last_line)


if __name__ == "__main__":
    os.nice(5)
    try:
        frame_tiles = np.load(io.BytesIO(sys.stdin.buffer.read()))
        print(frame_ms(_load(Path(sys.argv[1]), int(sys.argv[2])), frame_tiles))
    except BeltgradeError as error:
        sys.exit(str(error))
