"""What each picture of a data set becomes in a recipe. `fleet upload` and a browser share this."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self, TypeAlias, cast

from pydantic import Base64Bytes, Field, ValidationError
from sqlalchemy import Connection

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade.images import depth_sample
from beltgrade.io.layouts import CLASS_FOLDERS, Entry, Layout, find_layout, good_class
from beltgrade.io.listing import GOOD, TRAIN, Listing
from beltgrade.io.photos import LabelledBox
from beltgrade.model.geometry import GEOMETRY_FILE, Geometry
from beltgrade_protocol.wire import sentence
from beltgrade_trainer.api_types import Answer, Name, RequestBody
from beltgrade_trainer.fleet.catalogue import finds_objects
from beltgrade_trainer.fleet.names import MAX_NAME_LENGTH, clean_name, match_class
from beltgrade_trainer.store.lookup import Row

MAX_FILES = 200_000

Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Split: TypeAlias = Literal["", "train", "valid", "test"]
_Path: TypeAlias = Annotated[str, Field(max_length=1000)]


class Target(NamedTuple):
    """The recipe, which need not exist yet."""

    classes: Sequence[str]
    reject_classes: Sequence[str]
    finds_objects: bool

    @classmethod
    def of(cls, db: Connection, recipe: Row) -> Self:
        return cls(recipe.classes, recipe.reject_classes, finds_objects(db, recipe))


class DrawnBox(RequestBody):
    """In shares of the upright picture's width and height."""

    label: Name
    left: Share
    top: Share
    right: Share
    bottom: Share


class Picture(Answer):
    name: str
    label: str | None = Field(
        default=None, description="With boxes, that of the objects that have none."
    )
    lot: str = ""
    split: Split = ""
    boxes: list[DrawnBox] = Field(default=[])


class Plan(Answer):
    layout: str = Field(description='How the files were understood, such as "a YOLO export".')
    pictures: list[Picture]
    new_classes: list[str]
    notes: list[str]
    geometry: Geometry = Geometry()
    depth_sample: list[list[str]] = Field(default=[], description="Pictures to measure, by folder.")


class Folder(RequestBody):
    """A browser's files. Of a picture it sends nothing, or the first bytes if its name is odd."""

    title: _Path = ""
    files: dict[_Path, Base64Bytes] = Field(max_length=MAX_FILES)


def plan_browser_upload(data: bytes, recipe: Target) -> Plan:
    try:
        folder = Folder.model_validate_json(data)
    except ValidationError as error:
        raise BeltgradeError(f"that is no list of files ({first_problem(error)})") from error
    notes: list[str] = []
    title = folder.title or "the upload"
    files = Listing(title, folder.files, lambda name, n: folder.files[name][:n], notes.append)
    if not files.images:
        raise BeltgradeError(" ".join(["There are no pictures among those files.", *notes]))
    layout = find_layout(files, keep_strays=True)
    if layout.unread:
        notes.append(f"{layout.unread} seems to hold labels, in a form that is not read.")
    is_by_folder = layout.description.startswith(CLASS_FOLDERS) and recipe.classes
    if is_by_folder or not layout.labelled:
        # People upload folders of days and lots too, and those must not become classes.
        named = [e._replace(label=_folder_class(folder.title, e, recipe)) for e in layout.entries]
        layout = layout._replace(entries=named)
    plan = plan_upload(layout, recipe)
    plan.notes[:0] = notes
    if GEOMETRY_FILE in folder.files:
        plan.geometry = Geometry.parse(folder.files[GEOMETRY_FILE], files.where(GEOMETRY_FILE))
    if not plan.geometry.bits:
        plan.depth_sample = depth_sample([picture.name for picture in plan.pictures])
    return plan


def plan_upload(layout: Layout, recipe: Target) -> Plan:
    passing = [name for name in recipe.classes if name not in recipe.reject_classes]
    good = good_class(passing) or (passing[0] if len(passing) == 1 else None)

    def spelled(label: str) -> str:
        return match_class(label, recipe.classes) or clean_name(label, "class")

    boxed = {spelled(box.label) for entry in layout.entries for box in entry.boxes or ()}
    pictures = []
    for entry in layout.entries:
        label, boxes = entry.label and spelled(entry.label), []
        if boxed and label and recipe.finds_objects:
            # If good objects were boxed too, one with no box was overlooked.
            label = good if good and good not in boxed else ""
            boxes = [_within(box, spelled(box.label)) for box in entry.boxes or ()]
        elif boxed and entry.label == GOOD:  # it has no box
            label = good or label
        lot, split = sentence(entry.group)[-MAX_NAME_LENGTH:], cast(Split, entry.split)
        pictures.append(
            Picture(name=entry.name, label=label or None, lot=lot, split=split, boxes=boxes)
        )
    by_split, notes = defaultdict[str, set[str]](set), []
    for picture in pictures:
        by_split[picture.split] |= {box.label for box in picture.boxes}
        by_split[picture.split] |= {picture.label} if picture.label else set()
    classes = set[str]().union(*by_split.values())
    if "" not in by_split and (lacking := classes - by_split[TRAIN]):
        notes.append(
            f"Its train split has no {min(lacking)!r}, so the trainer makes its own split."
        )
        pictures = [picture.model_copy(update={"split": ""}) for picture in pictures]
    new = sorted(classes - set(recipe.classes))
    if new and recipe.classes:
        notes.append(f"New classes pass until the recipe names them as rejects: {', '.join(new)}.")
    return Plan(layout=layout.description, pictures=pictures, new_classes=new, notes=notes)


def _folder_class(title: str, entry: Entry, recipe: Target) -> str:
    """The nearest folder that is named like a class."""
    folders = [title, *entry.name.split("/")[:-1]]
    usable = (name for name in map(sentence, reversed(folders)) if 0 < len(name) <= MAX_NAME_LENGTH)
    return next(filter(None, (match_class(name, recipe.classes) for name in usable)), "")


def _within(box: LabelledBox, label: str) -> DrawnBox:
    left, top, right, bottom = (min(max(round(side, 5), 0), 1) for side in box[1:])
    return DrawnBox(label=label, left=left, top=top, right=right, bottom=bottom)
