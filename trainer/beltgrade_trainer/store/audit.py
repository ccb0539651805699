"""Who changed what. The database itself refuses to alter or delete these rows."""

import time

from sqlalchemy import Connection

from beltgrade_trainer.store.schema import audit

TRAINER = "trainer"  # the actor of whatever the service decides by itself


def record(
    db: Connection,
    actor: str,
    action: str,
    detail: str = "",
    *,
    board: str | None = None,
    recipe: str | None = None,
) -> None:
    """Log a change, in the transaction that makes it."""
    db.execute(
        audit.insert().values(
            at_s=time.time(), actor=actor, action=action, detail=detail, board=board, recipe=recipe
        )
    )
