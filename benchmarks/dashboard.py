"""How long each dashboard page waits for its data, with 200 belts and 30 days of history.

    python -m benchmarks.dashboard

The history is written straight into SQLite, at the size that ingest would leave it (0.6 GB,
which takes a few minutes). A real `beltgrade serve` then answers over HTTP. A page's time is
the sum of all the requests that it makes, one after the other.
"""

import argparse
import io
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx
from PIL import Image
from sqlalchemy import Connection, text

from beltgrade.images import encode_png
from beltgrade.model_file import model_bytes
from beltgrade.training import train_frames
from beltgrade_hil.belt import Belt, BeltSpec
from beltgrade_hil.fleet.mosquitto import free_port
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_trainer.catalogue import add_candidate
from beltgrade_trainer.recipes import create_recipe, get_recipe
from beltgrade_trainer.rollout.decisions import make_live
from beltgrade_trainer.settings import read_settings
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import DAY_S, HOUR_S, MINUTE_S, RECENT_S
from beltgrade_trainer.web.accounts import Accounts

BELTS, BELTS_PER_RECIPE, DAYS = 200, 10, 30
LOT_S = 4 * HOUR_S
VERDICTS_PER_S = 76
FRAMES_PER_RECIPE, LABELS_PER_RECIPE = 2500, 500
CLASSES = ["good", "reject"]
TARGET_MS = 300
ROUNDS = 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="keep the history here, to measure again soon")
    with tempfile.TemporaryDirectory() as scratch:
        folder = parser.parse_args().data or Path(scratch)
        folder.mkdir(exist_ok=True)
        is_new = not (folder / "fleet.db").exists()
        with closing(Store(read_settings(folder).database_url)) as store:
            if is_new:
                with store.write() as db:
                    write_history(db, int(time.time()))
            with store.write() as db:
                write_present(db, int(time.time()))
            accounts = Accounts(store)
            user_id = accounts.add(f"benchmark {time.time_ns()}", "viewer", actor="benchmark")
            token = accounts.create_token(user_id, "benchmark", "viewer", actor="benchmark")
        print(f"{(folder / 'fleet.db').stat().st_size / 1e9:.1f} GB of history")
        with serving(folder, token) as client:
            slowest_ms = max([measure(client, *page) for page in pages().items()])
    print(f"slowest page: {slowest_ms:.0f} ms (target: under {TARGET_MS} ms)")


def pages() -> dict[str, list[str]]:
    def window(length_s: int) -> str:
        end_s = time.time() - 17 * MINUTE_S  # not on the hour, which would be the easy case
        start, end = (datetime.fromtimestamp(at_s, UTC) for at_s in (end_s - length_s, end_s))
        return f"reports/shift?start={start:%FT%R}&end={end:%FT%R}&limit=200"

    belt = ["belts/belt-007", "belts/belt-007/trade-off", "belts/belt-007/texture"]
    return {
        "fleet": ["belts", "alarms/open", "trends?period=5m"],
        "fleet, 1 h trends": ["belts", "alarms/open", "trends?period=1h"],
        "belt, 24 h": [*belt, "belts/belt-007/chart?period=24h"],
        "belt, 30 days": [*belt, "belts/belt-007/chart?period=30d"],
        "label": ["recipes", "queue?recipe=product-0"],
        "label history": ["recipes", "labels?recipe=product-0"],
        "lab": ["bags?limit=200"],
        "models": ["recipes", "models?recipe=product-0"],
        "lots": ["lots"],
        "lot report": ["reports/lot?lot=P0-90&limit=200"],
        "shift report, 8 h": ["belts", window(8 * HOUR_S)],
        "shift report, 24 h": ["belts", window(DAY_S)],
        "shift report, 30 days of one belt": ["belts", window(DAYS * DAY_S) + "&board=belt-007"],
        "shift report, 30 days": ["belts", window(DAYS * DAY_S)],
        "alarm history": ["alarms?limit=50"],
        "audit log, searched in vain": ["audit?limit=50&search=nobody"],
    }


