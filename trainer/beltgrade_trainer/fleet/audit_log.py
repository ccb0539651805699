"""Reading the audit log."""

from sqlalchemy import Connection, or_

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
    query, columns = audit.select(), audit.c["actor", "action", "board", "recipe", "detail"]
    for word in search.split():
        query = query.where(or_(*(has_text(column, word) for column in columns)))
    return [Change.of(row) for row in page(db, query, before, limit)]
