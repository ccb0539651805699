"""A labelled data set: one folder per class, and an optional index.csv of groups."""

import hashlib
import logging
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade.io.image_files import IMAGE_SUFFIXES, find_images, is_hidden
from beltgrade.io.tables import MAX_TABLE_BYTES, Row, read_table

INDEX_NAMES = ("index.csv", "index.xlsx")
_ALIASES = {"file": ("file name", "path", "image"), "group": ("lot",)}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """Parallel lists. Images of one group are near relatives, which a split must keep together."""

    folder: Path
    paths: list[Path]
    labels: list[str]
    groups: list[str]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.labels)))


def read_dataset(folder: Path, unlabelled: Path | None = None, good_alone: bool = False) -> Dataset:
    """List the images without decoding them. One that the index gives no group is its own group.

    The `unlabelled` folder is not taken for a class, should it lie beside the class folders. With
    `good_alone`, one class folder will do, and so will images in no class folder.
    """
    folder = Path(folder)
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise BeltgradeError(f"{folder} {problem}; give a folder that holds one folder per class")
    entries = sorted(entry for entry in folder.iterdir() if not is_hidden(entry.name))
    class_folders = [entry for entry in entries if entry.is_dir()]
    if unlabelled:
        class_folders = [
            entry for entry in class_folders if entry.resolve() != unlabelled.resolve()
        ]
    strays = [entry for entry in entries if entry.suffix.lower() in IMAGE_SUFFIXES]
    if len(class_folders) < 2 and not (good_alone and (class_folders or strays)):
        found = f"only {class_folders[0].name!r}" if class_folders else "none"
        raise BeltgradeError(
            f"{folder} needs {'images of good product, or ' * good_alone}a folder of images for "
            f"each of two or more classes, such as good and reject, and has {found}"
        )
    _check_distinct(class_folders)
    if class_folders and strays:
        _log.warning("Left out %d image(s) in no class folder, such as %s.", len(strays), strays[0])
    paths = find_images(class_folders or strays)
    names = [printable(path.relative_to(folder).as_posix()) for path in paths]
    indexes = [entry for entry in entries if entry.name.lower() in INDEX_NAMES]
    if len(indexes) > 1:
        raise BeltgradeError(f"{folder} has both {indexes[0].name} and {indexes[1].name}; keep one")
    groups = _read_groups(indexes[0], names) if indexes else {}
    groups |= _groups_of_copies(dict(zip(names, paths, strict=True)), groups)
    return Dataset(
        folder,
        paths,
        labels=[_label(name) for name in names],
        groups=[groups.get(name, name) for name in names],
    )


def find_pool(unlabelled: Path | None, dataset: Dataset) -> list[Path]:
    """The images in `unlabelled` that are not the data set's own."""
    if unlabelled is None:
        return []
    labelled = {path.resolve() for path in dataset.paths}
    pool = [path for path in find_images([unlabelled]) if path.resolve() not in labelled]
    if not pool:
        raise BeltgradeError(
            f"every image in {unlabelled} is one of the labelled ones; give --unlabelled a folder "
            "of other images, outside the class folders"
        )
    return pool


def printable(name: str) -> str:
    """A file's name with its accents joined, as keyboards type them and macOS does not."""
    # Bytes that are not UTF-8, from an old archive say, could not be stored in a model or printed.
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def _label(name: str) -> str:
    """Images that lie in the data set's own folder, with no class folders, are good product."""
    return name.partition("/")[0] if "/" in name else "good"


def _check_distinct(class_folders: list[Path]) -> None:
    """Sets merged from two machines can hold both `Reject` and `reject`, meant as one class."""
    seen: dict[str, Path] = {}
    for entry in class_folders:
        first = seen.setdefault(printable(entry.name).casefold().strip(), entry)
        if first != entry:
            raise BeltgradeError(
                f"{entry.parent} has class folders {first.name!r} and {entry.name!r}; "
                "merge them, or give them names that differ by more than letter case"
            )


def _groups_of_copies(paths: dict[str, Path], groups: dict[str, str]) -> dict[str, str]:
    """Put each image that has no group with any copy of it, so that neither tests the other."""
    sizes = {name: path.stat().st_size for name, path in paths.items() if path.is_file()}
    counts = Counter(sizes.values())
    suspects = [name for name, size in sizes.items() if size and counts[size] > 1]
    originals: dict[bytes, str] = {}
    joined = {}
    for name in sorted(suspects, key=lambda name: name not in groups):
        with paths[name].open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        original = originals.setdefault(digest, name)
        joined[name] = groups.get(name, groups.get(original, original))
        if _label(name) != _label(original):
            _log.warning("%s and %s are one image in two classes; remove one.", original, name)
    return joined


def _read_groups(index: Path, names: list[str]) -> dict[str, str]:
    with index.open("rb") as file:
        data = file.read(MAX_TABLE_BYTES + 1)
    table = read_table(data, str(index), ("file", "group"), aliases=_ALIASES)
    finder = _ImageFinder(names)
    spellings: dict[str, str] = {}
    groups: dict[str, str] = {}
    for row in table.rows:
        name = finder.find(row)
        if not row["group"]:
            continue
        # "Lot 7" and "lot 7" as two groups would let near relatives fall on both sides of a split.
        group = spellings.setdefault(" ".join(row["group"].casefold().split()), row["group"])
        if groups.setdefault(name, group) != group:
            raise BeltgradeError(
                f"{row.where} puts {name!r} in group {group!r:.200}, "
                f"and an earlier row puts it in {groups[name]!r:.200}; keep one"
            )
    return groups


class _ImageFinder:
    """Matches what a row calls an image: its path in the data set, a longer path, or its name."""

    def __init__(self, names: list[str]) -> None:
        self._exact = set(names)
        self._deepest = 1 + max(name.count("/") for name in names)
        self._loose: dict[str, list[str]] = {}
        for name in names:
            self._loose.setdefault(name.casefold(), []).append(name)
            self._loose.setdefault(name.rpartition("/")[2].casefold(), []).append(name)

    def find(self, row: Row) -> str:
        if not row["file"]:
            raise BeltgradeError(f"{row.where} has a group but no file; fill it in or delete it")
        parts = row["file"].replace("\\", "/").split("/")
        parts = [part for part in parts if part not in ("", ".")][-self._deepest :]
        # A path that names a folder must match down to the class, never by the file's name alone.
        for start in range(max(1, len(parts) - 1)):
            tail = "/".join(parts[start:])
            matches = [tail] if tail in self._exact else self._loose.get(tail.casefold(), [])
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise BeltgradeError(
                    f"{row.where}: {row['file']!r:.200} could be {matches[0]!r} or {matches[1]!r}; "
                    "write it as one of those"
                )
        raise BeltgradeError(
            f"{row.where} names {row['file']!r:.200}, which is not an image in a class folder; "
            "correct or delete the row"
        )