def measure(client: httpx.Client, page: str, routes: list[str]) -> float:
    times_ms = []
    for _ in range(ROUNDS + 1):
        start_s = time.perf_counter()
        size = sum(len(client.get(route).raise_for_status().content) for route in routes)
        times_ms.append(1000 * (time.perf_counter() - start_s))
    first_ms, *later_ms = times_ms
    median_ms = statistics.median(later_ms)
    print(
        f"{page:36}{median_ms:5.0f} ms median{max(later_ms):6.0f} worst"
        f"{first_ms:6.0f} first{size / 1000:6.0f} kB"
    )
    return median_ms


@contextmanager
def serving(folder: Path, token: str) -> Iterator[httpx.Client]:
    port = free_port()
    (folder / "trainer.toml").write_text("embedded_broker_port = 0\n")
    command = [sys.executable, "-m", "beltgrade", "serve", str(folder), "--port", str(port)]
    headers = {"Authorization": f"Bearer {token}"}
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as service,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api/", headers=headers, timeout=120) as web,
    ):

        def answers() -> bool:
            try:
                return web.get("session").is_success
            except httpx.ConnectError:
                return False

        try:
            wait_for(answers, "the service to start")
            yield web
        finally:
            service.terminate()


def write_history(db: Connection, now_s: int) -> None:
    belt = Belt(BeltSpec())
    frames, labels = belt.labelled(10)
    model = model_bytes(train_frames(frames, labels, reject_classes=["reject"]))
    jpeg = io.BytesIO()
    Image.fromarray(frames[0][:, :1024]).save(jpeg, "JPEG", quality=60)
    first_s = (now_s - DAYS * DAY_S) // LOT_S * LOT_S
    rows: dict[Any, list[dict[str, Any]]] = {table: [] for table in schema.metadata.tables.values()}
    for number in range(BELTS):
        recipe = f"product-{number // BELTS_PER_RECIPE}"
        if number % BELTS_PER_RECIPE == 0:
            create_recipe(db, recipe, actor="qa", classes=CLASSES, reject_classes=["reject"])
            for _ in range(DAYS):
                model_id = add_candidate(
                    db, get_recipe(db, recipe), model, actor="qa", origin="file"
                )
                make_live(db, recipe, model_id)
        digest = db.scalar(schema.model_files.select())
        for table, row in belt_history(number, recipe, digest, first_s, now_s):
            rows[table].append({"board": f"belt-{number:03}"} | row)
        preview = {"image": jpeg.getvalue(), "details": {"lanes": []}, "taken_s": now_s}
        rows[schema.previews].append({"board": f"belt-{number:03}"} | preview)
    for table, values in rows.items():
        if values:  # in the order of time, as they would have arrived
            db.execute(table.insert(), sorted(values, key=moment_of))
    db.execute(
        text("INSERT INTO images SELECT id, :png FROM frames WHERE recipe = 'product-0'"),
        {"png": encode_png(frames[0][:, :512])},
    )
    db.execute(
        text("""
            INSERT INTO labels (frame_id, recipe, label, source, actor, at_s)
            SELECT id, recipe, label, 'person', 'qa', taken_s FROM frames WHERE label IS NOT NULL
        """)
    )
    for span_s in (HOUR_S, MINUTE_S):
        write_tallies(db, span_s, first_s, now_s)


def moment_of(row: dict[str, Any]) -> float:
    return float(next((value for key, value in row.items() if key.endswith("_s")), 0))


