"""The dashboard's accounts, webhooks and lab results."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("password_hash", sa.Text),
        sa.Column("created_s", sa.Double, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("users_by_name", "users", ["name"], unique=True)
    op.create_table(
        "credentials",
        sa.Column("id", ID, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("user_id", sa.BigInteger, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("role", sa.Text),
        sa.Column("created_s", sa.Double, nullable=False),
        sa.Column("used_s", sa.Double),
        sa.Column("expires_s", sa.Double),
        sqlite_autoincrement=True,
    )
    op.create_index("credentials_by_digest", "credentials", ["digest"], unique=True)
    op.create_table(
        "webhooks",
        sa.Column("id", ID, primary_key=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("sent_to", sa.BigInteger, nullable=False),
        sa.Column("tried_s", sa.Double),
        sa.Column("problem", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "lab_limits",
        sa.Column("recipe", sa.Text, primary_key=True),
        sa.Column("measurement", sa.Text, nullable=False),
        sa.Column("limit", sa.Double, nullable=False),
        sa.Column("at_or_below", sa.Text, nullable=False),
        sa.Column("above", sa.Text, nullable=False),
    )
    op.create_table(
        "lab_measurements",
        sa.Column("bag", sa.Text, primary_key=True),
        sa.Column("value", sa.Double, nullable=False),
    )
    op.create_table(
        "throughputs",
        sa.Column("board", sa.Text, primary_key=True),
        sa.Column("kg_per_h", sa.Double, nullable=False),
    )
