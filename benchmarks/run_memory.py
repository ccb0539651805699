"""Memory of `beltgrade run` with its fleet link, for each kind of model.

python -m benchmarks.run_memory [KIND...] [--frames N] [--backbone NETWORK.onnx] [--models FOLDER]

A real Mosquitto and trainer are at the other end. The camera is simulated, and counts too.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from beltgrade_hil.fleet.belts import FleetBelt, running
from beltgrade_hil.fleet.site import open_site
from beltgrade_hil.fleet.usage import BOARD_MEMORY_MB, BoardMemory, board_memory
from beltgrade_provisioning.kernels import board_kernels
from benchmarks.board_models import BELTS, add_board, model_file

SAMPLE_S = 2


def watch(board: FleetBelt, frames: int) -> list[BoardMemory]:
    samples = []
    while not samples or board.health["counters"]["graded"] < frames:
        time.sleep(SAMPLE_S)
        board.take_lines()
        samples.append(board_memory(board.process_ids()))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--frames", type=int, default=5000)
    parser.add_argument("--backbone", type=Path)
    parser.add_argument("--models", type=Path, help="keeps them from one run to the next")
    options = parser.parse_args()
    possible = [kind for kind in BELTS if options.backbone or kind != "backbone"]
    if set(options.kinds) - set(possible):
        parser.error(f"choose from {', '.join(possible)}")
    over = []
    print("Model      Most MB  Unreclaimable  Second half  Resident MB")
    with tempfile.TemporaryDirectory() as scratch, open_site(Path(scratch)) as site:
        site.trainer.wait_connected()
        # As the installer does, so that the board's memory holds no compiler's work.
        for kernel in board_kernels().values():
            kernel.compile()
        for kind in options.kinds or possible:
            model = model_file(kind, options.models or Path(scratch), options.backbone)
            with running([board := add_board(site, kind, model, fleet={})]):
                samples = watch(board, options.frames)
            most = max(samples, key=lambda sample: sample.total_mb)
            growth_mb = samples[-1].own_mb - samples[len(samples) // 2].own_mb
            each = ", ".join(f"{role} {size_mb:.0f}" for role, size_mb in most.resident_mb.items())
            print(
                f"{kind:<10} {most.total_mb:7.0f} {most.own_mb:14.0f} {growth_mb:+12.1f}  {each}",
                flush=True,
            )
            if most.total_mb > BOARD_MEMORY_MB and kind != "backbone":
                over.append(kind)
    sys.exit(f"over {BOARD_MEMORY_MB:g} MB: {', '.join(over)}" if over else 0)


if __name__ == "__main__":
    main()
