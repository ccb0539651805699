"""What the belts are doing now."""

import base64
import time
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field
from sqlalchemy import select

from beltgrade_trainer.answers import Answer
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.fleet.control import is_online
from beltgrade_trainer.store.dashboard_schema import throughputs
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import boards, models, previews
from beltgrade_trainer.web.access import VIEWERS, CurrentSite, Reading
from beltgrade_trainer.web.routes.alarms import Alarm, open_alarms
from beltgrade_trainer.web.texture import Texture, belt_texture
from beltgrade_trainer.web.trends import (
    PERIODS,
    Chart,
    Period,
    control_chart,
    read_steps,
    reject_rate,
    settled_rates,
)

router = APIRouter(tags=["Belts"], dependencies=[VIEWERS])


class Belt(Answer):
    name: str
    state: str = Field(description='"offline", or what the board says: "sorting", "fault"...')
    silent_s: float = Field(description="How long ago it was last heard from.")
    armed: bool
    recipe: str | None
    lot: str
    model: str | None = Field(description="The SHA-256 of the model that it sorts with.")
    model_id: int | None
    sensitivity: float | None
    preview_s: float | None


class Grade(Answer):
    label: str
    score: float
    reject: bool


class Lane(Answer):
    lane: int
    box: list[float] = Field(description="Left, top, right and bottom, as shares of the image.")
    grade: Grade | None = None


class Preview(Answer):
    taken_s: float
    lanes: list[Lane]
    jpeg_base64: str = Field(description="The very picture that these lanes were graded on.")


class BeltDetail(Belt):
    health: dict[str, Any] = Field(description="The board's latest health message.")
    software: str | None
    lanes: int
    recipes: list[str] = Field(description="Those in the board's own config.")
    kg_per_h: float | None
    preview: Preview | None
    alarms: list[Alarm]


class Trend(Answer):
    reject_rate: float | None = Field(description="Over the whole period.")
    rates: list[float | None] = Field(description="Step by step, oldest first.")


_BELTS = select(
    *boards.c["name", "online", "seen_s", "armed", "recipe", "lot", "model", "sensitivity"],
    boards.c.health["state"].as_string().label("said_state"),
    previews.c.taken_s.label("preview_s"),
    select(models.c.id)
    .where(models.c.sha256 == boards.c.model, models.c.recipe == boards.c.recipe)
    .order_by(models.c.id.desc())
    .limit(1)
    .scalar_subquery()
    .label("model_id"),
).outerjoin_from(boards, previews, previews.c.board == boards.c.name)


@router.get("/belts")
def list_belts(db: Reading) -> list[Belt]:
    """Every belt that has reported in and is not retired."""
    rows = db.execute(_BELTS.where(~boards.c.retired).order_by(boards.c.name))
    return [Belt.of(row, **_liveness(row)) for row in rows]


@router.get("/trends")
def list_trends(db: Reading, period: Literal["5m", "1h"] = "1h") -> dict[str, Trend]:
    """Every belt's recent reject rate, by name."""
    names = db.scalars(select(boards.c.name).where(~boards.c.retired)).all()
    return {
        name: Trend(
            reject_rate=reject_rate(steps),
            rates=settled_rates(steps),
        )
        for name, steps in read_steps(db, names, period, time.time()).items()
    }


@router.get("/belts/{name}")
def get_belt(name: str, db: Reading, have_preview_s: float | None = None) -> BeltDetail:
    """The preview is left out if it is still the one taken at `have_preview_s`."""
    board = find(db, boards, name)
    row = db.execute(_BELTS.where(boards.c.name == name)).one()
    status = board.status or {}
    newer = previews.select().where(previews.c.board == name, previews.c.taken_s != have_preview_s)
    preview = db.execute(newer).first()
    return BeltDetail.of(
        row,
        **_liveness(row),
        health=board.health or {},
        software=status.get("software"),
        lanes=(status.get("geometry") or {}).get("lanes", 1),
        recipes=status.get("recipes", []),
        kg_per_h=db.scalar(select(throughputs.c.kg_per_h).where(throughputs.c.board == name)),
        preview=preview
        and Preview(
            taken_s=preview.taken_s,
            lanes=preview.details["lanes"],
            jpeg_base64=base64.b64encode(preview.image).decode(),
        ),
        alarms=open_alarms(db, name),
    )


@router.get("/belts/{name}/preview.jpg", response_class=Response)
def get_latest_picture(name: str, db: Reading) -> Response:
    find(db, boards, name)
    jpeg = db.scalar(select(previews.c.image).where(previews.c.board == name))
    if jpeg is None:
        raise NotFound(f"{name} has not sent a picture yet")
    return Response(jpeg, media_type="image/jpeg")


@router.get("/belts/{name}/chart")
def get_control_chart(name: str, db: Reading, period: Period = "1h") -> Chart:
    """The reject rate with its three-sigma limits (Laney's p' chart), and the latency."""
    find(db, boards, name)
    return control_chart(read_steps(db, [name], period, time.time())[name], PERIODS[period].step_s)


@router.get("/belts/{name}/texture")
def get_weibull_texture(name: str, site: CurrentSite) -> Texture:
    """Weibull scale and shape by direction: the latest lossless frame, and each class's."""
    return belt_texture(site.store, name)


def _liveness(row: Row) -> dict[str, Any]:
    state = (row.said_state or "starting") if is_online(row) else "offline"
    return {"state": state, "silent_s": round(max(0, time.time() - row.seen_s), 1)}
