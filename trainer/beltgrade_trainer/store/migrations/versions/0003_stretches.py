"""How much of a stretch reached the product, and rows that stand for many old stretches."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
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
