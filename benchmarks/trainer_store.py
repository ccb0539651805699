"""What a fleet costs the trainer: processor time, catching up, disk and backups, on SQLite.

    python -m benchmarks.trainer_store

Messages go straight to ingest, with no broker, in the batches that `serve` would gather.
"""

import random
import tempfile
import time
from pathlib import Path

from beltgrade_edge import records as loop
from beltgrade_edge.link.batches import batch_fields
from beltgrade_edge.link.live import Health
from beltgrade_edge.link.records import VerdictRecord
from beltgrade_trainer.ingest.intake import Arrival, Intake
from beltgrade_trainer.ingest.pump import BATCH_MESSAGES, GATHER_S
from beltgrade_trainer.settings import Settings
from beltgrade_trainer.store.backup import back_up
from beltgrade_trainer.store.database import Store

BELTS, VERDICTS_PER_S, LIVE_S, BACKLOG_S = 200, 76, 10, 20_000
LENGTH_MM = 13.2
SETTINGS = loop.Settings("rice", "ab" * 32, ("broken",), 0.5, "lot 1", armed=True)


def one_second(chance: random.Random) -> dict[str, object]:
    verdicts = []
    for n in range(VERDICTS_PER_S):
        reject = chance.random() < 0.05
        verdicts.append(
            loop.BeltVerdict(
                lane=0,
                start_mm=n * LENGTH_MM,
                end_mm=(n + 1) * LENGTH_MM,
                time_ns=10**9 + n * 10**9 // VERDICTS_PER_S,
                judgement="class",
                label="broken" if reject else "good",
                score=chance.uniform(0.5, 1),
                reject=reject,
                unfamiliar=False,
                uninspected_reason=None,
                action="fired" if reject else "passed",
                suppressed_reason=None,
                nozzle=0,
                frame=n,
                source=None,
                settings=SETTINGS,
            )
        )
    return batch_fields(verdicts, VERDICTS_PER_S * LENGTH_MM)


def main() -> None:
    chance = random.Random(0)
    seconds = [one_second(chance) for _ in range(50)]

    def messages(belt: int, second: int) -> list[Arrival]:
        sender = {"board": f"belt-{belt}", "boot": "0" * 16, "clock": "0" * 16, "at_s": second + 1}
        fields = chance.choice(seconds) | sender | {"start_s": second}
        both = (
            Health(state="sorting", **sender),
            VerdictRecord(seq=second, run=0, wall_s=0, **fields),
        )
        return [Arrival(one.topic, one.encode(), 1.8e9 + second) for one in both]

    def processor_s(arrivals: list[Arrival], size: int) -> float:
        start_s = time.process_time()
        for first in range(0, len(arrivals), size):
            assert not intake(arrivals[first : first + size]).counts["refused"]
        return time.process_time() - start_s

    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(folder=Path(folder))
        store = Store(settings.database_url)
        intake = Intake(store)
        live = [one for s in range(LIVE_S) for belt in range(BELTS) for one in messages(belt, s)]
        share = processor_s(live, round(2 * BELTS * GATHER_S)) / LIVE_S
        print(f"{BELTS} belts at {VERDICTS_PER_S} verdicts/s: {share:.0%} of one core")

        backlog = [messages(0, LIVE_S + second)[1] for second in range(BACKLOG_S)]
        rate = BACKLOG_S / processor_s(backlog, BATCH_MESSAGES)
        print(f"a backlog: {rate:,.0f} records per processor second")

        start_s = time.process_time()
        back_up(store, settings, Path(folder) / "backup", actor="benchmark")
        backup_s = time.process_time() - start_s
        store.close()
        size_mb = settings.sqlite_file.stat().st_size / 1e6
        daily_mb = size_mb / (BELTS * LIVE_S + BACKLOG_S) * 86_400
        print(f"disk: {daily_mb:.0f} MB for each belt and day of single verdicts")
        print(f"backup: {size_mb / backup_s:.0f} MB per processor second")


if __name__ == "__main__":
    main()
