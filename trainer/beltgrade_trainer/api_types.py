"""Base types for the operations that both the HTTP API and the commands call."""

import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from sqlalchemy import Connection, Select

from beltgrade_trainer.store.lookup import Row


def _one_line(text: str) -> str:
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text):
        raise ValueError("use printable characters, on one line")
    return text


Id: TypeAlias = Annotated[int, Field(ge=0, lt=2**63)]
Line: TypeAlias = Annotated[str, Field(max_length=255), AfterValidator(_one_line)]
Name: TypeAlias = Annotated[
    str, Field(min_length=1, max_length=100, pattern=r"\S"), AfterValidator(_one_line)
]


class RequestBody(BaseModel):
    """A request's body. A misspelt key is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Answer(BaseModel):
    @classmethod
    def of(cls, row: Row, **more: Any) -> Self:
        """Take the fields from the columns of the same names. Other columns are left behind."""
        return cls.model_validate(dict(zip(row._fields, row, strict=True), **more))


class Created(Answer):
    id: int


def page(
    db: Connection, query: Select[*tuple[Any, ...]], before: int | None, limit: int | None
) -> Iterable[Row]:
    """The newest rows whose ids are below `before`."""
    number = query.selected_columns.id
    query = query if before is None else query.where(number < before)
    return db.execute(query.order_by(number.desc()).limit(limit))
