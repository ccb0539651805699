"""The store's tables. Times are Unix seconds on the trainer's clock, whatever a board believed."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from beltgrade_trainer.store.totals import TOTALS

metadata = MetaData()

RECENT_S, MINUTE_S, HOUR_S, DAY_S = 10, 60, 3600, 86400

# SQLite only counts up by itself in a column declared exactly INTEGER.
Id = BigInteger().with_variant(Integer, "sqlite")
Json = JSON(none_as_null=True)


def numbered(name: str, *parts: Any) -> Table:
    """A table whose ids only ever rise, so that a pruned row's id is never given out again."""
    key = Column("id", Id, primary_key=True)
    return Table(name, metadata, key, *parts, sqlite_autoincrement=True)


def required(name: str, kind: Any, default: Any = None) -> Column[Any]:
    return Column(name, kind, nullable=False, default=default)


def _totals() -> list[Column[Any]]:
    return [required(name, Double if name.endswith("_mm") else BigInteger, 0) for name in TOTALS]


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
    required("state", Text, "waiting"),  # then "done", "refused" or "expired"
    required("reason", Text, ""),
    required("token", Text),  # the id that the board sees
    required("message", Json),
    Index("commands_by_state", "state"),
    Index("commands_by_token", "token"),
)

previews = Table(
    "previews",
    metadata,
    Column("board", Text, primary_key=True),
    required("taken_s", Double),
    required("image", LargeBinary),
    required("details", Json),
)

bags = Table(
    "bags",
    metadata,
    Column("id", Text, primary_key=True),
    required("board", Text),
    required("recipe", Text),
    required("lot", Text, ""),
    required("start_s", Double),
    required("end_s", Double),
    required("actor", Text),
    required("command_id", BigInteger),
    Column("label", Text),  # the lab's result, which also goes to frames that arrive after it
    Column("labelled_by", Text),
)

frames = numbered(
    "frames",
    required("recipe", Text),
    Column("board", Text),  # none for an upload
    required("name", Text, ""),  # an upload's file name
    required("lot", Text, ""),
    Column("bag", Text),
    required("taken_s", Double),
    required("reason", Text),  # "upload", or why the board sent it, such as "random"
    required("sha256", Text),
    required("details", Json),  # the board's lane, geometry, model and grade
    Column("label", Text),  # the latest row of `labels`
    required("kept", Boolean, False),  # uploaded, in a bag, or ever labelled: never pruned
    Column("queue_rank", Integer),  # 0 is the frame most worth labelling
    Column("upload", Text),  # the id of the upload that brought it
    Index("frames_by_label", "recipe", "label"),
    Index("frames_by_content", "recipe", "sha256"),
    Index("frames_by_board", "board", "taken_s"),
    Index("frames_by_bag", "bag"),
    Index("frames_by_upload", "upload"),
)

# Objects that have a label of their own, or have been offered for one. Boxes are in pixels.
objects = numbered(
    "objects",
    required("frame_id", BigInteger),
    required("recipe", Text),
    required("box", Json),  # left, top, right, bottom
    Column("label", Text),  # the latest row of `labels`
    Column("queue_rank", Integer),  # none: it is not on offer
    required("blind", Boolean, True),  # false if it was offered because a model was unsure of it
    Index("objects_by_frame", "frame_id"),
    Index("objects_by_label", "recipe", "label", "queue_rank"),
)

# Pictures that were added together, and can be taken out together.
uploads = Table(
    "uploads",
    metadata,
    Column("id", Text, primary_key=True),
    required("recipe", Text),
    required("actor", Text),
    required("started_s", Double),
)

# Apart from `frames`, so that listing frames reads no pixels.
images = Table(
    "images",
    metadata,
    Column("frame_id", BigInteger, primary_key=True, autoincrement=False),
    required("png", LargeBinary),
)

