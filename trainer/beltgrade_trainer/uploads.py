"""Starting a recipe from what there is already: a model file, or folders of images."""

from pathlib import Path

from sqlalchemy import Connection, select

from beltgrade.arrays import Pixels
from beltgrade.dataset import read_dataset
from beltgrade.errors import BeltgradeError
from beltgrade.geometry import Geometry
from beltgrade.images import decode_image, encode_png, find_images, read_image
from beltgrade.progress import track
from beltgrade_edge.link.wire import sentence, sha256
from beltgrade_trainer import catalogue, labelling
from beltgrade_trainer.names import clean_name
from beltgrade_trainer.recipes import add_classes, ensure_recipe, get_recipe
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import frames


def add_model(store: Store, recipe: str, data: bytes, *, actor: str) -> int:
    """Offer a model file as a candidate. The recipe takes on its classes and its rejects."""
    model = catalogue.parse(data)
    with store.write() as db:
        name = ensure_recipe(db, recipe, actor=actor).name
        if (same := catalogue.find_same(db, name, data)) is not None:
            return same
        add_classes(db, name, model.classes, actor=actor)
        row = get_recipe(db, name)
        if strangers := set(model.classes) - set(row.classes):
            raise BeltgradeError(
                f"the model's class {min(strangers)!r} is spelled differently in {name!r} "
                f"({', '.join(row.classes)}); make the two the same"
            )
        # Nobody knows what it was trained on, and it may well have been the uploaded images.
        uploaded = select(frames.c.id).where(frames.c.recipe == name, frames.c.reason == "upload")
        return catalogue.add_candidate(
            db, row, data, actor=actor, origin="file", trained_on=db.scalars(uploaded).all()
        )


def upload_image(
    store: Store,
    recipe: str,
    name: str,
    data: bytes,
    *,
    actor: str,
    label: str | None = None,
    lot: str = "",
) -> int:
    """Keep an image, and return its frame's id. The same pixels again give the same id."""
    pixels = decode_image(data, name)
    lot = clean_name(lot, "lot") if lot.strip() else ""
    png = encode_png(pixels)
    with store.write() as db:
        get_recipe(db, recipe)
        if label is not None:
            add_classes(db, recipe, [label], actor=actor)
        frame_id = _add(db, recipe, name, pixels, png, label, lot, actor, Geometry())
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
            (path, label, "" if group == path.relative_to(folder).as_posix() else group)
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
    for path, label, lot in track(entries, "Storing", len(entries)):
        pixels = read_image(path)
        png = encode_png(pixels)
        with store.write() as db:
            _add(db, recipe, path.name, pixels, png, label, lot, actor, geometry)
    return len(entries)


def _add(
    db: Connection,
    recipe: str,
    name: str,
    pixels: Pixels,
    png: bytes,
    label: str | None,
    lot: str,
    actor: str,
    geometry: Geometry,
) -> int:
    view = geometry.model_dump(include={"mm_per_px", "correction"})
    view |= {"tile_size_px": pixels.shape[:2], "colour": pixels.ndim == 3}
    digest = sha256(str(pixels.shape).encode() + pixels.tobytes())
    same = select(frames.c.id).where(frames.c.recipe == recipe, frames.c.sha256 == digest)
    frame_id = db.scalar(same) or labelling.add_frame(
        db,
        png,
        recipe=recipe,
        name=sentence(name).encode(errors="replace").decode(),
        lot=sentence(lot),
        reason="upload",
        sha256=digest,
        details={"geometry": view},
        kept=True,
    )
    if label is not None:
        labelling.write_labels(db, [frame_id], label, actor=actor, source="upload")
    return frame_id
