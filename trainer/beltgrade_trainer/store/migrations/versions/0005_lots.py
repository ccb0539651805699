"""Lots, pictures of rejects, more totals, and no single verdicts. 0.1.0's rows become ordinary."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    _add_totals()
    _add_run_details()
    _add_clock()
    _add_quantities()
    _add_lots()
    _add_rejects_and_learnings()
    _add_objects_and_limits()
    _drop_records()
    _complete_old_rows()
    op.add_column("vectors", sa.Column("geometry", sa.JSON))


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _add_totals() -> None:
    for table in ("runs", "tallies"):
        for name in ("stray_air", "unfamiliar", "unfamiliar_passed"):
            op.execute(f"ALTER TABLE {table} ADD {name} BIGINT NOT NULL DEFAULT 0")
            op.add_column(
                table, sa.Column(f"{name}_mm", sa.Double, nullable=False, server_default="0")
            )
    op.create_table(
        "reject_reasons",
        *_required(span_s=sa.Integer, board=sa.Text, start_s=sa.BigInteger, run_id=sa.BigInteger),
        *_required(reason=sa.Text, rejects=sa.BigInteger, length_mm=sa.Double),
        sa.PrimaryKeyConstraint("span_s", "board", "start_s", "run_id", "reason"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "measurements",
        *_required(span_s=sa.Integer, board=sa.Text, start_s=sa.BigInteger, run_id=sa.BigInteger),
        *_required(data=sa.LargeBinary),
        sa.PrimaryKeyConstraint("span_s", "board", "start_s", "run_id"),
    )


def _add_run_details() -> None:
    for name in ("dry_run", "counts_unfamiliar"):
        op.add_column(
            "runs", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        )
    for name in ("first_mm", "last_mm", "starts_sum_mm"):
        op.add_column("runs", sa.Column(name, sa.Double))


def _add_quantities() -> None:
    op.add_column("recipes", sa.Column("backbone", sa.JSON))
    op.add_column(
        "lab_measurements", sa.Column("bound", sa.Text, nullable=False, server_default="")
    )
    op.create_table(
        "former_lab_measurements",
        *_required(bag=sa.Text, name=sa.Text, value=sa.Double, bound=sa.Text),
        sa.PrimaryKeyConstraint("bag", "name"),
    )


def _add_clock() -> None:
    op.create_table(
        "trainer_clock",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        *_required(boot=sa.Text, monotonic_s=sa.Double, at_s=sa.Double, skips=sa.JSON),
    )


def _create_numbered(name: str, *columns: sa.Column[Any]) -> None:
    key = sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)
    op.create_table(name, key, *columns, sqlite_autoincrement=True)


def _add_rejects_and_learnings() -> None:
    _create_numbered(
        "reject_pictures",
        *_required(recipe=sa.Text, board=sa.Text, lot=sa.Text, taken_s=sa.Double),
        *_required(reason=sa.Text, details=sa.JSON),
        sa.Column("frame_id", sa.BigInteger),
        *_required(png=sa.LargeBinary),
    )
    op.create_index("reject_pictures_by_recipe", "reject_pictures", ["recipe", "reason", "id"])
    op.create_index("reject_pictures_by_lot", "reject_pictures", ["lot"])
    op.create_index("reject_pictures_by_time", "reject_pictures", ["taken_s"])
    _create_numbered(
        "rejects",
        *_required(picture_id=sa.BigInteger, reason=sa.Text, grade=sa.JSON),
        *(sa.Column(name, sa.Text) for name in ("action", "suppressed_by", "good_as", "good_by")),
        sa.Column("object_id", sa.BigInteger),
    )
    op.create_index("rejects_by_picture", "rejects", ["picture_id"])
    _create_numbered(
        "learnings",
        *_required(recipe=sa.Text, board=sa.Text, actor=sa.Text, state=sa.Text, message=sa.Text),
        *_required(wanted=sa.Integer, window_s=sa.Double, frame_ids=sa.JSON, token=sa.Text),
        *_required(started_s=sa.Double, command_id=sa.BigInteger),
        sa.Column("training_id", sa.BigInteger),
    )
    op.create_index("learnings_by_recipe", "learnings", ["recipe", "id"])


def _add_objects_and_limits() -> None:
    _create_numbered(
        "objects",
        *_required(frame_id=sa.BigInteger, recipe=sa.Text, box=sa.JSON, blind=sa.Boolean),
        sa.Column("label", sa.Text),
        sa.Column("queue_rank", sa.Integer),
    )
    op.create_index("objects_by_frame", "objects", ["frame_id"])
    op.create_index("objects_by_label", "objects", ["recipe", "label", "queue_rank"])
    op.create_table(
        "uploads",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(recipe=sa.Text, actor=sa.Text, started_s=sa.Double),
    )
    op.add_column("frames", sa.Column("upload", sa.Text))
    op.create_index("frames_by_upload", "frames", ["upload"])
    op.add_column("descriptions", sa.Column("objects", sa.JSON))
    op.add_column("labels", sa.Column("object_id", sa.BigInteger))
    op.add_column("labels", sa.Column("batch", sa.Text))
    op.create_index("labels_by_batch", "labels", ["batch"])
    for name in ("limits", "former_names", "former_classes"):
        op.add_column("recipes", sa.Column(name, sa.JSON, nullable=False, server_default="[]"))


def _add_lots() -> None:
    _create_numbered(
        "lots",
        *_required(board=sa.Text, lot=sa.Text, source=sa.Text, start_s=sa.Double, end_s=sa.Double),
        sa.Column("run_id", sa.BigInteger),
        sa.Column("boot", sa.Text),
        sa.Column("armed", sa.Boolean),
    )
    op.create_index("lots_by_run", "lots", ["run_id"], unique=True)
    op.create_index("lots_by_board", "lots", ["board", "start_s"])
    op.create_index("lots_by_end", "lots", ["end_s"])
    op.create_index("lots_by_name", "lots", ["lot"])
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    lot = "json_extract(message, '$.lot')" if is_sqlite else "message ->> 'lot'"
    insert = "INSERT INTO lots (board, lot, source, start_s, end_s, run_id)"
    op.execute(f"{insert} SELECT board, lot, 'verdicts', start_s, end_s, id FROM runs")
    op.execute(f"""
        {insert} SELECT board, coalesce({lot}, ''), 'command', created_s, created_s, NULL
        FROM commands WHERE action = 'lot' AND state = 'done'
    """)
    op.execute(f"""
        {insert} SELECT name, lot, 'status', seen_s, seen_s, NULL FROM boards
        WHERE NOT retired AND lot != '' AND lot != coalesce(
            (SELECT lot FROM lots WHERE board = name ORDER BY start_s DESC LIMIT 1), '')
    """)
    op.drop_index("audit_by_action")
    op.drop_index("commands_by_action")


def _drop_records() -> None:
    for column, order in (("first_s", "ASC"), ("last_s", "DESC")):
        op.add_column("received", sa.Column(column, sa.Double))
        # If a boot's newest range has no records left, it reaches to the boot's last verdict.
        op.execute(f"""
            UPDATE received SET {column} = coalesce(
                (SELECT at_s FROM records r
                 WHERE r.board = received.board AND r.boot = received.boot
                    AND seq BETWEEN received.first AND received.last
                    AND kind IN ('boot', 'verdicts') ORDER BY seq {order} LIMIT 1),
                (SELECT max(end_s) FROM runs r
                 WHERE r.board = received.board AND r.boot = received.boot AND NOT EXISTS (
                    SELECT 1 FROM received later WHERE later.board = received.board
                        AND later.boot = received.boot AND later.last > received.last)))
        """)
    op.create_table(
        "refused_records",
        *_required(board=sa.Text, boot=sa.Text, seq=sa.BigInteger),
        *_required(stored_s=sa.Double, payload=sa.LargeBinary),
        sa.PrimaryKeyConstraint("board", "boot", "seq"),
    )
    op.execute("""
        INSERT INTO refused_records
        SELECT board, boot, seq, stored_s, payload FROM records WHERE kind = 'refused'
    """)
    op.drop_table("records")


def _complete_old_rows() -> None:
    # Belt whose fate was not noted counts as passed. SQLite cannot make a column NOT NULL.
    op.drop_index("stretches_by_reason")
    op.execute("ALTER TABLE stretches RENAME passed_mm TO noted_mm")
    op.add_column(
        "stretches", sa.Column("passed_mm", sa.Double, nullable=False, server_default="0")
    )
    op.execute("UPDATE stretches SET passed_mm = coalesce(noted_mm, length_mm, 0)")
    op.execute("ALTER TABLE stretches DROP noted_mm")
    amounts = ["start_s", "length_mm", "passed_mm", "pieces", "duration_s"]
    op.create_index("stretches_by_reason", "stretches", ["reason", "board", "end_s", *amounts])

    # An alarm was the only trace of a dead encoder. It was raised up to 2 s late.
    end_s = f"coalesce(cleared_s, {time.time()})"
    op.execute(f"""
        INSERT INTO stretches (board, lot, reason, start_s, end_s)
        SELECT board, coalesce(
            (SELECT lot FROM runs r WHERE r.board = alarms.board AND r.start_s <= raised_s
             ORDER BY r.end_s DESC LIMIT 1), ''), kind, raised_s - 2, {end_s}
        FROM alarms WHERE kind = 'encoder' AND board IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM stretches s WHERE s.reason = 'encoder' AND s.board = alarms.board
                AND s.end_s > raised_s AND s.start_s < {end_s})
    """)
    op.drop_index("alarms_by_kind")

    op.execute("""
        INSERT INTO suppressions (board, run_id, lot, reason, start_s, end_s, rejects, length_mm)
        SELECT board, id, lot, 'unknown', start_s, end_s,
            suppressed - coalesce(rejects, 0), suppressed_mm - coalesce(length_mm, 0)
        FROM runs LEFT JOIN (
            SELECT run_id, sum(rejects) AS rejects, sum(length_mm) AS length_mm
            FROM suppressions GROUP BY run_id) listed ON run_id = id
        WHERE suppressed > coalesce(rejects, 0)
    """)
