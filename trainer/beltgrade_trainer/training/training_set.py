"""What a recipe has to learn from: labelled frames that suit each other, and unlabelled ones."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import Connection, select

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.extractor import Extractor
from beltgrade.features.spec import FeatureSpec
from beltgrade.handfuls import describe_objects
from beltgrade.images import decode_image
from beltgrade.model.geometry import SCALE_TOLERANCE, Geometry
from beltgrade_protocol.records import TileGeometry
from beltgrade_trainer.labels.labelling import frame_png, pack_rows, unpack_rows
from beltgrade_trainer.store.database import Store, upsert
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import descriptions, frames, images, vectors

FRAMES_AT_ONCE = 32
MOST_OBJECTS = 200  # that one frame teaches; each takes about 6 kB in the store
RECENT_FRAMES = 20  # these say how the recipe's cameras are set up now
# The pool is drawn from this many times its size of the newest vectors, to follow drift.
POOL_REACH = 5


def view_of(frame: Row) -> TileGeometry:
    return TileGeometry.model_validate(frame.details["geometry"])


def labelled_frames(db: Connection, recipe: str) -> Sequence[Row]:
    own = frames.select().where(frames.c.recipe == recipe, frames.c.label.is_not(None))
    return db.execute(own.order_by(frames.c.id)).all()


def alike(labelled: Sequence[Row]) -> tuple[list[Row], Geometry]:
    """Leave out frames taken at another scale or correction, and say what the rest share."""
    from_boards = [frame for frame in labelled if frame.board] or labelled
    recent = [view_of(frame) for frame in from_boards[-RECENT_FRAMES:]]
    usual = Counter((view.mm_per_px, view.correction) for view in reversed(recent)).most_common(1)
    scale, correction = usual[0][0] if usual else (None, None)
    shared = Geometry(mm_per_px=scale, correction=correction)
    kept = [frame for frame in labelled if _suits(view_of(frame), shared)]
    sizes = {view_of(frame).tile_size_px for frame in kept}
    size = sizes.pop() if len(sizes) == 1 else None
    return kept, shared.model_copy(update={"tile_size_px": size})


def _suits(view: TileGeometry, geometry: Geometry) -> bool:
    scale, correction = geometry.mm_per_px, geometry.correction
    rescaled = scale and view.mm_per_px and abs(view.mm_per_px / scale - 1) > SCALE_TOLERANCE
    return not rescaled and (correction is None or view.correction in (None, correction))


def describe(store: Store, spec: FeatureSpec, frame_ids: Sequence[int]) -> dict[int, list[Floats]]:
    """Each stored frame's examples: its objects, or else itself. A frame is described only once.

    Frames that the spec cannot read, or finds nothing in, are left out.
    """
    extractor = Extractor(spec)
    packed: dict[int, bytes | None] = {}
    remaining = iter(frame_ids)
    while some := list(islice(remaining, FRAMES_AT_ONCE)):
        with store.read() as db:
            known = select(descriptions.c.frame_id, descriptions.c.data).where(
                descriptions.c.fingerprint == spec.fingerprint, descriptions.c.frame_id.in_(some)
            )
            packed |= {row.frame_id: row.data for row in db.execute(known)}
            new = images.select().where(images.c.frame_id.in_(set(some) - packed.keys()))
            pngs = db.execute(new).all()
        fresh = {frame_id: _describe_one(extractor, png) for frame_id, png in pngs}
        if fresh:
            rows = [
                {"frame_id": frame_id, "fingerprint": spec.fingerprint, "data": data}
                for frame_id, data in fresh.items()
            ]
            with store.write() as db:
                db.execute(upsert(db, descriptions).on_conflict_do_nothing(), rows)
        packed |= fresh
    found = {frame_id: unpack_rows(data) for frame_id, data in packed.items() if data is not None}
    # Release 0.2.0 stored a frame's one example without the first axis.
    return {one: list(rows.reshape(-1, *rows.shape[-2:])) for one, rows in found.items()}


def pictures(store: Store, frame_ids: Sequence[int]) -> list[Pixels]:
    with store.read() as db:
        rows = db.execute(images.select().where(images.c.frame_id.in_(frame_ids)))
        stored = {row[0]: row[1] for row in rows}
    return [decode_image(stored[one], "a stored frame") for one in frame_ids if one in stored]


@contextmanager
def picture_files(store: Store, frame_ids: Sequence[int]) -> Iterator[list[Path]]:
    """For more pictures than should be in memory at once."""
    with TemporaryDirectory(prefix="beltgrade-") as folder:
        paths = [Path(folder, f"{frame_id}.png") for frame_id in frame_ids]
        with store.read() as db:
            for frame_id, path in zip(frame_ids, paths, strict=True):
                path.write_bytes(frame_png(db, frame_id))
        yield paths


def draw_pool(
    store: Store, recipe: str, spec: FeatureSpec, geometry: Geometry, size: int, seed: int
) -> list[Floats]:
    """Draw from the boards' vectors and, while those are too few, from unlabelled frames."""
    with store.read() as db:
        pool = _draw_vectors(db, recipe, spec, geometry, size, seed)
        # Frames sent for being uncertain or odd would misrepresent the product.
        unbiased = select(frames.c.id, frames.c.details).where(
            frames.c.recipe == recipe,
            frames.c.label.is_(None),
            frames.c.reason.in_(("random", "upload")),
        )
        with db.execute(unbiased.order_by(frames.c.id.desc())) as newest:
            healthy = (frame for frame in newest if frame.details.get("healthy", True))
            suited = (frame.id for frame in healthy if _suits(view_of(frame), geometry))
            frame_ids = list(islice(suited, size - len(pool)))
    while frame_ids and len(pool) < size:  # a few frames may hold enough objects
        some, frame_ids = frame_ids[:FRAMES_AT_ONCE], frame_ids[FRAMES_AT_ONCE:]
        pool += [rows for each in describe(store, spec, some).values() for rows in each]
    return pool[:size]


