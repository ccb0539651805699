"""The fleet's records, labels, models and audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
APPEND_ONLY = ("audit", "labels", "model_files")


def upgrade() -> None:
    op.create_table(
        "boards",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("online", sa.Boolean, nullable=False),
        sa.Column("retired", sa.Boolean, nullable=False),
        sa.Column("seen_s", sa.Double, nullable=False),
        sa.Column("boot", sa.Text),
        sa.Column("recipe", sa.Text),
        sa.Column("lot", sa.Text, nullable=False),
        sa.Column("armed", sa.Boolean, nullable=False),
        sa.Column("model", sa.Text),
        sa.Column("sensitivity", sa.Double),
        sa.Column("counter_seen", sa.BigInteger, nullable=False),
        sa.Column("counter_sent", sa.BigInteger, nullable=False),
        sa.Column("status", sa.JSON),
        sa.Column("health", sa.JSON),
    )
    op.create_table(
        "clocks",
        sa.Column("board", sa.Text, primary_key=True),
        sa.Column("clock", sa.Text, primary_key=True),
        sa.Column("epoch_s", sa.Double, nullable=False),
        sa.Column("measured", sa.Boolean, nullable=False),
    )
    op.create_table(
        "received",
        sa.Column("board", sa.Text, primary_key=True),
        sa.Column("boot", sa.Text, primary_key=True),
        sa.Column("last", sa.BigInteger, primary_key=True),
        sa.Column("first", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "records",
        sa.Column("board", sa.Text, primary_key=True),
        sa.Column("boot", sa.Text, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("at_s", sa.Double, nullable=False),
        sa.Column("stored_s", sa.Double, nullable=False),
        sa.Column("payload", sa.LargeBinary),
        sa.Index("records_by_age", "stored_s"),
    )
    op.create_table(
        "losses",
        sa.Column("id", ID, primary_key=True),
        sa.Column("board", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("records", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("end_s", sa.Double, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "calibrations",
        sa.Column("board", sa.Text, primary_key=True),
        sa.Column("at_s", sa.Double, nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "runs",
        sa.Column("id", ID, primary_key=True),
        sa.Column("board", sa.Text, nullable=False),
        sa.Column("boot", sa.Text, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("start_s", sa.Double, nullable=False),
        sa.Column("end_s", sa.Double, nullable=False),
        sa.Column("time_estimated", sa.Boolean, nullable=False),
        sa.Column("recipe", sa.Text),
        sa.Column("lot", sa.Text, nullable=False),
        sa.Column("model", sa.Text),
        sa.Column("sensitivity", sa.Double),
        sa.Column("reject_classes", sa.JSON, nullable=False),
        sa.Column("armed", sa.Boolean, nullable=False),
        sa.Column("passed", sa.BigInteger, nullable=False),
        sa.Column("ejected", sa.BigInteger, nullable=False),
        sa.Column("suppressed", sa.BigInteger, nullable=False),
        sa.Column("empty", sa.BigInteger, nullable=False),
        sa.Column("uninspected", sa.BigInteger, nullable=False),
        sa.Column("passed_mm", sa.Double, nullable=False),
        sa.Column("ejected_mm", sa.Double, nullable=False),
        sa.Column("suppressed_mm", sa.Double, nullable=False),
        sa.Column("empty_mm", sa.Double, nullable=False),
        sa.Column("uninspected_mm", sa.Double, nullable=False),
        sa.Index("runs_by_board", "board", "end_s"),
        sa.Index("runs_by_end", "end_s"),
        sa.Index("runs_by_lot", "lot"),
        sa.Index("runs_by_number", "board", "boot", "number", unique=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tallies",
        sa.Column("span_s", sa.Integer, primary_key=True),
        sa.Column("board", sa.Text, primary_key=True),
        sa.Column("start_s", sa.BigInteger, primary_key=True),
        sa.Column("run_id", sa.BigInteger, primary_key=True),
        sa.Column("passed", sa.BigInteger, nullable=False),
        sa.Column("ejected", sa.BigInteger, nullable=False),
        sa.Column("suppressed", sa.BigInteger, nullable=False),
        sa.Column("empty", sa.BigInteger, nullable=False),
        sa.Column("uninspected", sa.BigInteger, nullable=False),
        sa.Column("passed_mm", sa.Double, nullable=False),
        sa.Column("ejected_mm", sa.Double, nullable=False),
        sa.Column("suppressed_mm", sa.Double, nullable=False),
        sa.Column("empty_mm", sa.Double, nullable=False),
        sa.Column("uninspected_mm", sa.Double, nullable=False),
        sa.Column("latency_max_ms", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "stretches",
        sa.Column("id", ID, primary_key=True),
        sa.Column("board", sa.Text, nullable=False),
        sa.Column("run_id", sa.BigInteger),
        sa.Column("start_mm", sa.Double),
        sa.Column("length_mm", sa.Double),
        sa.Column("lot", sa.Text, nullable=False),
        sa.Column("start_s", sa.Double, nullable=False),
        sa.Column("end_s", sa.Double, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Index("stretches_by_board", "board", "end_s"),
        sa.Index("stretches_by_end", "end_s"),
        sa.Index("stretches_by_lot", "lot"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "alarms",
        sa.Column("id", ID, primary_key=True),
        sa.Column("board", sa.Text),
        sa.Column("recipe", sa.Text),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("severity", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("advice", sa.Text, nullable=False),
        sa.Column("raised_s", sa.Double, nullable=False),
        sa.Column("cleared_s", sa.Double),
        sa.Column("acknowledged_s", sa.Double),
        sa.Column("acknowledged_by", sa.Text),
        sa.Index("alarms_by_board", "board", "raised_s"),
        sa.Index("alarms_by_state", "cleared_s", "board"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "commands",
        sa.Column("id", ID, primary_key=True),
        sa.Column("board", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("created_s", sa.Double, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("message", sa.JSON, nullable=False),
        sa.Index("commands_by_state", "state"),
        sa.Index("commands_by_token", "token"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "previews",
        sa.Column("board", sa.Text, primary_key=True),
        sa.Column("taken_s", sa.Double, nullable=False),
        sa.Column("image", sa.LargeBinary, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
    )
    op.create_table(
        "bags",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("board", sa.Text, nullable=False),
        sa.Column("recipe", sa.Text, nullable=False),
        sa.Column("lot", sa.Text, nullable=False),
        sa.Column("start_s", sa.Double, nullable=False),
        sa.Column("end_s", sa.Double, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("command_id", sa.BigInteger, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("labelled_by", sa.Text),
    )
    op.create_table(
        "frames",
        sa.Column("id", ID, primary_key=True),
        sa.Column("recipe", sa.Text, nullable=False),
        sa.Column("board", sa.Text),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("lot", sa.Text, nullable=False),
        sa.Column("bag", sa.Text),
        sa.Column("taken_s", sa.Double, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("kept", sa.Boolean, nullable=False),
        sa.Column("queue_rank", sa.Integer),
        sa.Index("frames_by_bag", "bag"),
        sa.Index("frames_by_board", "board", "taken_s"),
        sa.Index("frames_by_content", "recipe", "sha256"),
        sa.Index("frames_by_label", "recipe", "label"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "images",
        sa.Column("frame_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("png", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "descriptions",
        sa.Column("frame_id", sa.BigInteger, primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("data", sa.LargeBinary),
    )
    op.create_table(
        "labels",
        sa.Column("id", ID, primary_key=True),
        sa.Column("frame_id", sa.BigInteger, nullable=False),
        sa.Column("recipe", sa.Text, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("previous", sa.Text),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("undoes", sa.BigInteger),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("at_s", sa.Double, nullable=False),
        sa.Index("labels_by_frame", "frame_id"),
        sa.Index("labels_by_recipe", "recipe", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "vectors",
        sa.Column("id", ID, primary_key=True),
        sa.Column("recipe", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("board", sa.Text, nullable=False),
        sa.Column("taken_s", sa.Double, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Index("vectors_by_recipe", "recipe", "fingerprint", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "recipes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("preset", sa.Text, nullable=False),
        sa.Column("classes", sa.JSON, nullable=False),
        sa.Column("reject_classes", sa.JSON, nullable=False),
        sa.Column("automatic", sa.Boolean, nullable=False),
        sa.Column("trial_frames", sa.Integer, nullable=False),
        sa.Column("live_model_id", sa.BigInteger),
        sa.Column("created_s", sa.Double, nullable=False),
    )
    op.create_table(
        "models",
        sa.Column("id", ID, primary_key=True),
        sa.Column("recipe", sa.Text, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("created_s", sa.Double, nullable=False),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.Column("comparison", sa.JSON),
        sa.Column("trained_on", sa.JSON, nullable=False),
        sa.Index("models_by_hash", "sha256"),
        sa.Index("models_by_recipe", "recipe", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "model_files",
        sa.Column("sha256", sa.Text, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "trainings",
        sa.Column("id", ID, primary_key=True),
        sa.Column("recipe", sa.Text, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("requested_s", sa.Double, nullable=False),
        sa.Column("finished_s", sa.Double),
        sa.Column("last_label_id", sa.BigInteger, nullable=False),
        sa.Column("model_id", sa.BigInteger),
        sa.Index("trainings_by_recipe", "recipe", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "rollouts",
        sa.Column("id", ID, primary_key=True),
        sa.Column("recipe", sa.Text, nullable=False),
        sa.Column("model_id", sa.BigInteger, nullable=False),
        sa.Column("previous_model_id", sa.BigInteger),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("first_board", sa.Text),
        sa.Column("approved_by", sa.Text),
        sa.Column("approved_s", sa.Double),
        sa.Column("accept_rate_change", sa.Boolean, nullable=False),
        sa.Column("evidence", sa.JSON, nullable=False),
        sa.Column("started_s", sa.Double, nullable=False),
        sa.Column("ended_s", sa.Double),
        sa.Index("rollouts_by_recipe", "recipe", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deployments",
        sa.Column("board", sa.Text, primary_key=True),
        sa.Column("counter", sa.BigInteger, primary_key=True),
        sa.Column("recipe", sa.Text, nullable=False),
        sa.Column("model", sa.Text),
        sa.Column("shadow", sa.Text),
        sa.Column("message", sa.JSON, nullable=False),
        sa.Column("rollout_id", sa.BigInteger),
        sa.Column("boot", sa.Text),
        sa.Column("created_s", sa.Double, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("comparison", sa.JSON),
        sa.Column("answered_s", sa.Double),
        sa.Column("answer_boot", sa.Text),
        sa.Column("answer_seq", sa.BigInteger),
        sa.Index("deployments_by_rollout", "rollout_id", "state"),
    )
    op.create_table(
        "audit",
        sa.Column("id", ID, primary_key=True),
        sa.Column("at_s", sa.Double, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("board", sa.Text),
        sa.Column("recipe", sa.Text),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Index("audit_by_board", "board", "at_s"),
        sa.Index("audit_by_time", "at_s"),
        sqlite_autoincrement=True,
    )
    _forbid_changes()


def _forbid_changes() -> None:
    if op.get_bind().dialect.name == "sqlite":
        for table in APPEND_ONLY:
            for change in ("update", "delete"):
                op.execute(
                    f"CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table} "
                    f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
                )
        return
    op.execute(
        "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only'; END $$"
    )
    for table in APPEND_ONLY:
        op.execute(
            f"CREATE TRIGGER {table}_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "EXECUTE FUNCTION refuse_change()"
        )
