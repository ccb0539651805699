"""What the belts are doing now."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import Field

from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet import belts, control
from beltgrade_trainer.store.clock import trainer_time_s
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import boards
from beltgrade_trainer.web.access import VIEWERS, Reading, State
from beltgrade_trainer.web.measurement_trends import MeasuredChart, measured_chart
from beltgrade_trainer.web.texture import Texture, belt_texture
from beltgrade_trainer.web.trends import (
    PERIODS,
    Chart,
    Period,
    control_chart,
    read_steps,
    reject_rate,
    settled_rates,
    unfamiliar_rate,
)

router = APIRouter(tags=["Belts"], dependencies=[VIEWERS])


class Trend(Answer):
    reject_rate: float | None = Field(description="Over the whole period.")
    unfamiliar_rate: float | None = Field(description="Unlike the training images, likewise.")
    rates: list[float | None] = Field(description="Step by step, oldest first.")


@router.get("/belts")
def list_belts(db: Reading) -> list[belts.BeltSummary]:
    """Every belt that has reported in and is not retired."""
    return belts.list_belts(db)


@router.get("/trends")
def list_trends(db: Reading, period: Literal["5m", "1h"] = "1h") -> dict[str, Trend]:
    """Every belt's recent reject rate, by name."""
    return {
        name: Trend(
            reject_rate=reject_rate(steps),
            unfamiliar_rate=unfamiliar_rate(steps),
            rates=settled_rates(steps),
        )
        for name, steps in read_steps(
            db, control.in_service(db), period, trainer_time_s(db)
        ).items()
    }


@router.get("/belts/{name}")
def get_belt(name: str, db: Reading, have_preview_s: float | None = None) -> belts.BeltDetail:
    """The preview is left out if it is still the one taken at `have_preview_s`."""
    return belts.get_belt(db, name, have_preview_s)


@router.get("/belts/{name}/preview.jpg", response_class=Response)
def get_latest_picture(name: str, db: Reading) -> Response:
    return Response(belts.latest_jpeg(db, name), media_type="image/jpeg")


@router.get("/belts/{name}/chart")
def get_control_chart(name: str, db: Reading, period: Period = "1h") -> Chart:
    """The reject rate with its three-sigma limits (Laney's p' chart), and the latency."""
    find(db, boards, name)
    return control_chart(
        read_steps(db, [name], period, trainer_time_s(db))[name], PERIODS[period].step_s
    )


@router.get("/belts/{name}/measurements")
def get_measurements(name: str, db: Reading, period: Period = "1h") -> MeasuredChart:
    """Objects by class and size, and each quantity's estimate beside the lab's results."""
    return measured_chart(db, name, period, trainer_time_s(db))


@router.get("/belts/{name}/texture")
def get_weibull_texture(name: str, state: State) -> Texture:
    """Weibull scale and shape by direction: the latest lossless frame, and each class's."""
    return belt_texture(state.store, name)
