"""Starting a recipe from what there is already: a model file, or folders of images."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.images import decode_image, encode_png, of_one_depth, read_image
from beltgrade.io.dataset import Dataset, dataset_of, read_layout
from beltgrade.io.image_files import find_images
from beltgrade.io.layouts import Layout, good_class
from beltgrade.model.geometry import Geometry
from beltgrade.model.verdict import Box
from beltgrade.progress import track
from beltgrade_protocol.wire import sentence, sha256
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.fleet.names import clean_name, match_class
from beltgrade_trainer.fleet.recipes import (
    DEFAULT_PRESET,
    add_classes,
    adopt_settings,
    change_recipe,
    check_classes,
    ensure_recipe,
    get_recipe,
)
from beltgrade_trainer.labels import labelling
from beltgrade_trainer.labels.objects import label_boxes
from beltgrade_trainer.labels.upload_log import note_upload
from beltgrade_trainer.labels.upload_plan import DrawnBox, Picture, Plan, Split, Target, plan_upload
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import frames, recipes

# A commit costs a disk flush, but ingest waits for as long as a transaction lasts.
BATCH_IMAGES, BATCH_BYTES = 200, 8_000_000


class _Upload(NamedTuple):
    png: bytes
    digest: str  # of the pixels
    picture: Picture
    columns: dict[str, Any]


def add_model(store: Store, recipe: str, data: bytes, *, actor: str) -> int:
    """Offer a model file as a candidate.

    A recipe with no classes takes on the model's at once, and any other when it is approved.
    """
    model = catalogue.parse(data)
    with store.write() as db:
        name = ensure_recipe(db, recipe, actor=actor).name
        if (same := catalogue.find_same(db, name, data)) is not None:
            return same
        check_classes(row := get_recipe(db, name), model.classes)
        # Nobody knows what it was trained on, and it may well have been the uploaded images.
        uploaded = select(frames.c.id).where(frames.c.recipe == name, frames.c.reason == "upload")
        model_id = catalogue.add_candidate(
            db, row, data, actor=actor, origin="file", trained_on=db.scalars(uploaded).all()
        )
        if not row.classes:
            adopt_settings(db, catalogue.get_model(db, model_id), actor=actor)
        return model_id


def upload_image(
    store: Store,
    recipe: str,
    name: str,
    data: bytes,
    *,
    actor: str,
    label: str | None = None,
    lot: str = "",
    split: Split = "",
    geometry: Geometry | None = None,
    upload_id: str | None = None,
) -> int:
    """Keep an image, and return its frame's id. The same pixels again give the same id.

    Images that are given one `upload_id` can be taken out again together.
    """
    lot = clean_name(lot, "lot") if lot.strip() else ""
    picture = Picture(name=name, label=label, lot=lot, split=split)
    geometry = geometry or Geometry()
    upload = _prepare(decode_image(data, name, geometry.bits), picture, geometry)
    with store.write() as db:
        get_recipe(db, recipe)
        if label is not None:
            add_classes(db, recipe, [label], actor=actor)
        [frame_id] = _add(
            db, recipe, [upload], actor, note_upload(db, recipe, upload_id, actor=actor)
        )
        detail = f"{sentence(name)} as frame {frame_id}" + (f", labelled {label}" if label else "")
        audit.record(db, actor, "upload", detail, recipe=recipe)
        return frame_id


def upload_boxes(
    db: Connection, frame_id: int, boxes: Sequence[DrawnBox], *, actor: str, upload_id: str | None
) -> None:
    """Label objects of a stored picture."""
    frame = find(db, frames, frame_id)
    add_classes(db, frame.recipe, sorted({box.label for box in boxes}), actor=actor)
    height, width = frame.details["geometry"]["tile_size_px"]

    def in_pixels(box: DrawnBox) -> Box:
        left = min(round(box.left * width), width - 1)
        top = min(round(box.top * height), height - 1)
        right, bottom = round(box.right * width), round(box.bottom * height)
        return Box(left, top, max(right, left + 1), max(bottom, top + 1))

    batch = note_upload(db, frame.recipe, upload_id, actor=actor)
    label_boxes(db, frame_id, [(in_pixels(b), b.label) for b in boxes], actor=actor, batch=batch)


def upload_folder(
    store: Store, recipe: str, folder: Path, *, actor: str, labelled: bool = True
) -> Plan:
    """Keep a data set in any layout that `train` reads, or else a folder of unlabelled images."""
    geometry, recipe = Geometry.of_folder(folder), clean_name(recipe, "recipe")
    target = preset = None
    if labelled:
        layout = read_layout(folder)
        dataset = dataset_of(folder, layout, good_alone=True)
        target, preset = _target(store, recipe, layout, dataset)
        plan, paths = plan_upload(layout, target), dataset.paths
    else:
        paths = find_images([folder])
        pictures = [Picture(name=sentence(path.name)) for path in paths]
        plan = Plan(layout="unlabelled images", pictures=pictures, new_classes=[], notes=[])
    photos = of_one_depth(paths, geometry.bits)
    # Check them all first, so that one damaged file does not leave half an upload.
    for path in track(photos, "Checking", len(paths)):
        read_image(path)
    with store.write() as db:
        row = ensure_recipe(db, recipe, actor=actor)
        if target and not row.classes:
            change_recipe(
                db,
                recipe,
                actor=actor,
                classes=target.classes,
                reject_classes=target.reject_classes,
                preset=preset,
            )
        add_classes(db, recipe, plan.new_classes, actor=actor)
        detail = f"{len(paths)} images from {sentence(folder)}"
        audit.record(db, actor, "upload", detail, recipe=recipe)
        upload_id = note_upload(db, recipe, None, actor=actor)
    prepared = (
        _prepare(read_image(path), picture, geometry)
        for path, picture in zip(track(photos, "Storing", len(paths)), plan.pictures, strict=True)
    )
    for batch in _batches(prepared):
        with store.write() as db:
            _add(db, recipe, batch, actor, upload_id)
    return plan


def _target(store: Store, recipe: str, layout: Layout, dataset: Dataset) -> tuple[Target, str]:
    """With its preset. A recipe that has no classes yet takes the settings that `train` would."""
    with store.read() as db:
        row = db.execute(recipes.select().where(recipes.c.name == recipe)).first()
        as_it_is = row and Target.of(db, row)
    known, [first, *others] = row.classes if row else [], dataset.classes
    has_boxes = any(entry.boxes for entry in layout.entries)
    is_class = others or has_boxes or good_class([first]) or match_class(first, known)
    if not (layout.labelled and is_class):
        raise BeltgradeError(
            f"{dataset.folder} needs a folder of images for each class, such as good and reject; "
            "if it has no classes, add --unlabelled"
        )
    preset = row.preset if row else DEFAULT_PRESET
    if as_it_is and known:
        return as_it_is, preset
    if has_boxes:
        from beltgrade.boxes import for_preset  # most commands do without numba

        dataset, (preset, _) = for_preset(dataset, row.preset if row else None)
    classes = [clean_name(name, "class") for name in dataset.classes]
    return Target(classes, dataset.rejects or (), preset == catalogue.OBJECTS_PRESET), preset


def _prepare(pixels: Pixels, picture: Picture, geometry: Geometry) -> _Upload:
    view = geometry.model_dump(include={"mm_per_px", "correction"})
    view |= {"tile_size_px": pixels.shape[:2], "colour": pixels.ndim == 3}
    digest = sha256(str(pixels.shape).encode() + pixels.tobytes())
    details = {"geometry": view} | ({"split": picture.split} if picture.split else {})
    name = sentence(picture.name.rpartition("/")[2])
    columns = {"name": name, "lot": picture.lot, "details": details}
    return _Upload(encode_png(pixels), digest, picture, columns)


def _batches(uploads: Iterable[_Upload]) -> Iterator[list[_Upload]]:
    batch, size = [], 0
    for upload in uploads:
        batch.append(upload)
        size += len(upload.png)
        if len(batch) == BATCH_IMAGES or size > BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _add(
    db: Connection, recipe: str, uploads: list[_Upload], actor: str, upload_id: str
) -> list[int]:
    same = select(*frames.c["sha256", "id", "lot", "details"]).where(
        frames.c.recipe == recipe, frames.c.sha256.in_([upload.digest for upload in uploads])
    )
    stored = {row.sha256: row for row in db.execute(same)}
    ids = {digest: row.id for digest, row in stored.items()}
    for png, digest, _, columns in uploads:
        if digest in stored:
            _restate(db, stored[digest], columns)
        elif digest not in ids:
            ids[digest] = labelling.add_frame(
                db,
                png,
                recipe=recipe,
                reason="upload",
                sha256=digest,
                kept=True,
                upload=upload_id,
                **columns,
            )
    for label, alike in groupby(uploads, key=lambda upload: upload.picture.label):
        if label is not None:
            frame_ids = [ids[upload.digest] for upload in alike]
            labelling.write_uploaded_labels(db, frame_ids, label, actor=actor, batch=upload_id)
    for upload in uploads:
        if boxes := upload.picture.boxes:
            upload_boxes(db, ids[upload.digest], boxes, actor=actor, upload_id=upload_id)
    return [ids[upload.digest] for upload in uploads]


def _restate(db: Connection, frame: Row, columns: dict[str, Any]) -> None:
    """A picture that comes again may bring its scale, or a lot where it had none."""
    view = {key: value for key, value in columns["details"]["geometry"].items() if value}
    details = frame.details | {"geometry": frame.details["geometry"] | view}
    lot = frame.lot or columns["lot"]
    db.execute(frames.update().where(frames.c.id == frame.id).values(details=details, lot=lot))
