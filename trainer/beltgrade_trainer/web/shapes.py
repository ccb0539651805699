"""What several topics' routes share."""

from typing import Annotated, TypeAlias
from urllib.parse import quote

from fastapi import Response
from pydantic import Field

from beltgrade_trainer.answers import Answer

Id: TypeAlias = Annotated[int, Field(ge=0, lt=2**63)]


class Created(Answer):
    id: int


def download(data: bytes, media_type: str, file_name: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(file_name, safe='')}"
    return Response(data, media_type=media_type, headers={"Content-Disposition": disposition})
