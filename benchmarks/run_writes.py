"""What a board with a fleet link writes to its card in a day, online and offline.

python -m benchmarks.run_writes FOLDER [--kind KIND] [--seconds N] [--models FOLDER]

It reads the counters of the folder's block device, so the file system's own journal counts too.
Nothing else may write to that device meanwhile; an ext4 image on a loop device will do.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from beltgrade.images import encode_png
from beltgrade_edge.config.fleet import FleetConfig
from beltgrade_hil.fleet.belts import FleetBelt, running
from beltgrade_hil.fleet.site import open_site
from benchmarks.board_models import add_board, model_file

DAY_S = 86_400
SECTOR_BYTES = 512
SETTLE_S = 10
# Pictures come in bursts, which would swamp a short run. Their share is worked out instead.
NO_PICTURES = {"frames_per_hour": 0.0, "rejects_per_hour": 0.0}


def written_bytes(folder: Path) -> int:
    device = folder.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text()
    return int(counters.split()[6]) * SECTOR_BYTES


def measure(name: str, board: FleetBelt, card: Path, seconds: float) -> None:
    time.sleep(SETTLE_S)
    before, frames = written_bytes(card), board.health["counters"]["graded"]
    time.sleep(seconds)
    gb = (written_bytes(card) - before) / seconds * DAY_S / 1e9
    fps = (board.health["counters"]["graded"] - frames) / seconds
    board.take_lines()
    print(f"{name}: {gb:.2f} GB a day, at {fps:.0f} frames graded a second", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kind", choices=("spots", "objects", "quantity"), default="spots")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--models", type=Path, help="keeps them from one run to the next")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryDirectory(dir=options.folder.resolve()) as card,
        open_site(Path(scratch)) as site,
    ):
        model = model_file(options.kind, options.models or Path(scratch))
        board = add_board(site, options.kind, model, NO_PICTURES)
        # Only the link's folder goes there, since the simulated pins are files too.
        board.link_folder.symlink_to(card)
        site.trainer.wait_connected()
        with running([board]):
            measure("Online", board, Path(card), options.seconds)
            site.broker.kill()
            measure("Offline", board, Path(card), options.seconds)
    per_hour = sum(FleetConfig.model_fields[name].default for name in NO_PICTURES)
    tile = next(board.belt.samples(None, 1))
    gb = 24 * per_hour * len(encode_png(tile)) * 4 / 3 / 1e9  # a record holds it in base 64
    print(f"Offline, {per_hour:.0f} pictures an hour add at most {gb:.2f} GB a day")


if __name__ == "__main__":
    main()
