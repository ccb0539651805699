"""Reading the audit log."""

from sqlalchemy import Connection, func

from beltgrade_trainer.api_types import Answer, page
from beltgrade_trainer.store.schema import audit
from beltgrade_trainer.store.search import has_text


class Change(Answer):
    id: int
    at_s: float
    actor: str
    action: str
    board: str | None
    recipe: str | None
    detail: str


def list_changes(
    db: Connection, search: str = "", before: int | None = None, limit: int | None = None
) -> list[Change]:
    """Newest first. Each word of `search` must be in one of the columns."""
    first, *others = audit.c["actor", "action", "board", "recipe", "detail"]
    # One match for a row, since in SQLite each is a call into Python.
    whole = sum(("\n" + func.coalesce(column, "") for column in others), first)
    query = audit.select().where(*(has_text(whole, word) for word in search.split()))
    return [Change.of(row) for row in page(db, query, before, limit)]
