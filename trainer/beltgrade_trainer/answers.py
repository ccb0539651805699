"""The base of what the API and the commands answer with."""

from typing import Any, Self

from pydantic import BaseModel

from beltgrade_trainer.store.lookup import Row


class Answer(BaseModel):
    @classmethod
    def of(cls, row: Row, **more: Any) -> Self:
        """Take the fields from the columns of the same names. Other columns are left behind."""
        return cls.model_validate(dict(zip(row._fields, row, strict=True), **more))
