"""Writing the site's files: from templates, only when they differ, and closed to other users."""

import os
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import jinja2

from beltgrade.io.files import write_atomically

SECRET, PLAIN, PROGRAM = 0o600, 0o644, 0o755

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)
_templates.filters["shell"] = lambda value: shlex.quote(str(value))


def put_templates(kind: str, folder: Path, mode: int, values: Mapping[str, object]) -> bool:
    """Fill in the whole of templates/KIND. True if any file changed."""
    changes = []
    for name in _names(kind):
        path = folder / name.removeprefix(f"{kind}/")
        text = _templates.get_template(name).render(values)
        changes.append(put(path, text.encode(), PROGRAM if path.suffix == ".sh" else mode))
    return any(changes)


@cache
def _names(kind: str) -> list[str]:
    return [name for name in _templates.list_templates() if name.startswith(f"{kind}/")]


def put(path: Path, data: bytes, mode: int = PLAIN) -> bool:
    """True if the file changed."""
    if path.is_file() and path.read_bytes() == data:
        return False
    make_folder(path.parent)
    write_atomically(path, data, mode)
    inherit_owner(path)
    return True


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700)
        inherit_owner(folder)


def inherit_owner(path: Path) -> None:
    """What `sudo beltgrade provision` writes must stay readable by the site's services."""
    parent = path.parent.stat()
    if os.geteuid() == 0 and parent.st_uid != 0:
        os.chown(path, parent.st_uid, parent.st_gid)
