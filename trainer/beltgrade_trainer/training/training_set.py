"""What a recipe has to learn from: labelled frames and objects, and unlabelled ones."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.changes import evenly
from beltgrade.features.extractor import Extractor
from beltgrade.features.spec import FeatureSpec
from beltgrade.handfuls import teachable
from beltgrade.images import decode_image
from beltgrade.io.copies import SIDE
from beltgrade.io.photos import LabelledBox, Photo
from beltgrade.model.geometry import SCALE_TOLERANCE, Geometry
from beltgrade.model.verdict import Box
from beltgrade_protocol.records import TileGeometry
from beltgrade_trainer.labels.labelling import (
    HAS_LABELLED_OBJECT,
    frame_png,
    pack_rows,
    unpack_rows,
)
from beltgrade_trainer.labels.objects import box_of, labelled_objects, match_boxes
from beltgrade_trainer.store.database import Store, upsert
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.retention import delete_some
from beltgrade_trainer.store.schema import descriptions, frames, images, models, vectors
from beltgrade_trainer.training.holdout import Example, example_of

FRAMES_AT_ONCE = 32
MOST_OBJECTS = 200  # that one frame teaches; each takes about 6 kB in the store
MOST_CRUMBS = 50  # of one frame; its label is not meant for them, but each may get its own
RECENT_FRAMES = 20  # these say how the recipe's cameras are set up now
# The pool is drawn from this many times its size of the newest vectors, to follow drift.
POOL_REACH = 5
THUMBNAIL = f"thumbnail of {SIDE}"  # in place of a fingerprint, for one more description


class Described(NamedTuple):
    """A whole frame, or one of its objects."""

    rows: Floats
    box: Box | None = None
    takes_label: bool = True  # the frame's
    neighbours: tuple[Box, ...] = ()  # the frame's objects that were not described


def view_of(frame: Row) -> TileGeometry:
    return TileGeometry.model_validate(frame.details["geometry"])


def labelled_frames(db: Connection, recipe: str) -> Sequence[Row]:
    """With those in which only some objects have a label."""
    has_label = frames.c.label.is_not(None) | HAS_LABELLED_OBJECT
    own = frames.select().where(frames.c.recipe == recipe, has_label)
    return db.execute(own.order_by(frames.c.id)).all()


def unbiased_frames(db: Connection, recipe: str, geometry: Geometry, most: int) -> list[Row]:
    """The newest with no label. Those sent for being uncertain or odd misrepresent the product."""
    unbiased = frames.select().where(
        frames.c.recipe == recipe,
        frames.c.label.is_(None),
        frames.c.reason.in_(("random", "upload")),
    )
    with db.execute(unbiased.order_by(frames.c.id.desc())) as newest:
        healthy = (frame for frame in newest if frame.details.get("healthy", True))
        return list(islice((one for one in healthy if _suits(view_of(one), geometry)), most))


def examples_in(db: Connection, recipe: str, labelled: Sequence[Row]) -> list[Example]:
    """One for each label. An object is in its frame's group, so a frame is held out whole."""
    objects, examples = labelled_objects(db, recipe), []
    for frame in labelled:
        whole = example_of(frame)
        examples += [whole] * (frame.label is not None) + [
            whole._replace(label=one.label, box=box_of(one), blind=whole.blind and one.blind)
            for one in objects.get(frame.id, ())
        ]
    return examples


def rows_taught(
    examples: Sequence[Example], described: Mapping[int, list[Described]]
) -> dict[Example, list[Floats]]:
    """What each example stands for. One whose frame or box shows nothing is left out."""
    by_frame, taught = defaultdict(list), defaultdict(list)
    for example in examples:
        by_frame[example.frame_id].append(example)
    for frame_id, own in by_frame.items():
        seen, boxed = described.get(frame_id, []), [one for one in own if one.box]
        matches = find_boxes(seen, [one.box for one in boxed if one.box])
        for one, at in zip(seen, matches, strict=True):
            if at is not None:
                taught[boxed[at]].append(one.rows)
            elif one.takes_label and own[0].box is None:
                taught[own[0]].append(one.rows)
    return {one: taught[one] for one in examples if one in taught}


def find_boxes(seen: Sequence[Described], boxes: Sequence[Box]) -> list[int | None]:
    """For each that was described, the index of its box among these."""
    own = [one.box for one in seen if one.box]
    if not (own and boxes):
        return [None] * len(seen)
    # The box of an object that is cut off must not go to the whole one beside it.
    return match_boxes([*own, *seen[0].neighbours], boxes)[: len(own)]


def without_own_label(seen: Sequence[Described], labelled: Sequence[Row]) -> list[Described]:
    matches = find_boxes(seen, [box_of(one) for one in labelled])
    return [one for one, at in zip(seen, matches, strict=True) if at is None]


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


