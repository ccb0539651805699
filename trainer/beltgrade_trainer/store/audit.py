"""Who changed what. The database itself refuses to alter or delete these rows."""

from sqlalchemy import Connection

from beltgrade_trainer.store.clock import trainer_time_s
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
            at_s=trainer_time_s(db),
            actor=actor,
            action=action,
            detail=detail,
            board=board,
            recipe=recipe,
        )
    )