# Features of stored frames, kept so that each frame is described once.
descriptions = Table(
    "descriptions",
    metadata,
    Column("frame_id", BigInteger, primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("data", LargeBinary),  # none when no part was in view
    Column("objects", Json),  # each one's box, and whether a frame's label is meant for it
)

# A sample of the tiles in which boards rejected something.
reject_pictures = numbered(
    "reject_pictures",
    required("recipe", Text),
    required("board", Text),
    required("lot", Text, ""),
    required("taken_s", Double),
    required("reason", Text),  # of its first reject; retention keeps so many of each
    required("details", Json),  # as in `frames`
    Column("frame_id", BigInteger),  # the copy that is trained on, once it was found to be good
    required("png", LargeBinary),
    Index("reject_pictures_by_recipe", "recipe", "reason", "id"),
    Index("reject_pictures_by_lot", "lot"),
    Index("reject_pictures_by_time", "taken_s"),
)

# What was rejected in each: spots, objects, or the whole tile.
rejects = numbered(
    "rejects",
    required("picture_id", BigInteger),
    required("reason", Text),
    required("grade", Json),
    Column("action", Text),
    Column("suppressed_by", Text),
    Column("good_as", Text),  # the class that it has, by the word of `good_by`
    Column("good_by", Text),
    Index("rejects_by_picture", "picture_id"),
)

labels = numbered(
    "labels",
    required("frame_id", BigInteger),
    required("recipe", Text),
    Column("label", Text),  # none takes the label away
    Column("previous", Text),
    # "person", "lab", "lab limit", "upload", "gallery", "belt", "rename" or "undo"
    required("source", Text),
    Column("undoes", BigInteger),
    required("actor", Text),
    required("at_s", Double),
    Column("object_id", BigInteger),  # none: the label is the whole frame's
    Column("batch", Text),  # shared by labels that were given at once, and are undone at once
    Index("labels_by_frame", "frame_id"),
    Index("labels_by_batch", "batch"),
    Index("labels_by_recipe", "recipe", "id"),
)

vectors = numbered(
    "vectors",
    required("recipe", Text),
    required("fingerprint", Text),
    required("board", Text),
    required("taken_s", Double),
    required("data", LargeBinary),
    Column("geometry", Json),  # none if the board did not say
    Index("vectors_by_recipe", "recipe", "fingerprint", "id"),
)

recipes = Table(
    "recipes",
    metadata,
    Column("name", Text, primary_key=True),
    required("preset", Text),
    required("classes", Json),
    required("reject_classes", Json),
    required("automatic", Boolean, False),
    required("trial_frames", Integer),  # compared in shadow, and again on the first belt
    Column("live_model_id", BigInteger),
    required("limits", Json, []),  # such as "length_mm<4.5"
    Column("backbone", Json),  # its file's name and its block, or {} for none, or null if never set
    required("former_names", Json, []),  # runs, labels and the audit log keep the name of their day
    required("created_s", Double),
)

models = numbered(
    "models",
    required("recipe", Text),
    required("sha256", Text),
    # "candidate", "rolling out", "live", "retired", "rolled back", "rejected" or "superseded"
    required("state", Text),
    required("origin", Text),  # "file", "settings", or a training's cause
    required("actor", Text),
    required("created_s", Double),
    required("summary", Json),
    Column("comparison", Json),
    required("trained_on", Json),  # frame ids
    Index("models_by_recipe", "recipe", "id"),
    Index("models_by_hash", "sha256"),
)

model_files = Table(
    "model_files",
    metadata,
    Column("sha256", Text, primary_key=True),
    required("data", LargeBinary),
)

trainings = numbered(
    "trainings",
    required("recipe", Text),
    required("cause", Text),  # "labels", "drift", "request" or "good product"
    required("actor", Text),
    required("state", Text, "waiting"),  # then "running", and "done" or "failed"
    required("message", Text, ""),
    required("requested_s", Double),
    Column("finished_s", Double),
    required("last_label_id", BigInteger, 0),
    Column("model_id", BigInteger),
    Index("trainings_by_recipe", "recipe", "id"),
)

# Somebody's word that a belt is running good product, and how far the trainer is with learning it.
learnings = numbered(
    "learnings",
    required("recipe", Text),
    required("board", Text),
    required("actor", Text),
    # "switching", "gathering", and then "gathered", "failed" or "cancelled"
    required("state", Text),
    required("message", Text, ""),
    required("started_s", Double),
    required("wanted", Integer),  # frames, spread over `window_s`
    required("window_s", Double),
    required("frame_ids", Json),
    required("token", Text),  # the board takes it for a bag's id
    required("command_id", BigInteger),  # the latest that it sent
    Column("training_id", BigInteger),
    Index("learnings_by_recipe", "recipe", "id"),
)

rollouts = numbered(
    "rollouts",
    required("recipe", Text),
    required("model_id", BigInteger),
    Column("previous_model_id", BigInteger),
    # "shadow", "one belt", "all", and then "done", "rolled back" or "cancelled"
    required("stage", Text),
    required("message", Text, ""),  # what it is waiting for, or why it ended
    Column("first_board", Text),
    Column("approved_by", Text),
    Column("approved_s", Double),
    required("accept_rate_change", Boolean, False),
    required("evidence", Json),  # by stage: both models' rejects on the same frames
    required("started_s", Double),
    Column("ended_s", Double),
    Index("rollouts_by_recipe", "recipe", "id"),
)

deployments = Table(
    "deployments",
    metadata,
    Column("board", Text, primary_key=True),
    Column("counter", BigInteger, primary_key=True),
    required("recipe", Text),
    Column("model", Text),  # none: collect only
    Column("shadow", Text),
    required("message", Json),
    Column("rollout_id", BigInteger),
    Column("boot", Text),  # of the board, at the time
    required("created_s", Double),
    required("state", Text, "sent"),  # then the state of the board's latest RolloutRecord
    required("reason", Text, ""),
    Column("comparison", Json),
    Column("answered_s", Double),
    Column("answer_boot", Text),  # which record said so
    Column("answer_seq", BigInteger),
    Index("deployments_by_rollout", "rollout_id", "state"),
)

audit = numbered(
    "audit",
    required("at_s", Double),
    required("actor", Text),
    required("action", Text),
    Column("board", Text),
    Column("recipe", Text),
    required("detail", Text, ""),
    Index("audit_by_time", "at_s"),
    Index("audit_by_board", "board", "at_s"),
)
