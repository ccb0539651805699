"""What the requests and answers of the API and the commands are built from."""

import unicodedata
from typing import Annotated, Any, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from beltgrade_trainer.store.lookup import Row


def _one_line(text: str) -> str:
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text):
        raise ValueError("use printable characters, on one line")
    return text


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
