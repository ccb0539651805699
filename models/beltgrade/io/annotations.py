"""The labels and boxes that annotation tools export: YOLO, COCO, Label Studio, CVAT and VOC."""

import cmath
import json
import math
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from beltgrade.errors import BeltgradeError
from beltgrade.io.listing import TRAIN, Listing, as_uploaded, split_named, split_of
from beltgrade.io.photos import LabelledBox
from beltgrade.io.tables import MAX_TABLE_BYTES, decode_text, read_blocks

MAX_ANNOTATION_BYTES = 200_000_000

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# What Label Studio adds to every task. The user names the other fields.
_TASK_FIELDS = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}


@dataclass
class Annotations:
    """Each mapping is by image. One with an empty list of boxes was looked at, and had none."""

    tool: str = ""
    boxes: dict[str, list[LabelledBox]] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)  # images that are annotated and not here

    def add(
        self,
        files: Listing,
        source: str,
        typed: str,
        boxes: Iterable[LabelledBox],
        labels: Sequence[str] = (),
    ) -> None:
        if (image := files.find(typed, source, files.where(source))) is None:
            self.absent.append(typed)
            return
        if labels:
            self.labels[image] = "+".join(sorted(set(labels)))
        self.boxes[image] = list(dict.fromkeys([*self.boxes.get(image, ()), *boxes]))
        if split := split_of(posixpath.dirname(source)) or _split_of_whole_file(source):
            self.splits.setdefault(image, split)


def read_annotations(files: Listing) -> Annotations | None:
    for reader in (_read_yolo, _read_json, _read_xml, _read_task_sheets):
        found = Annotations()
        reader(files, found)
        if found.tool:
            for name in files.ending(".txt"):  # lists of images, such as train.txt
                _add_list(files, name, _split_of_whole_file(name), found)
            return found
    return None


def _add_list(files: Listing, name: str, split: str, found: Annotations) -> None:
    for line in filter(None, _lines(files, name) if split else ()):
        found.splits |= dict.fromkeys(files.matches(line, name)[:1], split)


def _split_of_whole_file(source: str) -> str:
    """As in instances_val2017.json or train.json."""
    return split_of(posixpath.basename(source).rpartition("_")[2])


def _read(files: Listing, name: str) -> bytes:
    if len(data := files.read(name, MAX_ANNOTATION_BYTES + 1)) > MAX_ANNOTATION_BYTES:
        raise BeltgradeError(
            f"{files.where(name)} is over {MAX_ANNOTATION_BYTES // 10**6} MB; export fewer images"
        )
    return data


def _text(files: Listing, name: str) -> str:
    return decode_text(_read(files, name), files.where(name))


def _lines(files: Listing, name: str) -> list[str]:
    return [line.strip() for line in _text(files, name).splitlines()]


@contextmanager
def _explaining(where: str, kind: str) -> Iterator[None]:
    try:
        yield
    except BeltgradeError:
        raise
    except Exception as error:  # a field may be missing, or be of any type
        cause = f"no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise BeltgradeError(
            f"{where} cannot be read as {kind} ({cause:.200}); export it again, or remove it"
        ) from error


def _around(label: object, points: Sequence[Any], width: Any = 1, height: Any = 1) -> LabelledBox:
    """The box round x, y, x, y and so on."""
    xs = [float(x) / float(width) for x in points[::2]]
    ys = [float(y) / float(height) for y in points[1::2]]
    if not all(map(math.isfinite, xs + ys)):
        raise ValueError("a corner is not a number")
    return LabelledBox(str(label).strip(), min(xs), min(ys), max(xs), max(ys))


def _turned(corners: Iterable[tuple[float, float]], about: complex, degrees: float) -> list[float]:
    """x, y, x, y and so on, of corners that are measured from `about`, turned clockwise."""
    turned = (about + complex(*at) * cmath.rect(1, math.radians(degrees)) for at in corners)
    return [value for at in turned for value in (at.real, at.imag)]


