"""Reading the board's versioned documents, syncing, and keeping its state to one program."""

import fcntl
import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from beltgrade.errors import BeltgradeError, first_problem

Document = TypeVar("Document", bound=BaseModel)
MAX_CONFIG_BYTES = 1_000_000


class Damaged(BeltgradeError):
    pass


def refuse_newer(path: Path, content: Any, kind: type[BaseModel]) -> None:
    """Check this before the keys, since a newer format has keys that we do not know."""
    known = kind.model_fields["version"].default
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > known:
        raise BeltgradeError(
            f"{path} is version {version}, and this beltgrade reads up to {known}; upgrade it"
        )


def read_stored(path: Path, kind: type[Document], cure: str) -> Document:
    """Read a JSON file that the board wrote itself. A missing one gives the defaults."""
    try:
        content = json.loads(path.read_bytes())
        refuse_newer(path, content, kind)
        return kind.model_validate(content)
    except FileNotFoundError:
        return kind()
    except BeltgradeError:
        raise
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{path} is damaged; {cure}") from error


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
    refuse_newer(path, table, kind)
    return table


def validated(path: Path, table: dict[str, Any], kind: type[Document]) -> Document:
    try:
        return kind.model_validate(table, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise BeltgradeError(f"{path}: {first_problem(error)}") from error


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def sole_use(state_dir: Path) -> Iterator[None]:
    state_dir.mkdir(parents=True, exist_ok=True)
    folder = os.open(state_dir, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BeltgradeError(
                f"a board is already running from {state_dir}; stop it, or use `beltgrade control`"
            ) from error
        yield
    finally:
        os.close(folder)
