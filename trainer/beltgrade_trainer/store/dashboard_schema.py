"""What accounts, webhooks, the lab and reports add to the schema."""

from sqlalchemy import BigInteger, Column, Double, Index, Table, Text

from beltgrade_trainer.store.schema import Id, alarms, audit, commands, metadata, stretches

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

# Spells in which rejects were found but not ejected, for one reason.
suppressions = Table(
    "suppressions",
    metadata,
    Column("id", Id, primary_key=True),
    Column("board", Text, nullable=False),
    Column("run_id", BigInteger, nullable=False),
    Column("lot", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("start_s", Double, nullable=False),
    Column("end_s", Double, nullable=False),
    Column("rejects", BigInteger, nullable=False),
    Column("length_mm", Double, nullable=False),
    Index("suppressions_by_run", "run_id", "reason", "end_s"),
    Index("suppressions_by_end", "end_s"),
    Index("suppressions_by_lot", "lot"),
    sqlite_autoincrement=True,
)

# It holds all that a report sums, so that a month of a fleet is summed without reading its rows.
_amounts = stretches.c["start_s", "length_mm", "passed_mm", "pieces", "duration_s"]
Index("stretches_by_reason", *stretches.c["reason", "board", "end_s"], *_amounts)

# For finding the times without verdicts, and the lots that they touched.
Index("alarms_by_kind", alarms.c.kind)
Index("audit_by_action", *audit.c["action", "detail"])
Index("commands_by_action", *commands.c["action", "board", "created_s"])