def describe(
    store: Store, spec: FeatureSpec, frame_ids: Sequence[int]
) -> dict[int, list[Described]]:
    """Each stored frame's objects, or else itself. A frame is described only once.

    Frames that the spec cannot read, or finds nothing in, are left out.
    """
    return dict(describe_lazily(store, spec, frame_ids))


def describe_lazily(
    store: Store, spec: FeatureSpec, frame_ids: Sequence[int]
) -> Iterator[tuple[int, list[Described]]]:
    """For a caller that stops when it has enough objects."""
    extractor, remaining = Extractor(spec), iter(frame_ids)
    while some := list(islice(remaining, FRAMES_AT_ONCE)):
        with store.read() as db:
            known = descriptions.select().where(
                descriptions.c.fingerprint == spec.fingerprint, descriptions.c.frame_id.in_(some)
            )
            packed = {row.frame_id: row._asdict() for row in db.execute(known)}
            new = images.select().where(images.c.frame_id.in_(set(some) - packed.keys()))
            pngs = db.execute(new).all()
        key = {"fingerprint": spec.fingerprint}
        if fresh := {
            one: key | {"frame_id": one} | _describe_one(extractor, png) for one, png in pngs
        }:
            with store.write() as db:
                db.execute(upsert(db, descriptions).on_conflict_do_nothing(), list(fresh.values()))
        packed |= fresh
        for frame_id in some:
            if frame_id in packed and packed[frame_id]["data"] is not None:
                yield frame_id, _unpacked(packed[frame_id])


def forget_other_descriptions(store: Store, recipe: str, spec: FeatureSpec) -> None:
    """Each new finder or backbone describes every frame anew, at up to 1.5 MB a frame."""
    in_use = select(models.c.summary["fingerprint"].as_string()).where(
        models.c.recipe == recipe, models.c.state.in_(("candidate", "rolling out", "live"))
    )
    with store.read() as db:
        wanted = [spec.fingerprint, THUMBNAIL, *db.scalars(in_use)]
    own = descriptions.c.frame_id.in_(select(frames.c.id).where(frames.c.recipe == recipe))
    while delete_some(store, descriptions, own & descriptions.c.fingerprint.not_in(wanted)):
        pass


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


def standing_for(file: Path, example: Example, of_frame: Sequence[Example], frame: Row) -> Path:
    """The frame's picture, standing only for those of its objects that have the example's label."""
    height, width = view_of(frame).tile_size_px
    boxes = tuple(
        LabelledBox(one.label, *np.divide(astuple(one.box), (width, height) * 2))
        for one in of_frame
        if one.box
    )
    photo = Photo(file)
    photo.boxes = boxes or None
    return photo.standing_for(example.label if example.box else None)


def draw_pool(
    store: Store, recipe: str, spec: FeatureSpec, geometry: Geometry, size: int, seed: int
) -> list[Floats]:
    """Draw from the boards' vectors and, while those are too few, from unlabelled frames."""
    with store.read() as db:
        pool = _draw_vectors(db, recipe, spec, geometry, size, seed)
        frame_ids = [one.id for one in unbiased_frames(db, recipe, geometry, size - len(pool))]
        labelled = labelled_objects(db, recipe)
    for frame_id, seen in describe_lazily(store, spec, frame_ids):
        free = without_own_label(seen, labelled.get(frame_id, ()))
        pool += [one.rows for one in free if one.takes_label]
        if len(pool) >= size:  # a few frames may hold enough objects
            break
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


def _describe_one(extractor: Extractor, png: bytes) -> dict[str, Any]:
    """The columns `data` and `objects`."""
    each, objects = [], None
    with suppress(BeltgradeError):  # such as a grey frame, for a spec that reads colour
        frame = decode_image(png, "a stored frame")
        if extractor.spec.learns_finder:
            found = extractor.objects(frame)
            taught = teachable(found).tolist()
            crumbs = set(np.flatnonzero(~(found.cut_off | found.clumps)).tolist()) - set(taught)
            chosen = [*evenly(taught, MOST_OBJECTS), *evenly(sorted(crumbs), MOST_CRUMBS)]
            each = [extractor.describe_object(found, index) for index in chosen]
            in_order = [*chosen, *sorted(set(range(len(found))) - set(chosen))]
            objects = [[found.boxes_px[index].tolist(), index not in crumbs] for index in in_order]
        elif (rows := extractor.describe(frame)) is not None:
            each = [rows]
    return {"data": pack_rows(np.array(each)) if each else None, "objects": objects}


def _unpacked(row: Mapping[str, Any]) -> list[Described]:
    rows = unpack_rows(row["data"])
    # Release 0.2.0 stored a frame's one example without the first axis.
    each = rows.reshape(-1, *rows.shape[-2:])
    if row["objects"] is None:
        return [Described(one) for one in each]
    neighbours = tuple(Box(*box) for box, _ in row["objects"][len(each) :])
    pairs = zip(each, row["objects"], strict=False)
    return [Described(one, Box(*box), takes_label, neighbours) for one, (box, takes_label) in pairs]
