"""What a fleet costs the trainer: ingest, uploads, retention, disk and backups.

    python -m benchmarks.trainer_store [URL]

It uses SQLite, or the empty PostgreSQL database at URL, which it leaves full. Messages go straight
to ingest, with no broker, in the batches that `serve` would gather.
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from beltgrade.images import encode_png
from beltgrade_edge.outbox.batches import batch_fields
from beltgrade_protocol.live import Health
from beltgrade_protocol.records import VerdictRecord
from beltgrade_protocol.verdict import BeltVerdict, Settings
from beltgrade_trainer.ingest.intake import Arrival, Intake
from beltgrade_trainer.ingest.pump import BATCH_MESSAGES, GATHER_S, Pump
from beltgrade_trainer.labels.uploads import upload_folder
from beltgrade_trainer.settings import TrainerSettings
from beltgrade_trainer.store.backup import back_up, restore
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.retention import prune

BELTS, VERDICTS_PER_S, LIVE_S, BACKLOG_S = 200, 76, 10, 20_000
IMAGES, IMAGE_PX = (15, 1000, 20_000), 64
LENGTH_MM, OBJECTS_PER_S = 13.2, 500
SETTINGS = Settings(
    recipe="rice", model="ab" * 32, reject_classes=("broken",), lot="lot 1", armed=True
)


def one_second(chance: random.Random, objects: int = 0) -> dict[str, Any]:
    """Of bulk product, or of so many grains."""
    verdicts, count = [], objects or VERDICTS_PER_S
    for n in range(count):
        reject = chance.random() < 0.05
        length_mm = (3.5 if reject else 6.5) * chance.lognormvariate(0, 0.12)
        sizes = {"length_mm": length_mm, "width_mm": chance.gauss(2, 0.15), "area_mm2": length_mm}
        verdicts.append(
            BeltVerdict(
                measurements=sizes if objects else {},
                lane=0,
                start_mm=n * LENGTH_MM,
                end_mm=(n + 1) * LENGTH_MM,
                time_ns=10**9 + n * 10**9 // count,
                label="broken" if reject else "good",
                score=chance.uniform(0.5, 1),
                reject=reject,
                reason="class" if reject else None,
                action="fired" if reject else "passed",
                nozzle=0,
                frame=n,
                settings=SETTINGS,
            )
        )
    return batch_fields(verdicts, count * LENGTH_MM)


class Fleet:
    def __init__(self, objects: int = 0) -> None:
        self._chance = random.Random(0)
        self._seconds = [one_second(self._chance, objects) for _ in range(50)]
        self._epoch_s = time.time() - 2 * BACKLOG_S

    def messages(self, board: str, second: int) -> list[Arrival]:
        """Its health and its verdicts."""
        sender = {"board": board, "boot": "0" * 16, "clock": "0" * 16, "at_s": second + 1}
        fields = self._chance.choice(self._seconds) | sender | {"start_s": second}
        both = (
            Health(state="sorting", **sender),
            VerdictRecord(seq=second, run=0, wall_s=0, **fields),
        )
        return [Arrival(one.topic, one.encode(), self._epoch_s + second + 1) for one in both]

    def live(self, name: str, belts: int) -> list[Arrival]:
        boards = [f"{name}-{number}" for number in range(belts)]
        return [one for s in range(LIVE_S) for board in boards for one in self.messages(board, s)]


@contextmanager
def timed(what: str, figure: Callable[[float], str] = "{:.2f} s".format) -> Iterator[None]:
    wall_s, own_s = time.perf_counter(), time.process_time()
    yield
    wall_s, own_s = time.perf_counter() - wall_s, time.process_time() - own_s
    print(f"{what}: {figure(wall_s)} by the clock, {figure(own_s)} by processor time", flush=True)


def ingest(store: Store, fleet: Fleet) -> int:
    """Returns how many records it has stored."""
    intake, stored = Intake(store), 0

    def feed(arrivals: list[Arrival], size: int) -> int:
        batches = (arrivals[first : first + size] for first in range(0, len(arrivals), size))
        return sum(intake(batch).counts["stored"] for batch in batches)

    stored += feed(fleet.live("warm", 1), 2)
    for belts in (1, 20, BELTS):
        live = fleet.live(f"of{belts}", belts)
        with timed(f"{belts} belts, share of one core", lambda s: f"{s / LIVE_S:.1%}"):
            stored += feed(live, max(2, round(2 * belts * GATHER_S)))
    live = Fleet(OBJECTS_PER_S).live("grains", BELTS)
    with timed(f"{BELTS} belts of objects, share of one core", lambda s: f"{s / LIVE_S:.1%}"):
        stored += feed(live, round(2 * BELTS * GATHER_S))
    backlog = [fleet.messages("warm-0", LIVE_S + second)[1] for second in range(BACKLOG_S)]
    with timed("one belt's backlog", lambda s: f"{BACKLOG_S / s:,.0f} records/s"):
        stored += feed(backlog, BATCH_MESSAGES)
    assert stored == (2 + 20 + 2 * BELTS) * LIVE_S + BACKLOG_S
    return stored


def workers(settings: TrainerSettings, fleet: Fleet, count: int) -> None:
    """Every belt has sent ten seconds at once, through real worker processes."""
    receipts, done = [], []

    def push(arrivals: list[Arrival]) -> None:
        done.clear()
        for topic, payload, _ in arrivals:
            pump.put(SimpleNamespace(topic=topic, payload=payload, ack=lambda: done.append(1)))
        while len(done) < len(arrivals):
            time.sleep(0.005)

    shared = settings.model_copy(update={"ingest_workers": count})
    with closing(Pump(shared, receipts.append)) as pump:
        push(fleet.live(f"warm{count}", 20))
        arrivals = fleet.live(f"by{count}", BELTS)
        start_s = time.perf_counter()
        push(arrivals)
        rate = BELTS * LIVE_S / (time.perf_counter() - start_s)
    assert sum(receipt.counts["stored"] for receipt in receipts) == (20 + BELTS) * LIVE_S
    print(f"{count} ingest workers, flat out: {rate:,.0f} belts' worth by the clock", flush=True)


def uploads(store: Store, folder: Path) -> None:
    chance = np.random.default_rng(0)
    for count in IMAGES:
        for number in range(count):
            path = folder / str(count) / ("good", "bad")[number % 2] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_png(chance.integers(0, 256, (IMAGE_PX, IMAGE_PX), np.uint8)))
        with timed(f"uploading {count:,} labelled images"):
            upload_folder(store, f"set {count}", folder / str(count), actor="benchmark")


def main() -> None:
    url = sys.argv[1] if sys.argv[1:] else None
    with tempfile.TemporaryDirectory() as scratch:
        folder, fleet = Path(scratch), Fleet()
        settings, file = TrainerSettings(folder=folder, database=url), folder / "backup"
        store = Store(settings.database_url)
        stored = ingest(store, fleet)
        if not url:
            store.close()
            daily_mb = settings.sqlite_file.stat().st_size / 1e6 / stored * 86_400
            print(f"disk: {daily_mb:.0f} MB for each belt and day, before any pruning")
        for count in (1, 2, 4) if url else (1,):
            workers(settings, fleet, count)
        uploads(store, folder)
        with timed("backup", lambda s: f"{file.stat().st_size / 1e6 / s:.0f} MB/s"):
            back_up(store, settings, file, actor="benchmark")
        size_mb = file.stat().st_size / 1e6
        with timed(f"restoring {size_mb:.0f} MB into SQLite", lambda s: f"{size_mb / s:.0f} MB/s"):
            restore(file, TrainerSettings(folder=folder / "new"), actor="benchmark")
        with timed("retention, with nothing due"):
            list(prune(store, settings.retention, time.time() - 2 * BACKLOG_S))
        with timed("retention", lambda s: f"{deleted / s:,.0f} rows/s"):
            deleted = sum(prune(store, settings.retention, time.time() + 2 * 86_400))


if __name__ == "__main__":
    main()
