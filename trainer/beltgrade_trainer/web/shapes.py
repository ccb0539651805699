"""What the API's requests and answers are built from."""

import unicodedata
from typing import Annotated, TypeAlias
from urllib.parse import quote

from fastapi import Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from beltgrade_trainer.answers import Answer


def _one_line(text: str) -> str:
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text):
        raise ValueError("use printable characters, on one line")
    return text


Line: TypeAlias = Annotated[str, Field(max_length=255), AfterValidator(_one_line)]
Name: TypeAlias = Annotated[
    str, Field(min_length=1, max_length=100, pattern=r"\S"), AfterValidator(_one_line)
]
Id: TypeAlias = Annotated[int, Field(ge=0, lt=2**63)]


class Wanted(BaseModel):
    """A request's body. A misspelt key is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Created(Answer):
    id: int


def download(data: bytes, media_type: str, file_name: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(file_name, safe='')}"
    return Response(data, media_type=media_type, headers={"Content-Disposition": disposition})
