"""What became of the belt, from which reports and charts are made."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    text,
)

from beltgrade_trainer.store.schema.columns import Json, metadata, numbered, required
from beltgrade_trainer.store.totals import TOTALS

RECENT_S, MINUTE_S, HOUR_S, DAY_S = 10, 60, 3600, 86400


def _totals() -> list[Column[Any]]:
    return [required(name, Double if name.endswith("_mm") else BigInteger, 0) for name in TOTALS]


# A new run starts whenever any of the settings below changes, or the board restarts.
runs = numbered(
    "runs",
    required("board", Text),
    required("boot", Text),
    required("number", BigInteger),  # within the boot
    required("start_s", Double),
    required("end_s", Double),
    required("time_estimated", Boolean, False),
    Column("recipe", Text),
    required("lot", Text, ""),
    Column("model", Text),
    Column("sensitivity", Double),
    required("reject_classes", Json),
    required("armed", Boolean),
    required("dry_run", Boolean, False),
    required("counts_unfamiliar", Boolean, False),  # a board of release 0.2.0 does not
    # On the odometer. With the totals, these show a verdict that is missing or counted twice.
    Column("first_mm", Double),
    Column("last_mm", Double),
    Column("starts_sum_mm", Double),  # of every listed verdict's start
    *_totals(),
    Index("runs_by_number", "board", "boot", "number", unique=True),
    Index("runs_by_board", "board", "end_s"),
    Index("runs_by_end", "end_s"),
    Index("runs_by_lot", "lot"),
)

# Each row is a board's word that it was on a lot, or on none (""), from `start_s` to `end_s`.
lots = numbered(
    "lots",
    required("board", Text),
    required("lot", Text),
    required("source", Text),  # a run's "verdicts", an obeyed "command", "status" or "record"
    required("start_s", Double),
    required("end_s", Double),
    Column("run_id", BigInteger),
    Column("boot", Text),  # these two come with a status, which also adds a row for arming
    Column("armed", Boolean),
    Index("lots_by_run", "run_id", unique=True),
    Index("lots_by_board", "board", "start_s"),
    Index("lots_by_end", "end_s"),
    Index("lots_by_name", "lot"),
)


def _by_period(name: str, *columns: Column[Any], long_rows: bool = False) -> Table:
    key = {"span_s": Integer, "board": Text, "start_s": BigInteger, "run_id": BigInteger}
    keys: list[Column[Any]] = [Column(n, kind, primary_key=True) for n, kind in key.items()]
    return Table(name, metadata, *keys, *columns, sqlite_with_rowid=long_rows)


# A run's totals again: by the hour, by the minute, and for a short while by ten seconds.
tallies = _by_period("tallies", *_totals(), required("latency_max_ms", Double, 0))

# The rejects among them that had any reason but the usual one.
reject_reasons = _by_period(
    "reject_reasons",
    Column("reason", Text, primary_key=True),
    required("rejects", BigInteger),
    required("length_mm", Double),
)

# What was measured in them, if anything, and by the day too. store/measurements.py has the format.
measurements = _by_period("measurements", required("data", LargeBinary), long_rows=True)

_single = text("start_mm IS NOT NULL")

# Belt that nobody judged: what a board reported as uninspected, and what it never reported.
stretches = numbered(
    "stretches",
    required("board", Text),
    Column("run_id", BigInteger),  # these three are unknown for a gap in the records
    Column("start_mm", Double),
    Column("length_mm", Double),
    required("lot", Text, ""),
    required("start_s", Double),
    required("end_s", Double),
    # The board's own reason. For a gap: "not_running", "unclean_stop", "records_lost", or
    # "records_missing", which shrinks if the records still come. A time in which two boards
    # used one name is a gap too, "shared_name", since either one's records hide the other's gaps.
    required("reason", Text),
    required("passed_mm", Double, 0),  # the part of `length_mm` that was not ejected
    # Set on a row that stands for many old ones, of one run, reason and hour. It has their summed
    # lengths and no `start_mm`, and its times run from the first of them to the last.
    Column("pieces", BigInteger),
    Column("duration_s", Double),
    Index("stretches_to_merge", "board", "end_s", sqlite_where=_single, postgresql_where=_single),
    Index("stretches_by_board", "board", "end_s"),
    Index("stretches_by_end", "end_s"),
    Index("stretches_by_lot", "lot"),
)

# It holds all that a report sums, so that a month of a fleet is summed without reading its rows.
_amounts = stretches.c["start_s", "length_mm", "passed_mm", "pieces", "duration_s"]
Index("stretches_by_reason", *stretches.c["reason", "board", "end_s"], *_amounts)

# Periods in which rejects were found but not ejected, for one reason.
suppressions = numbered(
    "suppressions",
    required("board", Text),
    required("run_id", BigInteger),
    required("lot", Text),
    required("reason", Text),
    required("start_s", Double),
    required("end_s", Double),
    required("rejects", BigInteger),
    required("length_mm", Double),
    Index("suppressions_by_run", "run_id", "reason", "end_s"),
    Index("suppressions_by_end", "end_s"),
    Index("suppressions_by_lot", "lot"),
)
