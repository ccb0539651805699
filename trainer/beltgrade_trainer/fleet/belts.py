"""What each belt is doing now, as its board reports it."""

import base64
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, select

from beltgrade_protocol.live import PreviewLane
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.fleet.alarms import StoredAlarm, open_alarms, store_problem
from beltgrade_trainer.fleet.control import is_online
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.clock import TrainerClock, read_clock
from beltgrade_trainer.store.dashboard_schema import throughputs
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import boards, models, previews


class BeltSummary(Answer):
    name: str
    state: str = Field(
        description='What the board says: "sorting", "fault"... Or else "offline", or "unknown" '
        "while the trainer cannot write to its store."
    )
    seen_s: float = Field(description="When it was last heard from.")
    silent_s: float = Field(description="How long ago it was last heard from.")
    armed: bool
    recipe: str | None
    lot: str
    model: str | None = Field(description="The SHA-256 of the model that it sorts with.")
    model_id: int | None
    sensitivity: float | None
    preview_s: float | None


class BeltPreview(Answer):
    taken_s: float
    lanes: list[PreviewLane]
    tile_size_px: tuple[int, int] | None = Field(description="The scale of the regions' boxes.")
    jpeg_base64: str = Field(description="The very picture that these lanes were graded on.")


class BeltDetail(BeltSummary):
    health: dict[str, Any] = Field(description="The board's latest health message.")
    software: str | None
    lanes: int
    recipes: list[str] = Field(description="Those in the board's own config.")
    kg_per_h: float | None
    preview: BeltPreview | None
    alarms: list[StoredAlarm]


_BELTS = select(
    *boards.c["name", "online", "seen_s", "armed", "recipe", "lot", "model", "sensitivity"],
    boards.c.health["state"].as_string().label("reported_state"),
    previews.c.taken_s.label("preview_s"),
    select(models.c.id)
    .where(models.c.sha256 == boards.c.model, models.c.recipe == boards.c.recipe)
    .order_by(models.c.id.desc())
    .limit(1)
    .scalar_subquery()
    .label("model_id"),
).outerjoin_from(boards, previews, previews.c.board == boards.c.name)


def list_belts(db: Connection) -> list[BeltSummary]:
    rows = db.execute(_BELTS.where(~boards.c.retired).order_by(boards.c.name))
    clock, store_fails = read_clock(db), bool(store_problem(db))
    return [BeltSummary.of(row, **_liveness(row, clock, store_fails)) for row in rows]


def get_belt(db: Connection, name: str, have_preview_s: float | None = None) -> BeltDetail:
    board = find(db, boards, name)
    row = db.execute(_BELTS.where(boards.c.name == name)).one()
    status = board.status or {}
    geometry = status.get("geometry") or {}
    newer = previews.select().where(previews.c.board == name, previews.c.taken_s != have_preview_s)
    preview = db.execute(newer).first()
    return BeltDetail.of(
        row,
        **_liveness(row, read_clock(db), bool(store_problem(db))),
        health=board.health or {},
        software=status.get("software"),
        lanes=geometry.get("lanes", 1),
        recipes=status.get("recipes", []),
        kg_per_h=db.scalar(select(throughputs.c.kg_per_h).where(throughputs.c.board == name)),
        preview=preview
        and BeltPreview(
            taken_s=preview.taken_s,
            lanes=preview.details["lanes"],
            tile_size_px=geometry.get("tile_size_px"),
            jpeg_base64=base64.b64encode(preview.image).decode(),
        ),
        alarms=open_alarms(db, name),
    )


def latest_jpeg(db: Connection, name: str) -> bytes:
    find(db, boards, name)
    jpeg: bytes | None = db.scalar(select(previews.c.image).where(previews.c.board == name))
    if jpeg is None:
        raise NotFound(f"{name} has not sent a picture yet")
    return jpeg


def set_throughput(db: Connection, name: str, kg_per_h: float | None, *, actor: str) -> None:
    find(db, boards, name)
    db.execute(throughputs.delete().where(throughputs.c.board == name))
    if kg_per_h:
        db.execute(throughputs.insert().values(board=name, kg_per_h=kg_per_h))
    detail = f"{kg_per_h:g} kg/h" if kg_per_h else "not known"
    audit.record(db, actor, "set throughput", detail, board=name)


def _liveness(row: Row, clock: TrainerClock, store_fails: bool) -> dict[str, Any]:
    unheard = "unknown" if store_fails else "offline"
    state = (row.reported_state or "starting") if is_online(row, clock) else unheard
    return {"state": state, "silent_s": round(clock.since_s(row.seen_s), 1)}
