"""Reading the small JSON files that carry a version, and that people may have edited."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from beltgrade.errors import BeltgradeError, first_problem

M = TypeVar("M", bound=BaseModel)

_MAX_BYTES = 2**20


class _Versioned(BaseModel):
    version: int = 1


def read_versioned(path: Path, kind: type[M], name: str, cure: str) -> M:
    """The newest version that can be read is the default of `kind`'s own `version` field."""
    with path.open("rb") as file:
        text = file.read(_MAX_BYTES).removeprefix(b"\xef\xbb\xbf")
    newest = kind.model_fields["version"].default
    try:
        if (version := _Versioned.model_validate_json(text).version) > newest:
            raise BeltgradeError(
                f"{path} has {name} format {str(version)[:20]}, and this release reads up to "
                f"{newest}; upgrade beltgrade"
            )
        return kind.model_validate_json(text)
    except ValidationError as error:
        problem = first_problem(error)
        raise BeltgradeError(f"{path} is not a {name} file ({problem}); {cure}") from error
