"""Recipes, their models, and how those are trained and reach the belts."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from beltgrade_trainer.store.schema.columns import Json, metadata, numbered, required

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
    # For each renaming of a class: the last label id before it, the old name, and the present one.
    required("former_classes", Json, []),
    required("created_s", Double),
)

# How a lab's measurement becomes one of a recipe's classes.
lab_limits = Table(
    "lab_limits",
    metadata,
    Column("recipe", Text, primary_key=True),
    required("measurement", Text),
    required("limit", Double),
    required("at_or_below", Text),
    required("above", Text),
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
