"""Telling how a data set is laid out, and from that each image's label, split and group."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from beltgrade.errors import BeltgradeError
from beltgrade.io.annotations import Annotations, read_annotations
from beltgrade.io.image_files import printable
from beltgrade.io.index import Cell, read_index
from beltgrade.io.listing import GOOD, GOOD_NAMES, REJECT_NAMES, TRAIN, Listing, split_named
from beltgrade.io.photos import LabelledBox

CLASS_FOLDERS = "class folders"

_CONTAINERS = ("images", "image", "imgs", "img", "jpegimages", "data", "dataset", "photos")
_TRUTH_FOLDERS = ("ground_truth", "groundtruth", "segmentationclass", "segmentationobject")
_MASK_FOLDERS = ("mask", "masks", "gt", "labels", "annotations")
_UNLABELLED_FOLDERS = ("unlabelled", "unlabeled", "no_label")
_LABEL_FILES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml")
_MASK_ENDING = re.compile(r"[_.-](?:mask|gt|label)$")
_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{20,}\.\w+")


class Entry(NamedTuple):
    name: str
    label: str  # with boxes, that of the photo as a whole
    group: str  # empty if none is stated
    split: str  # empty if the data set has none
    boxes: tuple[LabelledBox, ...] | None  # None if the data set has none


class Layout(NamedTuple):
    description: str  # such as "a YOLO export"
    entries: list[Entry]
    columns: dict[str, dict[str, Cell]]  # of its sheets: by heading, then by image
    labelled: bool  # False for images in no class folder, which count as good product
    unread: str  # if nothing else labels the images: a file that seems to, in a form not known


def find_layout(files: Listing, keep_strays: bool = False) -> Layout:
    """With `keep_strays`, images that the data set does not label are kept, with an empty label."""
    photos = _without_masks(files.images)
    splits, folders = _read_folders(files, photos)
    in_folders = {label for label in folders.values() if label}
    marked = read_annotations(files)
    by_folder = len(in_folders) > 1 or any(map(_says_quality, in_folders))
    if marked and by_folder and _folders_are_classes(in_folders, marked):
        files.warn(f"The class folders give the labels, so the {marked.tool} files are not used.")
        marked = None
    index = read_index(files, for_labels=not (marked or by_folder))
    if index.boxes:
        marked = Annotations("CSV", index.boxes)
    boxes: dict[str, list[LabelledBox]] = {}
    if marked:
        description, labels = f"a {marked.tool} export", _labels_of(files, marked)
        boxes = marked.boxes if any(marked.boxes.values()) else {}
        splits = marked.splits | splits
    elif index.labels and not by_folder:
        description, labels = f"labels in {', '.join(index.sheets[:3])}", index.labels
    elif in_folders:
        description, labels = CLASS_FOLDERS, folders
        _check_distinct(files, in_folders)
        _check_agreement(files, labels, index.labels)
    else:
        description, labels = "images in no class folder", dict.fromkeys(folders, GOOD)
    if not keep_strays and (strays := [name for name in photos if not labels.get(name)]):
        lack = "in no class folder" if description == CLASS_FOLDERS else "with no label"
        files.warn(f"Left out {len(strays)} image(s) {lack}, such as {files.where(strays[0])}.")
    kept = [name for name in photos if keep_strays or labels.get(name)]
    splits |= index.splits
    splits = {name: splits.get(name, TRAIN) for name in kept}
    if TRAIN not in splits.values() or len(set(splits.values())) < 2:
        splits = {}
    entries = [
        Entry(
            name,
            labels.get(name, ""),
            index.groups.get(name, ""),
            splits.get(name, ""),
            tuple(boxes.get(name, ())) if boxes else None,
        )
        for name in kept
    ]
    if splits and description == CLASS_FOLDERS:
        trained = {entry.label for entry in entries if entry.split == TRAIN} - {""}
        description = "the MVTec layout" if len(trained) == 1 < len(in_folders) else "split folders"
    if masks := len(files.images) - len(photos):
        description += f" (with {masks:,} masks, which are not used)"
    labelled = bool(marked or index.labels or in_folders)
    is_known = marked or index.labels or by_folder
    unread = "" if is_known else _unread_labels(files, photos, index.sheets)
    return Layout(description, _group_augmented(entries), index.columns, labelled, unread)


def good_class(classes: Iterable[str]) -> str | None:
    return next((name for name in sorted(classes) if name.casefold() in GOOD_NAMES), None)


def _says_quality(name: str) -> bool:
    return name.casefold() in GOOD_NAMES + REJECT_NAMES


def _unread_labels(files: Listing, photos: list[str], used: list[str]) -> str:
    """A mask, a file that is named after a photo, or one that names photos."""
    if masks := set(files.images) - set(photos):
        return min(masks)
    names = {os.fsencode(posixpath.basename(name)) for name in photos}
    stems = {posixpath.splitext(name)[0] for name in names}
    for name in files.ending(*_LABEL_FILES):
        own = os.fsencode(posixpath.splitext(posixpath.basename(name))[0])
        words = set(re.split(rb"""[\s/\\,;"'<>]+""", files.read(name, 1_000_000)))
        is_list = name.lower().endswith(".csv") and 2 * len(words & stems) > len(stems)
        if name not in used and (own in stems or own in names or words & names or is_list):
            return name
    return ""


