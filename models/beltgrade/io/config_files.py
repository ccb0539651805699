"""Versioned TOML and JSON files: reading them, and what all their tables have in common."""

import json
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from beltgrade.errors import BeltgradeError, first_problem

Document = TypeVar("Document", bound=BaseModel)
MAX_CONFIG_BYTES = 1_000_000

# Far beyond any belt, yet near enough that no sum or ratio of two overflows.
Positive = Annotated[float, Field(ge=1e-6, le=1e9)]
NonNegative = Annotated[float, Field(ge=0, le=1e9)]
Whole = Annotated[int, Field(gt=0, le=10**9)]


class Damaged(BeltgradeError):
    pass


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = list(cls.model_fields)
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                near = [name for name in known if name.startswith(f"{key.lower()}_")]
                near = near or get_close_matches(key.lower(), known, n=1)
                cure = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(known)}"
                raise ValueError(f"unknown key {key!r}; {cure}")
        return table


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if "\0" in str(path):
        raise ValueError("a path cannot hold a null character")
    try:
        return folder / path.expanduser()
    except RuntimeError as error:
        raise ValueError(
            f"there is no home folder {path.parts[0]!r}; write the path out"
        ) from error


# A relative path starts at the config's folder, wherever the command was started.
ConfigPath = Annotated[Path, AfterValidator(_beside_config)]


def _refuse_newer(path: Path | str, content: Any, kind: type[BaseModel]) -> None:
    """Check this before the keys, since a newer format has keys that we do not know."""
    known = kind.model_fields["version"].default
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > known:
        raise BeltgradeError(
            f"{path} is format version {str(version)[:20]}, and this release reads up to {known}; "
            "upgrade beltgrade"
        )


def read_json(path: Path, kind: type[Document], problem: str, cure: str) -> Document:
    """Read a file that beltgrade wrote, and that a person may have edited since."""
    return parse_json(path.read_bytes(), path, kind, problem, cure)


def parse_json(
    data: bytes, path: Path | str, kind: type[Document], problem: str, cure: str
) -> Document:
    try:
        content = json.loads(data)
        _refuse_newer(path, content, kind)
        return kind.model_validate(content)
    except BeltgradeError:
        raise
    except (ValueError, RecursionError) as error:
        cause = first_problem(error) if isinstance(error, ValidationError) else "not JSON"
        cause += f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise Damaged(f"{path} is {problem} ({cause}); {cure}") from error


def read_stored(path: Path, kind: type[Document], cure: str) -> Document:
    """Read a file of a board's state. A missing one gives the defaults."""
    return read_json(path, kind, "damaged", cure) if path.exists() else kind()


def read_toml(path: Path, kind: type[BaseModel]) -> dict[str, Any]:
    """Read a config that a person typed, for `kind` to validate."""
    with path.open("rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise BeltgradeError(f"{path} is over 1 MB, so it is not a config")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise BeltgradeError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        # Quoted, the line shows what an editor hides, such as a pasted no-break space.
        place, lines = re.search(r"at line (\d+)", str(error)), data.decode().split("\n")
        line = f": {lines[int(place[1]) - 1].rstrip()[:80]!r}" if place else ""
        raise BeltgradeError(f"{path} is not valid TOML: {error}{line}") from error
    _refuse_newer(path, table, kind)
    return table


def validated(path: Path, table: dict[str, Any], kind: type[Document]) -> Document:
    try:
        return kind.model_validate(table, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise BeltgradeError(f"{path}: {first_problem(error)}") from error
