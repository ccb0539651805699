"""Starting a recipe from what there is already: a model file, or folders of images."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from beltgrade.arrays import Pixels
from beltgrade.images import decode_image, encode_png, read_image
from beltgrade.io.dataset import read_dataset
from beltgrade.io.image_files import find_images, printable
from beltgrade.model.geometry import Geometry
from beltgrade.progress import track
from beltgrade_protocol.wire import sentence, sha256
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.fleet.names import clean_name
from beltgrade_trainer.fleet.recipes import (
    add_classes,
    adopt_settings,
    check_classes,
    ensure_recipe,
    get_recipe,
)
from beltgrade_trainer.labels import labelling
from beltgrade_trainer.labels.upload_log import note_upload
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import frames

# A commit costs a disk flush, but ingest waits for as long as a transaction lasts.
BATCH_IMAGES, BATCH_BYTES = 200, 8_000_000


class _Upload(NamedTuple):
    png: bytes
    digest: str  # of the pixels
    label: str | None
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
    upload_id: str | None = None,
) -> int:
    """Keep an image, and return its frame's id. The same pixels again give the same id.

    Images that are given one `upload_id` can be taken out again together.
    """
    lot = clean_name(lot, "lot") if lot.strip() else ""
    upload = _prepare(decode_image(data, name), name, label, lot, Geometry())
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


def upload_folder(
    store: Store, recipe: str, folder: Path, *, actor: str, labelled: bool = True
) -> int:
    """Keep a folder that holds one folder per class, or else one of unlabelled images."""
    entries: list[tuple[Path, str | None, str]]
    if labelled:
        dataset = read_dataset(folder)
        entries = [
            (path, label, "" if group == printable(path.relative_to(folder).as_posix()) else group)
            for path, label, group in zip(
                dataset.paths, dataset.labels, dataset.groups, strict=True
            )
        ]
    else:
        entries = [(path, None, "") for path in find_images([folder])]
    geometry = Geometry.of_folder(folder) if folder.is_dir() else Geometry()
    # Check them all first, so that one damaged file does not leave half an upload.
    for path, _, _ in track(entries, "Checking", len(entries)):
        read_image(path)
    with store.write() as db:
        recipe = ensure_recipe(db, recipe, actor=actor).name
        add_classes(db, recipe, sorted({label for _, label, _ in entries if label}), actor=actor)
        detail = f"{len(entries)} images from {sentence(folder)}"
        audit.record(db, actor, "upload", detail, recipe=recipe)
        upload_id = note_upload(db, recipe, None, actor=actor)
    prepared = (
        _prepare(read_image(path), path.name, label, lot, geometry)
        for path, label, lot in track(entries, "Storing", len(entries))
    )
    for batch in _batches(prepared):
        with store.write() as db:
            _add(db, recipe, batch, actor, upload_id)
    return len(entries)


def _prepare(pixels: Pixels, name: str, label: str | None, lot: str, geometry: Geometry) -> _Upload:
    view = geometry.model_dump(include={"mm_per_px", "correction"})
    view |= {"tile_size_px": pixels.shape[:2], "colour": pixels.ndim == 3}
    digest = sha256(str(pixels.shape).encode() + pixels.tobytes())
    columns = {"name": sentence(name), "lot": sentence(lot), "details": {"geometry": view}}
    return _Upload(encode_png(pixels), digest, label, columns)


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
    same = select(frames.c.sha256, frames.c.id).where(
        frames.c.recipe == recipe, frames.c.sha256.in_([upload.digest for upload in uploads])
    )
    ids = {row.sha256: row.id for row in db.execute(same)}
    for png, digest, _, columns in uploads:
        if digest not in ids:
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
    for label, alike in groupby(uploads, key=lambda upload: upload.label):
        if label is not None:
            frame_ids = [ids[upload.digest] for upload in alike]
            labelling.write_uploaded_labels(db, frame_ids, label, actor=actor, batch=upload_id)
    return [ids[upload.digest] for upload in uploads]
