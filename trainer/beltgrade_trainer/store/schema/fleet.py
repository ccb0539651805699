"""Boards as they are now, what they have sent, and what they are told."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from beltgrade_trainer.store.schema.columns import Json, metadata, numbered, required

boards = Table(
    "boards",
    metadata,
    Column("name", Text, primary_key=True),
    required("online", Boolean, False),  # false after its last will, or a few seconds of silence
    required("retired", Boolean, False),
    required("seen_s", Double, 0),
    Column("boot", Text),
    Column("recipe", Text),
    required("lot", Text, ""),
    required("armed", Boolean, False),
    Column("model", Text),  # SHA-256 of the model that it sorts with
    Column("sensitivity", Double),
    required("counter_seen", BigInteger, 0),  # the last deployment that it has dealt with
    required("counter_sent", BigInteger, 0),
    Column("status", Json),  # its latest Status and Health messages
    Column("health", Json),
)

# A board's monotonic clocks: one for each time that it was switched on.
clocks = Table(
    "clocks",
    metadata,
    Column("board", Text, primary_key=True),
    Column("clock", Text, primary_key=True),
    required("epoch_s", Double),  # the time at which it read zero, as `TrainerClock.steady_s`
    required("measured", Boolean),  # false: never seen online, so epoch_s is an estimate
)

# One row, which store/clock.py explains.
trainer_clock = Table(
    "trainer_clock",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    required("boot", Text),  # of the machine whose monotonic clock this is
    required("monotonic_s", Double),
    required("at_s", Double),
    required("skips", Json),
)

# Unbroken ranges of the records that are stored. A repeat is known by these, however late it is.
received = Table(
    "received",
    metadata,
    Column("board", Text, primary_key=True),
    Column("boot", Text, primary_key=True),
    Column("last", BigInteger, primary_key=True),
    required("first", BigInteger),
    Column("first_s", Double),  # the times of its first and last boot or verdict record, if any
    Column("last_s", Double),
    sqlite_with_rowid=False,
)

# Kept for a while, for finding out what is wrong with a board.
refused_records = Table(
    "refused_records",
    metadata,
    Column("board", Text, primary_key=True),
    Column("boot", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    required("stored_s", Double),
    required("payload", LargeBinary),  # as it was sent, zlib-compressed
)

# Records that a full spool dropped, or that the trainer refused.
losses = numbered(
    "losses",
    required("board", Text),
    required("kind", Text),
    required("records", BigInteger),
    required("reason", Text),
    required("end_s", Double),
)

calibrations = Table(
    "calibrations",
    metadata,
    Column("board", Text, primary_key=True),
    required("at_s", Double),
    required("payload", LargeBinary),  # its latest CalibrationRecord
)

previews = Table(
    "previews",
    metadata,
    Column("board", Text, primary_key=True),
    required("taken_s", Double),
    required("image", LargeBinary),
    required("details", Json),
)

throughputs = Table(
    "throughputs",
    metadata,
    Column("board", Text, primary_key=True),
    required("kg_per_h", Double),
)

alarms = numbered(
    "alarms",
    Column("board", Text),
    Column("recipe", Text),
    required("source", Text),  # "board" or "trainer"
    required("kind", Text),
    required("severity", Text, "warning"),  # or "fault", if it has shut the valves
    required("message", Text),
    required("advice", Text),
    required("raised_s", Double),
    Column("cleared_s", Double),
    Column("acknowledged_s", Double),
    Column("acknowledged_by", Text),
    Index("alarms_by_board", "board", "raised_s"),
    Index("alarms_by_state", "cleared_s", "board"),
)

commands = numbered(
    "commands",
    required("board", Text),
    required("action", Text),
    required("actor", Text),
    required("created_s", Double),
    required("state", Text, "waiting"),  # then "done", "refused", "expired" or "cancelled"
    required("reason", Text, ""),
    required("token", Text),  # the id that the board sees
    required("message", Json),
    Index("commands_by_state", "state"),
    Index("commands_by_token", "token"),
)
