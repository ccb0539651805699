"""Fetching one row: that which a user has named, or the newest."""

import re
import shlex
from difflib import get_close_matches
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, Table, exists, select
from sqlalchemy import Row as TypedRow

from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.store.schema import boards, recipes

Row: TypeAlias = TypedRow[*tuple[Any, ...]]

_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


def find(db: Connection, table: Table, key: str | int) -> Row:
    [column] = table.primary_key
    # Keys that a database cannot even hold name nothing, like any other wrong key.
    storable = abs(key) < 2**63 if isinstance(key, int) else not _UNSTORABLE.search(key)
    row = db.execute(table.select().where(column == key)).first() if storable else None
    if row is not None:
        return row
    problem = f"there is no {table.name.removesuffix('s')} {key!r}"
    if storable and isinstance(key, str) and table in (boards, recipes):
        names = {name.casefold(): name for name in db.scalars(select(column))}
        if table is recipes and any_row(db, boards.c.recipe == key):
            problem = not_created(key)
        elif near := get_close_matches(key.casefold(), names, n=1):
            problem += f"; did you mean {names[near[0]]!r}?"
    raise NotFound(problem)


def newest(db: Connection, table: Table, *conditions: ColumnElement[bool]) -> Row | None:
    matching = table.select().where(*conditions)
    return db.execute(matching.order_by(table.c.id.desc()).limit(1)).first()


def any_row(db: Connection, *conditions: ColumnElement[bool]) -> bool:
    return bool(db.scalar(select(exists().where(*conditions))))


def not_created(recipe: str) -> str:
    command = f"beltgrade fleet recipe {shlex.quote(recipe)} --class good --reject bad"
    return f"there is no recipe {recipe!r} yet, though boards run it; name its classes: {command}"