def _read_yolo(files: Listing, found: Annotations) -> None:
    """A text file for each image, beside it or where `labels` stands for `images` in its path."""

    def loosely(name: str) -> str:
        return posixpath.join(posixpath.dirname(name).casefold(), as_uploaded(name.split("/")[-1]))

    def place(image: str) -> tuple[str, bool]:
        return split_of(posixpath.dirname(image)), "/images/" in f"/{image.casefold()}"

    listed = [name for name in files.ending(".txt") if not name.endswith(_NAME_FILES)]
    texts = {loosely(name): name for name in listed} | {name.casefold(): name for name in listed}
    apart, beside = dict[str, str](), dict[str, str]()
    for image in files.images if texts else ():
        stem = posixpath.splitext(image)[0].casefold()
        before, images, after = f"/{stem}".rpartition("/images/")
        mirrored = f"{before}/labels/{after}"[1:] if images else f"labels/{stem}"
        if text := texts.get(f"{mirrored}.txt") or texts.get(loosely(f"{mirrored}.txt")):
            apart[image] = text
        elif f"{stem}.txt" in texts:
            beside[image] = texts[f"{stem}.txt"]
    sources = apart | beside
    spare = sorted({name for name in listed if "/labels/" in f"/{name}"} - {*sources.values()})
    settings = _yolo_settings(files) if sources or spare else {}
    if not (apart or settings):
        return
    found.tool, found.absent, names = "YOLO", spare, settings.get("names")
    # An image with no text file shows nothing, as YOLO has it. But nobody has looked at the plots
    # of a training run, or at a test split that has no text files at all.
    places = {*map(place, sources), (TRAIN, True)} if sources else set()
    for image in (image for image in files.images if place(image) in places):
        boxes = found.boxes[image] = []
        for number, line in enumerate(_lines(files, sources[image]) if image in sources else (), 1):
            with _explaining(f"{files.where(sources[image])}, line {number}", "a YOLO label"):
                boxes += [_yolo_box(line, names, "kpt_shape" in settings)] if line else []
        if split := place(image)[0]:
            found.splits[image] = split
    _add_stated_splits(files, settings, found)


def _add_stated_splits(files: Listing, settings: dict[str, Any], found: Annotations) -> None:
    """data.yaml gives each split folders, or lists of images. Their paths may be from elsewhere."""
    for key in ("test", "val", "train"):  # one folder for both leaves it to training
        stated, split = settings.get(key) or [], split_named(key)
        for path in stated if isinstance(stated, list) else [stated]:
            tail = "/" + str(path).replace("\\", "/").strip("./")
            for name in files.ending(".txt"):
                _add_list(files, name, split * tail.endswith(f"/{name}"), found)
            for image in found.boxes:
                folder = posixpath.dirname(f"/{image}")
                if folder and (tail.endswith(folder) or folder.endswith(tail)):
                    found.splits[image] = split


def _yolo_settings(files: Listing) -> dict[str, Any]:
    """What data.yaml holds, or at least the names of the classes, by number."""
    for name in sorted(files.ending(".yaml", ".yml"), key=lambda name: name.count("/")):
        import yaml

        with _explaining(files.where(name), "YAML"):
            # Every value stays text: a class called "no" is not False, nor is "01" the number 1.
            settings = yaml.load(_text(files, name), yaml.BaseLoader)
            names = settings.get("names") if isinstance(settings, dict) else None
            if isinstance(names, list | dict):
                numbered = names.items() if isinstance(names, dict) else enumerate(names)
                return {**settings, "names": {int(k): text.strip() for k, text in numbered}}
    for name in files.ending(*_NAME_FILES):
        return {"names": dict(enumerate(filter(None, _lines(files, name))))}
    return {}


