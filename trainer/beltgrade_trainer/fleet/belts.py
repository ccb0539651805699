"""What each belt is doing now, as its board reports it."""

import base64
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, Exists, exists, select

from beltgrade_protocol.live import PreviewLane
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.fleet.alarms import CAMERA_FAULTS, Kind, StoredAlarm, open_alarms
from beltgrade_trainer.fleet.control import CommandStatus, is_online, waiting_commands
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.clock import TrainerClock, read_clock
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import alarms, boards, models, previews, throughputs

LIVE_S = 6.0  # a board sends a preview every 2 s


class BeltSummary(Answer):
    name: str
    state: str = Field(
        description='What the board says: "sorting", "fault"... Or else "offline", or "unknown" '
        "while it is the trainer that cannot hear, as just after it has started."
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
    preview_is_live: bool = Field(description="False if it no longer shows what is on the belt.")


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
    waiting: list[CommandStatus] = Field(description="Commands that are not in force yet.")


def _has_alarm(*kinds: str) -> Exists:
    is_open = alarms.c.cleared_s.is_(None)
    return exists().where(alarms.c.board == boards.c.name, is_open, alarms.c.kind.in_(kinds))


_BELTS = select(
    *boards.c["name", "online", "seen_s", "armed", "recipe", "lot", "model", "sensitivity"],
    boards.c.health["state"].as_string().label("reported_state"),
    previews.c.taken_s.label("preview_s"),
    (boards.c.retired | (boards.c.seen_s == 0) | _has_alarm(Kind.OFFLINE.code)).label("is_lost"),
    _has_alarm(*CAMERA_FAULTS).label("camera_fails"),
    select(models.c.id)
    .where(models.c.sha256 == boards.c.model, models.c.recipe == boards.c.recipe)
    .order_by(models.c.id.desc())
    .limit(1)
    .scalar_subquery()
    .label("model_id"),
).outerjoin_from(boards, previews, previews.c.board == boards.c.name)


def list_belts(db: Connection) -> list[BeltSummary]:
    rows = db.execute(_BELTS.where(~boards.c.retired).order_by(boards.c.name))
    clock = read_clock(db)
    return [BeltSummary.of(row, **_liveness(row, clock)) for row in rows]


def get_belt(db: Connection, name: str, have_preview_s: float | None = None) -> BeltDetail:
    board = find(db, boards, name)
    row = db.execute(_BELTS.where(boards.c.name == name)).one()
    status = board.status or {}
    geometry = status.get("geometry") or {}
    newer = previews.select().where(previews.c.board == name, previews.c.taken_s != have_preview_s)
    preview = db.execute(newer).first()
    return BeltDetail.of(
        row,
        **_liveness(row, read_clock(db)),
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
        waiting=[CommandStatus.of(command) for command in waiting_commands(db, name)],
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


def _liveness(row: Row, clock: TrainerClock) -> dict[str, Any]:
    """Silence alone may be the trainer's own fault. The dispatcher's alarm says that it is not."""
    is_heard, unheard = is_online(row, clock), "offline" if row.is_lost else "unknown"
    is_recent = row.preview_s is not None and clock.since_s(row.preview_s) < LIVE_S
    return {
        "state": (row.reported_state or "starting") if is_heard else unheard,
        "silent_s": round(clock.since_s(row.seen_s), 1),
        "preview_is_live": is_heard and is_recent and not row.camera_fails,
    }
