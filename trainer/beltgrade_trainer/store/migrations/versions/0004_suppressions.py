"""How much of a stretch passed, when and why rejects were not ejected, and their indexes."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("stretches", sa.Column("passed_mm", sa.Double))
    op.add_column("stretches", sa.Column("pieces", sa.BigInteger))
    op.add_column("stretches", sa.Column("duration_s", sa.Double))
    single = sa.text("start_mm IS NOT NULL")
    op.create_index(
        "stretches_to_merge",
        "stretches",
        ["board", "end_s"],
        sqlite_where=single,
        postgresql_where=single,
    )
    op.create_table(
        "suppressions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("board", sa.Text, nullable=False),
        sa.Column("run_id", sa.BigInteger, nullable=False),
        sa.Column("lot", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("start_s", sa.Double, nullable=False),
        sa.Column("end_s", sa.Double, nullable=False),
        sa.Column("rejects", sa.BigInteger, nullable=False),
        sa.Column("length_mm", sa.Double, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("suppressions_by_run", "suppressions", ["run_id", "reason", "end_s"])
    op.create_index("suppressions_by_end", "suppressions", ["end_s"])
    op.create_index("suppressions_by_lot", "suppressions", ["lot"])
    amounts = ["start_s", "length_mm", "passed_mm", "pieces", "duration_s"]
    op.create_index("stretches_by_reason", "stretches", ["reason", "board", "end_s", *amounts])
    op.create_index("alarms_by_kind", "alarms", ["kind"])
    op.create_index("audit_by_action", "audit", ["action", "detail"])
    op.create_index("commands_by_action", "commands", ["action", "board", "created_s"])
