"""The tables of accounts, webhooks, lab limits and throughputs."""

from sqlalchemy import BigInteger, Column, Double, Index, Table, Text

from beltgrade_trainer.store.schema import Id, metadata

users = Table(
    "users",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("password_hash", Text),  # none until its owner chooses a password
    Column("created_s", Double, nullable=False),
    Index("users_by_name", "name", unique=True),
    sqlite_autoincrement=True,
)

# Only a digest of each secret is kept, so that a backup signs nobody in.
credentials = Table(
    "credentials",
    metadata,
    Column("id", Id, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("kind", Text, nullable=False),  # "link", "session" or "token"
    Column("user_id", BigInteger, nullable=False),
    Column("label", Text, nullable=False),  # what a token is for, or how a session began
    Column("role", Text),  # a token may have less than its owner's
    Column("created_s", Double, nullable=False),
    Column("used_s", Double),
    Column("expires_s", Double),
    Index("credentials_by_digest", "digest", unique=True),
    sqlite_autoincrement=True,
)

webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Id, primary_key=True),
    Column("url", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("sent_to", BigInteger, nullable=False),  # the last alarm that it has been told of
    Column("tried_s", Double),
    Column("problem", Text),  # why the last call failed
    sqlite_autoincrement=True,
)

# How a lab's measurement becomes one of a recipe's classes.
lab_limits = Table(
    "lab_limits",
    metadata,
    Column("recipe", Text, primary_key=True),
    Column("measurement", Text, nullable=False),
    Column("limit", Double, nullable=False),
    Column("at_or_below", Text, nullable=False),
    Column("above", Text, nullable=False),
)

lab_measurements = Table(
    "lab_measurements",
    metadata,
    Column("bag", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

throughputs = Table(
    "throughputs",
    metadata,
    Column("board", Text, primary_key=True),
    Column("kg_per_h", Double, nullable=False),
)
