"""The sheets that come with a data set: each image's group, label, split and other columns."""

import posixpath
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from beltgrade.errors import BeltgradeError
from beltgrade.io.image_files import printable
from beltgrade.io.listing import GOOD, Listing, split_named, split_of
from beltgrade.io.photos import LabelledBox
from beltgrade.io.tables import (
    MAX_TABLE_BYTES,
    Block,
    Row,
    heading_key,
    is_total,
    known_headings,
    place_columns,
    read_blocks,
)

# Excel saves its "Unicode text" as .txt.
INDEX_NAMES = ("index.csv", "index.xlsx", "index.tsv", "index.txt")
_HEADINGS = {
    "file": (  # of several, the first here is used
        *("file path", "path", "image path", "img path", "file name", "image file", "image"),
        *("image name", "photo", "picture", "img", "fname", "image id", "name", "id"),
    ),
    "group": ("lot",),
    "label": ("labels", "class", "class name", "category", "grade", "choice", "label name"),
    "split": ("subset", "set"),
}
_KNOWN = known_headings(_HEADINGS)
_CORNERS = ("xmin", "ymin", "xmax", "ymax", "width", "height")


class Cell(NamedTuple):
    text: str
    where: str


@dataclass
class Index:
    """Each mapping is by image."""

    sheets: list[str] = field(default_factory=list)
    groups: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    boxes: dict[str, list[LabelledBox]] = field(default_factory=dict)
    columns: dict[str, dict[str, Cell]] = field(default_factory=dict)  # by heading, then by image


def read_index(files: Listing, for_labels: bool) -> Index:
    """Read index.csv. With `for_labels`, also the labels of any sheet that has them."""
    index, spellings, labelling = Index(), dict[tuple[str, str], str](), list[str]()

    def assign(column: str, known: dict[str, str], image: str, row: Row) -> None:
        # "Lot 7" and "lot 7" as two groups would let near relatives fall on both sides of a split.
        text = spellings.setdefault((column, " ".join(row[column].casefold().split())), row[column])
        if text and known.setdefault(image, text) != text:
            raise BeltgradeError(
                f"{row.where} puts {printable(image)!r} in {column} {text!r:.200}, "
                f"and an earlier row puts it in {known[image]!r:.200}; keep one"
            )

    for sheet, block in _blocks(files, for_labels):
        index.sheets += [sheet] * (sheet not in index.sheets)
        places = _places(block)
        corners = _corner_places(block) if for_labels and "label" in places else None
        for number, cells in block.rows:
            found = dict.fromkeys(_HEADINGS, "") | {c: cells[at] for c, at in places.items()}
            if _is_one_hot(sheet) and "label" not in places:
                found["label"] = _ticked(block, cells, places["file"])
            found["label"] = unicodedata.normalize("NFKC", found["label"]).rstrip(".")
            row = Row(block.name, number, found)
            is_sum = any(map(is_total, cells)) and not files.matches(row["file"], sheet)
            if is_sum or not any(found.values()):
                continue
            image = _image_of(files, sheet, row)
            assign("group", index.groups, image, row)
            if corners:
                index.boxes.setdefault(image, []).extend(_box(row, [cells[at] for at in corners]))
            elif for_labels:
                assign("label", index.labels, image, row)
            elif row["label"]:
                index.labels[image] = row["label"]
            if split := split_named(row["split"]) or split_named(block.sheet) or split_of(sheet):
                index.splits[image] = split
            for heading, text in zip(block.headings, cells, strict=True):
                column = index.columns.setdefault(heading, {})
                if text:
                    column[image] = Cell(text, row.where)
        labelling += [block.name] * (for_labels and "label" in places)
    if labelling and not (index.labels or index.boxes):
        raise BeltgradeError(
            f"{labelling[0]} has a label column but no labels; fill it in or delete it"
        )
    return index


def _blocks(files: Listing, for_labels: bool) -> Iterator[tuple[str, Block]]:
    sheets = files.ending(".csv", ".tsv", ".xlsx", ".txt")
    own: list[str] = []
    for sheet in sheets:
        is_index = posixpath.basename(sheet).lower() in INDEX_NAMES
        # A class folder's own index is not the data set's; a split's is.
        if is_index and "/" in sheet and not (for_labels or split_of(sheet)):
            continue
        # Kaggle's sample_submission.csv has a made-up label for every test image.
        if not is_index and (not for_labels or "submission" in sheet.lower()):
            continue
        is_table = not sheet.lower().endswith(".txt")  # that may be any text
        try:
            data = files.read(sheet, MAX_TABLE_BYTES + 1)
            blocks = read_blocks(data, files.where(sheet), _count_known)
        except BeltgradeError as error:
            if is_index:
                raise
            if is_table:
                files.warn(f"Left out: {error}")
            continue
        own += [sheet] * (sheet.lower() in INDEX_NAMES and bool(blocks))
        if len(own) > 1:
            raise BeltgradeError(f"{files.title} has both {own[0]} and {own[1]}; keep one")
        if is_index and is_table and not blocks:
            raise BeltgradeError(
                f"{files.where(sheet)} has no 'file' column; "
                "give it a heading row with: file, group"
            )
        for block in blocks:
            labelled = "label" in {_KNOWN.get(heading_key(h)) for h in block.headings}
            if is_index or labelled or _is_one_hot(sheet):
                yield sheet, block


def _places(block: Block) -> dict[str, int]:
    """A sheet may name each image in several ways, such as by an id and by a path."""
    keys = [heading_key(heading) for heading in block.headings]
    best = next(key for key in _KNOWN if key in keys and _KNOWN[key] == "file")
    return place_columns(block, {k: c for k, c in _KNOWN.items() if c != "file" or k == best})


def _count_known(headings: list[str]) -> int:
    found = {_KNOWN.get(heading_key(heading)) for heading in headings} - {None}
    return len(found) if "file" in found else 0


def _image_of(files: Listing, sheet: str, row: Row) -> str:
    if not row["file"]:
        other = next(column for column in _HEADINGS if row[column])
        raise BeltgradeError(f"{row.where} has a {other} but no file; fill it in or delete it")
    if image := files.find(row["file"], sheet, row.where):
        return image
    raise BeltgradeError(
        f"{row.where} names {row['file']!r:.200}, which is not an image of this data set; "
        "correct or delete the row"
    )


def _is_one_hot(sheet: str) -> bool:
    """Roboflow's sheet of classes has a column for each."""
    return posixpath.basename(sheet) == "_classes.csv"


def _ticked(block: Block, cells: list[str], file_place: int) -> str:
    ticked = [h for at, h in enumerate(block.headings) if cells[at] == "1" and at != file_place]
    return "+".join(name for name in ticked if name != "Unlabeled") if ticked else GOOD


def _corner_places(block: Block) -> list[int] | None:
    keys = [heading_key(heading) for heading in block.headings]
    return [keys.index(key) for key in _CORNERS] if set(_CORNERS) <= set(keys) else None


def _box(row: Row, cells: list[str]) -> list[LabelledBox]:
    if not row["label"]:
        return []
    try:
        left, top, right, bottom, width, height = (float(c.replace(",", ".")) for c in cells)
        return [
            LabelledBox(row["label"], left / width, top / height, right / width, bottom / height)
        ]
    except (ValueError, ZeroDivisionError) as error:
        raise BeltgradeError(f"{row.where} needs numbers for {', '.join(_CORNERS)}") from error
