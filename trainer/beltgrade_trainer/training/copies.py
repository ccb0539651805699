"""Keeping an uploaded picture and its flipped, resized or recompressed copies on one side."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import select

from beltgrade.arrays import Integers
from beltgrade.io.copies import SIDE, copy_pairs, joined_groups, thumbnail
from beltgrade_trainer.labels.labelling import FRAMES_AT_ONCE
from beltgrade_trainer.store.database import Store, upsert
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import descriptions
from beltgrade_trainer.training.holdout import Example
from beltgrade_trainer.training.training_set import THUMBNAIL, pictures, view_of


def with_copies_grouped(
    store: Store, examples: Sequence[Example], frames: Sequence[Row]
) -> list[Example]:
    uploaded = [frame for frame in frames if frame.reason == "upload"]
    if len(uploaded) < 2:
        return list(examples)
    ids = [frame.id for frame in uploaded]
    sizes_px = np.prod([view_of(frame).tile_size_px for frame in uploaded], axis=1)
    pairs = copy_pairs(_thumbnails(store, ids), sizes_px).tolist()
    group_of = {one.frame_id: one.group for one in examples}
    own, lots = [group_of[one] for one in ids], {one.group for one in examples if one.has_lot}
    groups = dict(zip(own, joined_groups(own, pairs, lots), strict=True))
    originals = dict(zip(ids, map(int, joined_groups(list(map(str, ids)), pairs)), strict=True))
    return [
        one._replace(group=groups.get(one.group, one.group), original=originals.get(one.frame_id))
        for one in examples
    ]


def _thumbnails(store: Store, frame_ids: Sequence[int]) -> Integers:
    stored: dict[int, bytes] = {}
    for first in range(0, len(frame_ids), FRAMES_AT_ONCE):
        some = frame_ids[first : first + FRAMES_AT_ONCE]
        known = select(*descriptions.c["frame_id", "data"]).where(
            descriptions.c.fingerprint == THUMBNAIL, descriptions.c.frame_id.in_(some)
        )
        with store.read() as db:
            stored |= {row.frame_id: row.data for row in db.execute(known)}
        fresh = {
            one: thumbnail(picture).astype("<u2").tobytes()
            for one in some
            if one not in stored
            for picture in pictures(store, [one])
        }
        if rows := [{"frame_id": one, "data": data} for one, data in fresh.items()]:
            with store.write() as db:
                adding = upsert(db, descriptions).values(fingerprint=THUMBNAIL)
                db.execute(adding.on_conflict_do_nothing(), rows)
        stored |= fresh
    cells = np.frombuffer(b"".join(stored[one] for one in frame_ids), "<u2")
    return cells.reshape(-1, SIDE, SIDE).astype(np.uint16)
