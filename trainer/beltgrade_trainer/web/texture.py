"""Data for the polar Weibull plot: a belt's latest frame beside frames of each class.

A model's own vector is pooled over directions, and previews are lossy, which blurs the very
statistics that are plotted. So these are measured here, on the lossless frames kept for labelling.
"""

from __future__ import annotations

import gc
import threading
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field
from sqlalchemy import Select, select

from beltgrade.arrays import Floats
from beltgrade.errors import BeltgradeError
from beltgrade.images import decode_image
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.labels.labelling import frame_png
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import boards, frames, recipes

if TYPE_CHECKING:
    from beltgrade.features.extractor import Extractor
    from beltgrade.features.weibull.templates import Template

FILTERS: dict[Template, str] = {"T1": "Edges", "T4": "Ridges"}
DIRECTIONS = 18  # in half a turn; the other half mirrors it
FRAMES_PER_CLASS = 3
MAX_CLASSES = 4

_measuring = threading.Lock()  # so that several viewers do not all measure the same new frame


class Curve(Answer):
    label: str | None = Field(description="A class, or null for the belt's latest frame.")
    scale: list[float]
    shape: list[float]


class Filter(Answer):
    name: str
    curves: list[Curve]


class Texture(Answer):
    taken_s: float
    angles_deg: list[float]
    filters: list[Filter]


def belt_texture(store: Store, name: str) -> Texture:
    with store.read() as db:
        recipe = find(db, boards, name).recipe
        own = select(*frames.c["id", "taken_s"]).where(frames.c.board == name)
        latest = db.execute(own.order_by(frames.c.taken_s.desc()).limit(1)).first()
        if latest is None:
            raise NotFound(f"{name} has not sent a lossless frame yet; take a snapshot")
        classes = db.scalar(select(recipes.c.classes).where(recipes.c.name == recipe)) or []
        groups: dict[str | None, list[int]] = {
            label: ids
            for label in classes[:MAX_CLASSES]
            if (ids := list(db.scalars(_examples(recipe, label))))
        }
    groups[None] = [latest.id]
    with _measuring:
        means = {
            label: np.mean([_measure(store, frame_id) for frame_id in ids], axis=0)
            for label, ids in groups.items()
        }
    return Texture(
        taken_s=latest.taken_s,
        angles_deg=[180 * step / DIRECTIONS for step in range(2 * DIRECTIONS)],
        filters=[
            Filter(name=title, curves=[_curve(label, mean[index]) for label, mean in means.items()])
            for index, title in enumerate(FILTERS.values())
        ],
    )


def warm_up(store: Store) -> None:
    """Loading the kernels takes a second, so it is done as soon as there is a frame to plot."""
    if _extractor.cache_info().currsize:
        return
    latest = select(frames.c.id).where(frames.c.board.is_not(None)).order_by(frames.c.id.desc())
    with store.read() as db:
        frame_id = db.scalar(latest.limit(1))
    if frame_id is not None:
        with _measuring, suppress(BeltgradeError):  # the plot itself tells of a damaged frame
            _measure(store, frame_id)
            # Or each full collection would walk all of numba, and stall some page for 0.1 s.
            gc.collect()
            gc.freeze()


def _examples(recipe: str, label: str) -> Select[int]:
    of_class = select(frames.c.id).where(frames.c.recipe == recipe, frames.c.label == label)
    return of_class.order_by(frames.c.id.desc()).limit(FRAMES_PER_CLASS)


def _curve(label: str | None, parameters: Floats) -> Curve:
    _, scale, shape = np.tile(parameters.T.astype(float).round(4), 2).tolist()
    return Curve(label=label, scale=scale, shape=shape)


@lru_cache(maxsize=1024)
def _measure(store: Store, frame_id: int) -> Floats:
    """Weibull parameters, shaped (filter, direction, [mu, beta, lambda])."""
    with store.read() as db:
        png = frame_png(db, frame_id)
    vector = _extractor().vector(decode_image(png, f"frame {frame_id}"))
    assert vector is not None  # only a spec for parts can find nothing
    return vector.reshape(len(FILTERS), DIRECTIONS, 3)


@cache
def _extractor() -> Extractor:
    # Imported here, so that the service starts without loading numba.
    from beltgrade.features.extractor import Extractor
    from beltgrade.features.spec import FeatureSpec
    from beltgrade.features.weibull.directional import DirectionalWeibull

    blocks = tuple(
        DirectionalWeibull(template=template, scale_px=1, directions=DIRECTIONS, grid=1)
        for template in FILTERS
    )
    return Extractor(FeatureSpec(blocks=blocks))