def _draw_vectors(
    db: Connection, recipe: str, spec: FeatureSpec, geometry: Geometry, size: int, seed: int
) -> list[Floats]:
    matching = select(*vectors.c["id", "board", "geometry"]).where(
        vectors.c.recipe == recipe, vectors.c.fingerprint == spec.fingerprint
    )
    newest = db.execute(matching.order_by(vectors.c.id.desc()).limit(POOL_REACH * size)).all()
    unstated = {row.board for row in newest if not row.geometry}
    doubtful = _boards_seen_otherwise(db, recipe, unstated, geometry)
    recent = [
        row.id
        for row in newest
        if (
            _suits(TileGeometry.model_validate(row.geometry), geometry)
            if row.geometry
            else row.board not in doubtful
        )
    ]
    drawn = random.Random(seed).sample(recent, min(size, len(recent)))
    stored = db.scalars(
        select(vectors.c.data).where(vectors.c.id.in_(drawn)).order_by(vectors.c.id)
    )
    return [rows for rows in map(unpack_rows, stored) if rows.shape[1] == spec.length]


def _boards_seen_otherwise(
    db: Connection, recipe: str, names: set[str], geometry: Geometry
) -> set[str]:
    """A vector of release 0.2.0 has no geometry, so its board's frames have to vouch for it."""
    theirs = select(*frames.c["board", "details"]).where(
        frames.c.recipe == recipe, frames.c.board.in_(names)
    )
    return {frame.board for frame in db.execute(theirs) if not _suits(view_of(frame), geometry)}


def _describe_one(extractor: Extractor, png: bytes) -> bytes | None:
    with suppress(BeltgradeError):  # such as a grey frame, for a spec that reads colour
        if each := describe_objects(extractor, decode_image(png, "a stored frame"), MOST_OBJECTS):
            return pack_rows(np.array(each))
    return None
