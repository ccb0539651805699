"""The files of a data set by name, whether they lie on this disk or in someone's browser."""

import logging
import posixpath
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from urllib.parse import unquote

from beltgrade.errors import BeltgradeError
from beltgrade.io.image_files import is_hidden, pick_images, printable

GOOD = "good"  # the class of product that nobody has labelled
TRAIN, VALID, TEST = "train", "valid", "test"
GOOD_NAMES = (GOOD, "ok", "normal", "pass", "accept")
REJECT_NAMES = ("reject", "rejects", "rejected", "bad")

_SPLIT = re.compile(
    r"(?:obj_|instances_)?(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)"
    r"(?:[ _-]?(?:20\d\d|set|data|images|public|private|private_mixed))?"
)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")  # Label Studio's, on each file that it stores

_log = logging.getLogger(__name__)


class Listing:
    """Names are relative, with slashes. `read(name, size)` gives at most so many bytes."""

    def __init__(
        self,
        title: str,
        names: Iterable[str],
        read: Callable[[str, int], bytes],
        warn: Callable[[str], None] = _log.warning,
    ) -> None:
        self.title, self.read, self.warn = title, read, warn
        visible = (name for name in names if not any(map(is_hidden, name.split("/"))))
        self.names = sorted(visible, key=lambda name: name.split("/"))
        self.images = pick_images(self.names, read, warn)

    def ending(self, *suffixes: str) -> list[str]:
        # Excel keeps a lock file, ~$index.xlsx, beside a workbook that is open.
        return [n for n in self.names if n.lower().endswith(suffixes) and "/~$" not in f"/{n}"]

    def where(self, name: str) -> str:
        return posixpath.join(self.title, name)

    def matches(self, typed: str, beside: str) -> list[str]:
        """The images that the file `beside` could mean by a path, a URL or a name."""
        for text in dict.fromkeys([typed, unquote(typed.split("?d=")[-1].split("?")[0])]):
            parts = [p for p in text.replace("\\", "/").split("/") if p not in ("", ".", "..")]
            if not parts:
                break
            plain = _UPLOAD_PREFIX.sub("", parts[-1])
            tails = ["/".join(parts[start:]) for start in range(len(parts))[-self._deepest :]]
            tails.insert(0, posixpath.join(posixpath.dirname(beside), *parts))
            # A path that names one of our folders must match down to it, never by the name alone.
            if len(parts) > 1 and _key(parts[-2]) in self._folders:
                tails.pop()
            for tail in [*tails, *[plain] * (plain != parts[-1])]:
                if tail in self._exact:
                    return [tail]
                if found := self._loose.get(_key(tail)):
                    return _nearest(found, beside)
        return []

    def find(self, typed: str, beside: str, where: str) -> str | None:
        """As `matches`, for one image. `where` is for the message."""
        found = self.matches(typed, beside)
        if len(found) > 1:
            one, other = map(printable, found[:2])
            raise BeltgradeError(
                f"{where}: {typed!r:.200} could be {one!r} or {other!r}; write it as one of those"
            )
        return found[0] if found else None

    @cached_property
    def _exact(self) -> set[str]:
        return set(self.images)

    @cached_property
    def _deepest(self) -> int:
        return 1 + max((name.count("/") for name in self.images), default=0)

    @cached_property
    def _folders(self) -> set[str]:
        """Those that could be classes. Exports rename the others as they please."""
        folders = {_key(name.split("/")[-2]) for name in self.images if "/" in name}
        return {name for name in folders if name != "images" and not split_named(name)}

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        """The images by their last few folders and name, with and without the extension."""
        found: dict[str, list[str]] = {}
        for name in self.images:
            parts = _key(name).split("/")
            tails = {"/".join(parts[start:]) for start in (0, -3, -2, -1)}
            tails.add(as_uploaded(parts[-1]))
            for tail in tails | {posixpath.splitext(tail)[0] for tail in tails}:
                found.setdefault(tail, []).append(name)
        return found


def split_named(name: str) -> str:
    """The split that a folder, a file's stem or a cell names, or "" if it names none."""
    match = _SPLIT.fullmatch(name.casefold())
    return (TRAIN, VALID, TEST)[match.lastindex - 1] if match and match.lastindex else ""


def split_of(name: str) -> str:
    """The split that a file's folders name, or else that its own name does, as in test.csv."""
    return next(filter(None, map(split_named, posixpath.splitext(name)[0].split("/"))), "")


def as_uploaded(name: str) -> str:
    """A file's name as Label Studio keeps it, without the prefix that it adds."""
    return re.sub(r"[^-\w.]", "", _UPLOAD_PREFIX.sub("", _key(name)).replace(" ", "_"))


def _nearest(found: list[str], beside: str) -> list[str]:
    """Each split may have a 0001.jpg of its own."""
    split = split_of(beside) if len(found) > 1 else ""
    return [name for name in found if split and split_of(name) == split] or found


def _key(name: str) -> str:
    return printable(name).casefold().replace("\N{NO-BREAK SPACE}", " ")
