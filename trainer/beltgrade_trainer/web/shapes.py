"""What several topics' routes share."""

from collections.abc import Iterable
from typing import Annotated, Any, TypeAlias
from urllib.parse import quote

from fastapi import Response
from pydantic import Field
from sqlalchemy import Connection, Select

from beltgrade_trainer.answers import Answer
from beltgrade_trainer.store.lookup import Row

Id: TypeAlias = Annotated[int, Field(ge=0, lt=2**63)]


class Created(Answer):
    id: int


def page(
    db: Connection, query: Select[*tuple[Any, ...]], before: int | None, limit: int | None
) -> Iterable[Row]:
    """The newest rows whose ids are below `before`."""
    number = query.selected_columns.id
    query = query if before is None else query.where(number < before)
    return db.execute(query.order_by(number.desc()).limit(limit))


def download(data: bytes, media_type: str, file_name: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(file_name, safe='')}"
    return Response(data, media_type=media_type, headers={"Content-Disposition": disposition})
