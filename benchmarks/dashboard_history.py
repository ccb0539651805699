"""A month of a fleet's history, written straight into SQLite as ingest would have left it."""

import random
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, text

from beltgrade_hil.fleet.belts import RECIPE
from beltgrade_hil.fleet.load_generator import SIZE_PX, Footage
from beltgrade_hil.fleet.site import model_file
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.fleet.catalogue import add_candidate
from beltgrade_trainer.fleet.recipes import create_recipe, get_recipe
from beltgrade_trainer.rollout.decisions import make_live
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.database import upsert
from beltgrade_trainer.store.measurements import Entry, entries_of, pack
from beltgrade_trainer.store.schema import (
    DAY_S,
    HOUR_S,
    MINUTE_S,
    RECENT_S,
    lab_limits,
    suppressions,
)
from beltgrade_trainer.store.totals import TOTALS
from benchmarks.trainer_store import one_second

BELTS_PER_RECIPE, DAYS = 10, 30
LOT_S = 4 * HOUR_S
VERDICTS_PER_S = 76
FRAMES_PER_RECIPE, LABELS_PER_RECIPE = 2500, 500
CLASSES = ["good", "reject"]


def belt_name(number: int) -> str:
    return f"virtual-{number + 1:03}"


def write_history(db: Connection, belts: int, now_s: int) -> None:
    footage, model = Footage(), model_file(size_px=SIZE_PX)
    first_s = (now_s - DAYS * DAY_S) // LOT_S * LOT_S
    rows: dict[Any, list[dict[str, Any]]] = {table: [] for table in schema.metadata.tables.values()}
    for number in range(belts):
        recipe = RECIPE if number < BELTS_PER_RECIPE else f"product-{number // BELTS_PER_RECIPE}"
        if number % BELTS_PER_RECIPE == 0:
            create_recipe(db, recipe, actor="qa", classes=CLASSES, reject_classes=["reject"])
            for _ in range(DAYS):
                model_id = add_candidate(
                    db, get_recipe(db, recipe), model, actor="qa", origin="file"
                )
                make_live(db, recipe, model_id)
        digest = db.scalar(schema.model_files.select())
        for table, row in belt_history(number, recipe, digest, first_s, now_s):
            rows[table].append({"board": belt_name(number)} | row)
        preview = {"image": footage.jpeg, "details": {"lanes": []}, "taken_s": now_s}
        rows[schema.previews].append({"board": belt_name(number)} | preview)
    for table, values in rows.items():
        if values:  # in the order of time, as they would have arrived
            db.execute(table.insert(), sorted(values, key=moment_of))
    db.execute(
        text("""
            INSERT INTO images SELECT id, :png FROM frames
            WHERE recipe = :recipe OR id = (SELECT max(id) FROM frames)
        """),
        {"png": footage.pngs[0], "recipe": RECIPE},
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
    """A lot every 4 hours, an uninspected stretch every hour, and each day a bag, two alarms, a
    restart and a period of rejects that were not ejected."""
    chance = random.Random(number)
    settings = {"recipe": recipe, "model": digest, "sensitivity": 0.5, "armed": True}
    for index, start_s in enumerate(range(first_s, now_s, LOT_S)):
        lot, end_s = f"P{number // BELTS_PER_RECIPE}-{index}", min(start_s + LOT_S, now_s)
        verdicts = (end_s - start_s) * VERDICTS_PER_S
        run = {"start_s": start_s, "end_s": end_s, "boot": "0" * 8, "number": index, "lot": lot}
        totals = {"passed": verdicts * 19 // 20, "ejected": verdicts // 20, "uninspected": 4}
        yield schema.runs, run | settings | totals | {"reject_classes": ["reject"]}
        for source, until_s in (("command", start_s), ("verdicts", end_s)):
            yield schema.lots, {"start_s": start_s, "end_s": until_s, "lot": lot, "source": source}
        change = {"at_s": start_s, "actor": "night shift", "action": "lot", "detail": lot}
        yield schema.audit, change | {"recipe": recipe}
        order = {"action": "lot", "actor": "night shift", "state": "done", "message": {"lot": lot}}
        yield schema.commands, order | {"created_s": start_s, "token": f"{number}-{index}"}
        for hour_s in range(start_s, end_s - HOUR_S + 1, HOUR_S):
            at_s = hour_s + chance.uniform(0, HOUR_S - 1)
            stretch = {"start_s": at_s, "end_s": at_s + 0.05, "length_mm": 25, "lot": lot}
            stretch["passed_mm"] = chance.choice([0, 25])
            yield schema.stretches, stretch | {"reason": chance.choice(["late", "no_frame"])}
        if index % 3 == 0:
            alarm = {"source": "board", "kind": "bin_full", "advice": "Empty it."}
            times = {"raised_s": start_s, "cleared_s": start_s + 200}
            yield schema.alarms, times | alarm | {"message": "The reject bin is full."}
        if index % 6 == 0:
            bag = {"id": f"B{number:03}{index:03}", "recipe": recipe, "lot": lot, "command_id": 0}
            yield schema.bags, bag | {"start_s": start_s, "end_s": start_s + 10, "actor": "qa"}
            period = {"start_s": start_s + 600, "end_s": start_s + 640, "lot": lot}
            unmeasured = {"length_mm": None, "passed_mm": 0, "reason": "not_running"}
            yield schema.stretches, period | unmeasured
            rejects = {"reason": "bin_full", "rejects": 150, "length_mm": 3840, "run_id": 0}
            yield suppressions, period | rejects
    for index in range(FRAMES_PER_RECIPE // BELTS_PER_RECIPE):
        labelled = index < LABELS_PER_RECIPE // BELTS_PER_RECIPE
        frame = {
            "taken_s": now_s - index * MINUTE_S,
            "recipe": recipe,
            "details": {"geometry": {"tile_size_px": [128, 2048]}},
        }
        frame["label"] = chance.choice(CLASSES) if labelled else None
        yield schema.frames, frame | {"reason": "random", "sha256": chance.randbytes(32).hex()}
    yield schema.boards, settings | {"name": belt_name(number), "lot": lot}


def write_tallies(db: Connection, span_s: int, first_s: int, last_s: int) -> None:
    """Millions of rows, so the database makes them itself."""
    verdicts = span_s * VERDICTS_PER_S
    others = [name for name in TOTALS if name not in ("passed", "ejected")]
    zeros = ", ".join("0" for _ in others)
    db.execute(
        text(f"""
            WITH RECURSIVE steps(offset_s) AS MATERIALIZED (
                SELECT 0 UNION ALL SELECT offset_s + {span_s} FROM steps
                WHERE offset_s + {span_s} < {LOT_S}
            )
            INSERT OR REPLACE INTO tallies
                (span_s, board, start_s, run_id, latency_max_ms, passed, ejected,
                 {", ".join(others)})
            SELECT {span_s}, board, start_s + offset_s, id, 9.5, {verdicts * 19 // 20},
                {verdicts // 25} + abs(random() % {verdicts // 50}), {zeros}
            FROM (SELECT * FROM runs WHERE start_s + {LOT_S} > {first_s} ORDER BY board, start_s)
                CROSS JOIN steps
            WHERE start_s + offset_s BETWEEN {first_s} AND {last_s}
        """)
    )


def write_present(db: Connection, now_s: int) -> None:
    """Bring a history that was kept up to date."""
    model = model_file(size_px=SIZE_PX)  # the belts', which changes whenever the learner does
    file = upsert(db, schema.model_files).values(sha256=sha256(model), data=model)
    db.execute(file.on_conflict_do_nothing())
    # These labels have been trained on, or the service would start on twenty trainings.
    done = {"cause": "labels", "actor": "qa", "state": "done", "last_label_id": 10**9}
    for recipe in db.scalars(schema.recipes.select()).all():
        db.execute(schema.trainings.insert().values(recipe=recipe, requested_s=now_s, **done))
    write_tallies(db, RECENT_S, now_s - 15 * MINUTE_S, now_s)
    write_tallies(db, MINUTE_S, now_s - HOUR_S, now_s)
    write_measurements(db)


def write_measurements(db: Connection) -> None:
    """The first recipe's belts measure both objects and a quantity. Every bag has its result."""
    entries = entries_of(one_second(random.Random(0), 5000)["outcomes"])
    means = {"broken_percent": 4, "broken_percent_low": 3, "broken_percent_high": 5}
    entries += [Entry(name, "good", "passed", 9, 9, 9 * means[name], 0, ()) for name in means]
    own = {"data": pack(entries), "last": belt_name(BELTS_PER_RECIPE - 1)}
    for span_s, from_s in zip(
        (RECENT_S, MINUTE_S, HOUR_S, DAY_S), (RECENT_S, MINUTE_S, HOUR_S, HOUR_S), strict=True
    ):
        rows = f"""
            INSERT OR IGNORE INTO measurements
            SELECT {span_s}, board, start_s - start_s % {span_s}, run_id, :data FROM tallies
            WHERE span_s = {from_s} AND board <= :last
        """
        db.execute(text(rows), own)
    limit = {"measurement": "% broken", "limit": 5, "at_or_below": "good", "above": "reject"}
    db.execute(upsert(db, lab_limits).values(recipe=RECIPE, **limit).on_conflict_do_nothing())
    db.execute(text("INSERT OR IGNORE INTO lab_measurements SELECT id, 4.2, '' FROM bags"))