def _without_masks(images: list[str]) -> list[str]:
    """A mask lies in a folder for masks, or beside its photo. Either way it is named after it."""
    parts = {name: posixpath.splitext(name)[0].casefold().split("/") for name in images}
    images = [name for name in images if not set(parts[name][:-1]) & set(_TRUTH_FOLDERS)]
    apart = {name for name in images if set(parts[name][:-1]) & set(_MASK_FOLDERS)}
    others = [parts[name] for name in images if name not in apart]
    stems, folders = {own[-1] for own in others}, {tuple(own[:-1]) for own in others}
    # Beside only one other folder, such as no_mask, "mask" is a class.
    is_class = len(folders) < 2 and not any(set(own) & set(_CONTAINERS) for own in folders)
    if is_class or not all(_MASK_ENDING.sub("", parts[name][-1]) in stems for name in apart):
        apart = set()
    paths = {"/".join(own) for own in others}
    return [
        name
        for name in images
        if name not in apart
        and not (
            _MASK_ENDING.search(parts[name][-1])
            and _MASK_ENDING.sub("", "/".join(parts[name])) in paths
        )
    ]


def _read_folders(files: Listing, photos: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each photo's split and class by its folders. Its class is empty if it has none."""
    paths = {name: tuple(name.split("/")[:-1]) for name in photos}
    # The folders that may yet name a class.
    below = {path: path for path in paths.values() if not _is_unlabelled(path)}
    splits: dict[tuple[str, ...], str] = {}
    while True:
        tops = {path[0] for path in below.values() if path}
        seconds = {path[1] for path in below.values() if len(path) > 1}
        named = set(map(split_named, tops))
        # A folder called "train" or "test" among others may well be a class.
        if not splits and tops and ("" not in named or (TRAIN in named and len(named) > 2)):
            below = {key: path for key, path in below.items() if path and split_named(path[0])}
            splits = {key: split_named(path[0]) for key, path in below.items()}
        elif len(tops) != 1 or not _is_wrapper(min(tops), seconds):
            break
        below = {key: path[1:] for key, path in below.items()}
    if not splits and below and all(len(p) > 1 and split_named(p[1]) for p in below.values()):
        if len(tops) > 1 and good_class(path[2] for path in below.values() if len(path) > 2):
            raise BeltgradeError(
                f"{files.title} holds several data sets, such as {min(tops)!r} and {max(tops)!r}; "
                "give the folder of one"
            )
        splits = {key: split_named(path[1]) for key, path in below.items()}
    below = {key: path for key, path in below.items() if not _is_unlabelled(path)}
    labels = {key: printable(path[0]) if path else "" for key, path in below.items()}
    return (
        {name: splits[path] for name, path in paths.items() if path in splits},
        {name: labels[path] for name, path in paths.items() if path in labels},
    )


def _is_unlabelled(folders: tuple[str, ...]) -> bool:
    return bool(folders) and folders[0].casefold() in _UNLABELLED_FOLDERS


def _is_wrapper(folder: str, inside: set[str]) -> bool:
    """Whether a lone folder only holds the data set, as after unzipping, and is not its class."""
    if folder.casefold() in _CONTAINERS:
        return True
    telling = (n for n in inside if split_named(n) or _says_quality(n) or n.lower() in _CONTAINERS)
    return not _says_quality(folder) and any(telling)


def _folders_are_classes(folders: set[str], marked: Annotations) -> bool:
    """Or else they are batches, days or the like, and the annotations give the labels."""
    boxed = {box.label for boxes in marked.boxes.values() for box in boxes}
    annotated = {name.casefold() for name in boxed | set(marked.labels.values())}
    return not annotated or (
        len(folders) > 1 and any(_says_quality(n) or n.casefold() in annotated for n in folders)
    )


def _labels_of(files: Listing, marked: Annotations) -> dict[str, str]:
    """A photo as a whole is good if nothing else is boxed in it, and else of its commonest box."""
    if marked.absent and not marked.boxes:
        raise BeltgradeError(
            f"{files.title} has {marked.tool} labels but not their images, such as "
            f"{marked.absent[0]!r:.200}; put the images in this folder"
        )
    if marked.absent:
        count, example = len(marked.absent), marked.absent[0]
        files.warn(f"{count} annotated image(s) are not here, such as {example!r:.200}.")
    if not any(marked.boxes.values()):
        return marked.labels
    good = good_class({box.label for boxes in marked.boxes.values() for box in boxes}) or GOOD
    labels = {}
    for name, boxes in marked.boxes.items():
        others = Counter(sorted(box.label for box in boxes if box.label != good))
        labels[name] = others.most_common(1)[0][0] if others else good
    return labels | marked.labels


def _check_distinct(files: Listing, classes: set[str]) -> None:
    """Sets merged from two machines can hold both `Reject` and `reject`, meant as one class."""
    seen: dict[str, str] = {}
    for name in sorted(classes):
        if (first := seen.setdefault(name.casefold().strip(), name)) != name:
            raise BeltgradeError(
                f"{files.title} has class folders {first!r} and {name!r}; "
                "merge them, or give them names that differ by more than letter case"
            )


def _check_agreement(files: Listing, folders: dict[str, str], sheet: dict[str, str]) -> None:
    other = [n for n, label in sheet.items() if label.casefold() != folders.get(n, "").casefold()]
    if other:
        files.warn(
            f"The folders decide the classes, and the index gives {len(other)} image(s) another "
            f"label, such as {sheet[other[0]]!r:.100} for {other[0]}."
        )


def _group_augmented(entries: Sequence[Entry]) -> list[Entry]:
    """Roboflow names each augmented copy after its source, however it was cropped or turned."""
    matches = [_ROBOFLOW_COPY.fullmatch(entry.name) for entry in entries]
    return [
        entry._replace(group=printable(match[1])) if match and not entry.group else entry
        for entry, match in zip(entries, matches, strict=True)
    ]
