"""Fetching the one row that a user has named."""

import re
from typing import Any, TypeAlias

from sqlalchemy import Connection, Table
from sqlalchemy import Row as TypedRow

from beltgrade_trainer.errors import NotFound

Row: TypeAlias = TypedRow[*tuple[Any, ...]]

_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


def find(db: Connection, table: Table, key: str | int) -> Row:
    [column] = table.primary_key
    # Keys that a database cannot even hold name nothing, like any other wrong key.
    storable = abs(key) < 2**63 if isinstance(key, int) else not _UNSTORABLE.search(key)
    row = db.execute(table.select().where(column == key)).first() if storable else None
    if row is None:
        raise NotFound(f"there is no {table.name.removesuffix('s')} {key!r}")
    return row
