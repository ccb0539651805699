"""Who may sign in, who is told of alarms, and who changed what."""

from sqlalchemy import BigInteger, Column, Double, Index, Text

from beltgrade_trainer.store.schema.columns import numbered, required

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