def _yolo_box(line: str, names: dict[int, str] | None, has_keypoints: bool) -> LabelledBox:
    """A class, and then a centre and a size, or the corners of an outline."""
    first, *values = map(float, line.replace(",", ".").split())
    if names is not None and first not in names:
        raise ValueError(f"class {first:g} has no name")
    label = f"{first:g}" if names is None else names[int(first)]
    if len(values) < 4:
        raise ValueError("it needs a class and four numbers")
    if len(values) < 6 or has_keypoints:
        x, y, width, height = values[:4]
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    if max(values) > 2:
        raise ValueError("its numbers must be shares of the image, from 0 to 1")
    return _around(label, values[: len(values) // 2 * 2])  # a last odd one is a confidence


def _read_json(files: Listing, found: Annotations) -> None:
    for name in files.ending(".json"):
        data = _read(files, name)
        if not any(key in data for key in (b'"annotations"', b'"annotation_id"', b'"imagePath"')):
            continue
        with _explaining(files.where(name), "an export of COCO, Label Studio or LabelMe"):
            content = json.loads(data)
            if isinstance(content, list):
                for task in content:
                    _add_task(files, name, task, found)
            elif "categories" in content:
                found.tool = "COCO"
                _add_coco(files, name, content, found)
            elif "shapes" in content:
                found.tool = "LabelMe"
                size = content["imageWidth"], content["imageHeight"]
                boxes = [_labelme_box(shape, size) for shape in content["shapes"]]
                found.add(files, name, content["imagePath"], boxes)


def _labelme_box(shape: Any, size: tuple[int, int]) -> LabelledBox:
    points = [value for point in shape["points"] for value in point]
    if shape.get("shape_type") == "circle":
        (x, y), radius = points[:2], math.dist(*shape["points"])
        points = [x - radius, y - radius, x + radius, y + radius]
    return _around(shape["label"], points, *size)


def _add_coco(files: Listing, name: str, content: Any, found: Annotations) -> None:
    classes = {str(category["id"]): category["name"] for category in content["categories"]}
    by_image: dict[str, list[Any]] = {}
    for one in content["annotations"]:
        by_image.setdefault(str(one["image_id"]), []).append(one)
    for image in content["images"]:
        boxes, labels = [], []
        for one in by_image.get(str(image["id"]), ()):
            label = classes[str(one["category_id"])]
            if one.get("bbox"):
                x, y, width, height = map(float, one["bbox"][:4])
                points = [x, y, x + width, y + height]
            elif one.get("segmentation"):
                points = [value for outline in one["segmentation"] for value in outline]
            else:
                labels.append(str(label))
                continue
            boxes.append(_around(label, points, image["width"], image["height"]))
        found.add(files, name, image["file_name"], boxes, labels)


def _read_task_sheets(files: Listing, found: Annotations) -> None:
    """Label Studio's CSV is its JSON-MIN, with JSON in the cells that hold more than a word."""
    for name in files.ending(".csv", ".tsv"):
        if b"annotation_id" not in files.read(name, 1000):
            continue
        data, where = files.read(name, MAX_TABLE_BYTES + 1), files.where(name)
        for block in read_blocks(data, where, lambda row: 2 * ({*row} >= _TASK_FIELDS)):
            for number, cells in block.rows:
                with _explaining(f"{where}, row {number}", "an export of Label Studio"):
                    values = (json.loads(c) if c.startswith(("[", "{")) else c for c in cells)
                    _add_task(files, name, dict(zip(block.headings, values, strict=True)), found)


def _add_task(files: Listing, name: str, task: Any, found: Annotations) -> None:
    """One image of Label Studio's JSON, or of its JSON-MIN."""
    if "data" not in task and not task.get("annotation_id"):
        return
    found.tool, fields = "Label Studio", task.get("data", task)
    texts = [v for key, v in fields.items() if isinstance(v, str) and key not in _TASK_FIELDS]
    typed = fields.get("image") or next((t for t in texts if files.matches(t, name)), texts[0])
    if "data" in task:
        done = [one for one in task.get("annotations", ()) if not one.get("was_cancelled")]
        if not done:
            return
        chosen = max(reversed(done), key=lambda one: bool(one.get("ground_truth")))
        results = [result for result in chosen["result"] if "value" in result]
        # A choice that shares its id with a box describes that box, and not the image.
        boxed = {result.get("id") for result in results if "choices" not in result["value"]}
        values = [
            result["value"] | {key: result[key] for key in result if key.startswith("original_")}
            for result in results
            if "choices" not in result["value"] or result.get("id", "") not in boxed
        ]
    else:
        own = {key: v for key, v in task.items() if key not in _TASK_FIELDS and v and v != typed}
        lists = (value for value in own.values() if isinstance(value, list))
        values = [one for value in lists for one in value if isinstance(one, dict)]
        usual = [own[key] for key in ("choice", "label", "class") if key in own]
        if not values and len(answers := usual[:1] or list(own.values())) == 1:
            values = [answers[0] if isinstance(answers[0], dict) else {"choices": answers}]
    choices = [str(choice) for value in values for choice in value.get("choices", ())]
    choices += [path[-1] for value in values for path in value.get("taxonomy", ())]
    found.add(files, name, typed, filter(None, map(_task_box, values)), choices)


def _task_box(value: dict[str, Any]) -> LabelledBox | None:
    """Label Studio measures in percent, and turns a rectangle clockwise about its first corner."""
    labels = next((names for key, names in value.items() if key.endswith("labels")), None)
    if not labels:
        return None
    if "points" in value:
        return _around(labels[0], [v for point in value["points"] for v in point], 100, 100)
    if "radiusX" in value:
        across, down = value["radiusX"], value["radiusY"]
        corners = [(x, y) for x in (-across, across) for y in (-down, down)]
    elif "height" in value:
        corners = [(x, y) for x in (0, value["width"]) for y in (0, value["height"])]
    else:
        raise ValueError("only rectangles, ellipses and polygons are read")
    aspect = value.get("original_width", 1) / value.get("original_height", 1)
    about, corners = complex(value["x"] * aspect, value["y"]), [(x * aspect, y) for x, y in corners]
    return _around(labels[0], _turned(corners, about, value.get("rotation", 0)), 100 * aspect, 100)


def _read_xml(files: Listing, found: Annotations) -> None:
    for name in files.ending(".xml"):
        if b"<annotation" not in (data := _read(files, name))[:1000]:
            continue
        with _explaining(files.where(name), "an export of CVAT or Pascal VOC"):
            root = ElementTree.fromstring(data)
            found.tool = "CVAT" if root.tag == "annotations" else "Pascal VOC"
            if root.tag == "annotations":
                for image in root.iter("image"):
                    _add_cvat(files, name, image, found)
                continue
            size = root.findtext("size/width"), root.findtext("size/height")
            corners = [f"bndbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]
            boxes = [
                _around(one.findtext("name"), list(map(one.findtext, corners)), *size)
                for one in root.findall("object")
            ]
            # The name inside is often from before the files were renamed.
            stem = posixpath.splitext(posixpath.basename(name))[0]
            typed = stem if files.matches(stem, name) else root.findtext("filename", stem)
            found.add(files, name, typed, boxes)


def _add_cvat(files: Listing, name: str, image: ElementTree.Element, found: Annotations) -> None:
    boxes, size = [], (image.attrib["width"], image.attrib["height"])
    for shape in image:
        has = shape.attrib
        points: Sequence[Any]
        if "points" in has:
            points = has["points"].replace(";", ",").split(",")
        elif shape.tag == "ellipse":
            x, y, across, down = (float(has[key]) for key in ("cx", "cy", "rx", "ry"))
            points = x - across, y - down, x + across, y + down
        elif shape.tag == "mask":
            x, y, across, down = (float(has[key]) for key in ("left", "top", "width", "height"))
            points = x, y, x + across, y + down
        elif shape.tag == "box":
            points = [has[key] for key in ("xtl", "ytl", "xbr", "ybr")]
        else:
            continue
        if degrees := float(has.get("rotation", 0)):  # about its middle
            left, top, right, bottom = map(float, points)
            across, down = (right - left) / 2, (bottom - top) / 2
            corners = [(x, y) for x in (-across, across) for y in (-down, down)]
            points = _turned(corners, complex(left + right, top + bottom) / 2, degrees)
        boxes.append(_around(has["label"], points, *size))
    tags = [tag.attrib["label"] for tag in image.findall("tag")]
    subset = image.get("subset", "")
    found.add(files, posixpath.join(subset, name), image.attrib["name"], boxes, tags)