def belt_history(
    number: int, recipe: str, digest: str, first_s: int, now_s: int
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """A lot every 4 hours, an uninspected stretch every hour, and a bag and two alarms a day."""
    chance = random.Random(number)
    settings = {"recipe": recipe, "model": digest, "sensitivity": 0.5, "armed": True}
    for index, start_s in enumerate(range(first_s, now_s, LOT_S)):
        lot, end_s = f"P{number // BELTS_PER_RECIPE}-{index}", min(start_s + LOT_S, now_s)
        verdicts = (end_s - start_s) * VERDICTS_PER_S
        run = {"start_s": start_s, "end_s": end_s, "boot": "0" * 8, "number": index, "lot": lot}
        totals = {"passed": verdicts * 19 // 20, "ejected": verdicts // 20, "uninspected": 4}
        yield schema.runs, run | settings | totals | {"reject_classes": ["reject"]}
        change = {"at_s": start_s, "actor": "night shift", "action": "lot", "detail": lot}
        yield schema.audit, change | {"recipe": recipe}
        for hour_s in range(start_s, end_s - HOUR_S + 1, HOUR_S):
            at_s = hour_s + chance.uniform(0, HOUR_S - 1)
            stretch = {"start_s": at_s, "end_s": at_s + 0.05, "length_mm": 25, "lot": lot}
            yield schema.stretches, stretch | {"reason": chance.choice(["late", "no_frame"])}
        if index % 3 == 0:
            alarm = {"source": "board", "kind": "bin_full", "advice": "Empty it."}
            times = {"raised_s": start_s, "cleared_s": start_s + 200}
            yield schema.alarms, times | alarm | {"message": "The reject bin is full."}
        if index % 6 == 0:
            bag = {"id": f"B{number:03}{index:03}", "recipe": recipe, "lot": lot, "command_id": 0}
            yield schema.bags, bag | {"start_s": start_s, "end_s": start_s + 10, "actor": "qa"}
    for index in range(FRAMES_PER_RECIPE // BELTS_PER_RECIPE):
        labelled = index < LABELS_PER_RECIPE // BELTS_PER_RECIPE
        frame = {
            "taken_s": now_s - index * MINUTE_S,
            "recipe": recipe,
            "details": {"geometry": {"tile_size_px": [128, 512]}},
        }
        frame["label"] = chance.choice(CLASSES) if labelled else None
        yield schema.frames, frame | {"reason": "random", "sha256": chance.randbytes(32).hex()}
    yield schema.boards, settings | {"name": f"belt-{number:03}", "lot": lot}


def write_tallies(db: Connection, span_s: int, first_s: int, last_s: int) -> None:
    """Millions of rows, so the database makes them itself."""
    verdicts = span_s * VERDICTS_PER_S
    zeros = ", ".join(name for name in schema.TOTALS if name not in ("passed", "ejected"))
    db.execute(
        text(f"""
            WITH RECURSIVE steps(offset_s) AS MATERIALIZED (
                SELECT 0 UNION ALL SELECT offset_s + {span_s} FROM steps
                WHERE offset_s + {span_s} < {LOT_S}
            )
            INSERT OR REPLACE INTO tallies
                (span_s, board, start_s, run_id, latency_max_ms, passed, ejected, {zeros})
            SELECT {span_s}, board, start_s + offset_s, id, 9.5, {verdicts * 19 // 20},
                {verdicts // 25} + abs(random() % {verdicts // 50}), {", ".join("0" * 8)}
            FROM (SELECT * FROM runs WHERE start_s + {LOT_S} > {first_s} ORDER BY board, start_s)
                CROSS JOIN steps
            WHERE start_s + offset_s BETWEEN {first_s} AND {last_s}
        """)
    )


def write_present(db: Connection, now_s: int) -> None:
    """Keep the belts looking alive for as long as the measuring takes."""
    health = {"state": "sorting", "frames_per_s": 76, "latency_p99_ms": 9.5, "budget_ms": 13.2}
    db.execute(schema.boards.update().values(online=True, seen_s=now_s + HOUR_S, health=health))
    # These labels have been trained on, or the service would start on twenty trainings.
    done = {"cause": "labels", "actor": "qa", "state": "done", "last_label_id": 10**9}
    for recipe in db.scalars(schema.recipes.select()).all():
        db.execute(schema.trainings.insert().values(recipe=recipe, requested_s=now_s, **done))
    write_tallies(db, RECENT_S, now_s - 15 * MINUTE_S, now_s + 5 * MINUTE_S)
    write_tallies(db, MINUTE_S, now_s - HOUR_S, now_s + 5 * MINUTE_S)


if __name__ == "__main__":
    main()
