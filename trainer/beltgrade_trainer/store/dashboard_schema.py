"""What accounts, webhooks, the lab and reports add to the schema."""

from sqlalchemy import BigInteger, Column, Double, Index, Table, Text

from beltgrade_trainer.store.schema import metadata, numbered, required, stretches

users = numbered(
    "users",
    required("name", Text),
    required("role", Text),
    Column("password_hash", Text),  # none until its owner chooses a password
    required("created_s", Double),
    Index("users_by_name", "name", unique=True),
)

# Only a digest of each secret is kept, so that a backup signs nobody in.
credentials = numbered(
    "credentials",
    required("digest", Text),
    required("kind", Text),  # "link", "session" or "token"
    required("user_id", BigInteger),
    required("label", Text),  # what a token is for, or how a session began
    Column("role", Text),  # a token may have less than its owner's
    required("created_s", Double),
    Column("used_s", Double),
    Column("expires_s", Double),
    Index("credentials_by_digest", "digest", unique=True),
)

webhooks = numbered(
    "webhooks",
    required("url", Text),
    required("secret", Text),
    required("sent_to", BigInteger),  # the last alarm that it has been told of
    Column("tried_s", Double),
    Column("problem", Text),  # why the last call failed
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

lab_measurements = Table(
    "lab_measurements",
    metadata,
    Column("bag", Text, primary_key=True),
    required("value", Double),
)

# Results of a measurement that their recipe's lab limit no longer names.
former_lab_measurements = Table(
    "former_lab_measurements",
    metadata,
    Column("bag", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    required("value", Double),
)

throughputs = Table(
    "throughputs",
    metadata,
    Column("board", Text, primary_key=True),
    required("kg_per_h", Double),
)

# Periods in which rejects were found but not ejected, for one reason.
suppressions = numbered(
    "suppressions",
    required("board", Text),
    required("run_id", BigInteger),
    required("lot", Text),
    required("reason", Text),
    required("start_s", Double),
    required("end_s", Double),
    required("rejects", BigInteger),
    required("length_mm", Double),
    Index("suppressions_by_run", "run_id", "reason", "end_s"),
    Index("suppressions_by_end", "end_s"),
    Index("suppressions_by_lot", "lot"),
)

# It holds all that a report sums, so that a month of a fleet is summed without reading its rows.
_amounts = stretches.c["start_s", "length_mm", "passed_mm", "pieces", "duration_s"]
Index("stretches_by_reason", *stretches.c["reason", "board", "end_s"], *_amounts)
