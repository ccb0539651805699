"""Putting a recipe's queues of frames and of objects in order, the most useful first."""

import random
from collections import defaultdict

import numpy as np
from sqlalchemy import Connection, bindparam

from beltgrade.learners.label_queue import choose_to_label
from beltgrade.model.grading import Model
from beltgrade_trainer.fleet.recipes import get_recipe
from beltgrade_trainer.labels.labelling import RANDOM_EVERY, UNLABELLED
from beltgrade_trainer.labels.objects import labelled_objects, objects_at
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import any_row
from beltgrade_trainer.store.schema import frames, objects
from beltgrade_trainer.training import training_set
from beltgrade_trainer.training.features import spec_and_model
from beltgrade_trainer.training.training_set import Described

RANKED_FROM, RANKED = 500, 100  # frames: the best of the newest
OBJECTS_RANKED_FROM, OBJECTS_RANKED = 3000, 240


def rank(store: Store, name: str) -> None:
    waiting = (frames.c.recipe == name, UNLABELLED)
    with store.read() as db:
        newest = db.execute(frames.select().where(*waiting).order_by(frames.c.id.desc())).all()
        if not newest:
            return
        spec, model = spec_and_model(db, get_recipe(db, name), newest[:RANKED_FROM])
        labelled = labelled_objects(db, name)
    model = model if model and model.spec == spec else None
    shortlist: dict[int, list[Described]] = {}
    for frame_id, seen in training_set.describe_lazily(store, spec, [one.id for one in newest]):
        if free := training_set.without_own_label(seen, labelled.get(frame_id, ())):
            shortlist[frame_id] = free
        if len(shortlist) == RANKED_FROM or sum(map(len, shortlist.values())) > OBJECTS_RANKED_FROM:
            break
    ids = list(shortlist)
    best = _best(model, [seen[0] for seen in shortlist.values()], RANKED)
    found = [(frame_id, one) for frame_id, seen in shortlist.items() for one in seen if one.box]
    offered = _with_random_ones(model, [one for _, one in found])
    with store.write() as db:
        considered = frames.update().where(*waiting, frames.c.id <= newest[0].id)
        db.execute(considered.values(queue_rank=RANKED))
        if best:
            ranks = [{"frame": ids[at], "queue_rank": place} for place, at in enumerate(best)]
            db.execute(frames.update().where(frames.c.id == bindparam("frame")), ranks)
        _offer_objects(db, name, [(*found[at], blind) for at, blind in offered])


def _best(model: Model | None, described: list[Described], count: int) -> list[int]:
    return choose_to_label(model, np.array([one.rows[0] for one in described]), count)


def _with_random_ones(model: Model | None, described: list[Described]) -> list[tuple[int, bool]]:
    """Indices in the queue's order, each with whether it can score a model honestly."""
    count = min(OBJECTS_RANKED, len(described))
    drawn = random.Random(0).sample(range(len(described)), count // RANDOM_EVERY)
    rest = sorted(set(range(len(described))) - set(drawn))
    best = _best(model, [described[at] for at in rest], count - len(drawn))
    queue = [(rest[at], model is None) for at in best]
    for place, at in enumerate(drawn, start=1):
        queue.insert(place * RANDOM_EVERY - 1, (at, True))
    return queue


def _offer_objects(db: Connection, recipe: str, queue: list[tuple[int, Described, bool]]) -> None:
    free = objects.update().where(objects.c.label.is_(None))
    on_offer = objects.c.recipe == recipe, objects.c.queue_rank.is_not(None)
    db.execute(free.where(*on_offer).values(queue_rank=None))
    by_frame = defaultdict(list)
    for place, (frame_id, one, blind) in enumerate(queue):
        if one.box:
            by_frame[frame_id].append((one.box, {"queue_rank": place, "blind": blind}))
    for frame_id, own in by_frame.items():
        if any_row(db, frames.c.id == frame_id):  # it may have been pruned meanwhile
            ids = objects_at(db, frame_id, [box for box, _ in own])
            rows = [{"row": key} | values for key, (_, values) in zip(ids, own, strict=True)]
            db.execute(free.where(objects.c.id == bindparam("row")), rows)
