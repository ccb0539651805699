"""Alarms: raised by boards or by the trainer, acknowledged by people."""

import logging
from collections.abc import Sequence
from enum import Enum

from pydantic import Field, computed_field
from sqlalchemy import ColumnElement, Connection, and_, select

from beltgrade_trainer.api_types import Answer, page
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.clock import trainer_time_s
from beltgrade_trainer.store.database import is_disk_full
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import alarms, boards

log = logging.getLogger(__name__)

DISK_FULL = "The trainer's disk is full."
STOPPED = "It inspects and ejects nothing until it is started again."


class Kind(Enum):
    """The trainer's own alarms, each with what to do about it."""

    OFFLINE = "Check its power and network. If only the network is down, it goes on and catches up."
    DUPLICATE_ID = "Switch one of the two boards off, and provision it under a name of its own."
    BAD_MESSAGE = "Check that the board and the trainer run the same version of beltgrade."
    BAD_COMMAND = "Check that the board has this trainer's key, and who else publishes to it."
    RECORDS_LOST = "Check why the board was cut off for so long, or give it a larger spool."
    DEPLOYMENT_REFUSED = "It sorts as before. Remove the cause, then restart the board."
    ROLLED_BACK = "Look at the model's evidence and recent labels before approving it again."
    AHEAD_OF_STORE = "Approve a model, or `fleet switch` the belt to give it the live one."
    SETTINGS_CHANGED = "Its card may have been reflashed. Check its recipe, lot and sensitivity."
    TRAINING_FAILED = "Remove the cause, then ask for training again."
    DRIFT = "Check the product, light and lens, then label some recent frames."
    LAB_DISAGREES = (
        "Check the bag's id, the light and the lens. Approve a model that has learned this bag, "
        "then take another sample."
    )
    CERTIFICATE = "Run `beltgrade provision renew` on the site, then `provision push` to boards."
    BROKER_DOWN = "Check the broker. Boards keep sorting, and spool their records meanwhile."
    STORE_FAILING = (
        "Make room, or repair the database. Boards keep sorting, and keep their records."
    )
    WEBHOOK_FAILING = "Alarms wait for it meanwhile. Check its receiver, under Settings, Webhooks."
    CLOCK_SET_BACK = "Nothing is lost. The trainer's time runs 1% slow until the two agree."

    @property
    def code(self) -> str:
        return self.name.lower()


# These tell of something that happened, not of a state that ends, so acknowledging closes them.
EVENTS = {
    kind.code
    for kind in (
        Kind.BAD_MESSAGE,
        Kind.BAD_COMMAND,
        Kind.RECORDS_LOST,
        Kind.ROLLED_BACK,
        Kind.SETTINGS_CHANGED,
        Kind.TRAINING_FAILED,
        Kind.DUPLICATE_ID,
        Kind.DRIFT,
    )
}

# While one of these stands, nobody can tell what a belt is doing.
_BLINDING = {kind.code for kind in (Kind.OFFLINE, Kind.BROKER_DOWN, Kind.STORE_FAILING)}

# A board's alarms that others bring about. Where several could be the cause, the first is.
_OF_A_BAD_PICTURE = ("uninspected", "lighting", "focus", "empty_belt", "unfamiliar", "all_rejected")
_CONSEQUENCES = {
    "camera_frozen": ("camera_hung", "no_light", "frames_lost", "drift", *_OF_A_BAD_PICTURE),
    "camera_hung": ("no_light", "frames_lost", *_OF_A_BAD_PICTURE),
    "no_light": _OF_A_BAD_PICTURE,
    "nozzle_process": ("uninspected", "late_shots"),
    "encoder": ("uninspected",),
    "model_missing": ("uninspected",),
    "unfamiliar_run": ("unfamiliar", "all_rejected"),
    "reject_flood": ("valve_limit",),
}
CAMERA_FAULTS = ("camera_frozen", "camera_hung")


class StoredAlarm(Answer):
    id: int
    board: str | None
    recipe: str | None
    kind: str
    severity: str = Field(description='"fault" if it has shut the valves, or else "warning".')
    message: str
    advice: str = Field(description="What to do about it.")
    raised_s: float
    cleared_s: float | None
    acknowledged_s: float | None
    acknowledged_by: str | None
    caused_by: int | None = Field(default=None, description="The open alarm that it follows from.")

    @computed_field(description="A fault, or a belt that cannot be heard.")  # type: ignore[prop-decorator]
    @property
    def urgent(self) -> bool:
        return self.severity == "fault" or self.kind in _BLINDING

    @property
    def problem(self) -> str:
        """A board's message goes on to give the cure."""
        return self.message.partition(". ")[0].rstrip(".")


def open_alarms(db: Connection, board: str | None = None) -> list[StoredAlarm]:
    """Urgent ones first, then the unacknowledged, then the newest. Consequences come last."""
    query = alarms.select().where(alarms.c.cleared_s.is_(None))
    if board is not None:
        query = query.where(alarms.c.board == board)
    found = [StoredAlarm.of(row) for row in db.execute(query)]
    if is_disk_full(db) and not any(one.kind == Kind.STORE_FAILING.code for one in found):
        found.append(_unwritten_alarm(db))
    _link_to_causes(found)
    return sorted(
        found,
        key=lambda one: (bool(one.caused_by), not one.urgent, bool(one.acknowledged_s), -one.id),
    )


def picture_problem(db: Connection, board: str) -> str | None:
    """Why the board has no usable picture, if it has none."""
    kinds = (*CAMERA_FAULTS, "no_light")
    return next((one.problem for one in open_alarms(db, board) if one.kind in kinds), None)


def _link_to_causes(found: Sequence[StoredAlarm]) -> None:
    """A consequence loses its own cure, which would send people the wrong way."""
    by_kind = {(one.board, one.kind): one for one in found}
    for cause in sorted((one for one in found if one.kind in _CONSEQUENCES), key=_precedence):
        for kind in _CONSEQUENCES[cause.kind]:
            if (one := by_kind.get((cause.board, kind))) and not one.caused_by:
                one.caused_by, one.message = cause.caused_by or cause.id, f"{one.problem}."
                one.advice = "Re-sort what passed." if kind == "uninspected" else ""


def _precedence(cause: StoredAlarm) -> int:
    return list(_CONSEQUENCES).index(cause.kind)


def _unwritten_alarm(db: Connection) -> StoredAlarm:
    """A full disk may have no room for its own alarm. No stored alarm has the id 0."""
    return StoredAlarm(
        id=0,
        board=None,
        recipe=None,
        kind=Kind.STORE_FAILING.code,
        severity="warning",
        message=DISK_FULL,
        advice=Kind.STORE_FAILING.value,
        raised_s=trainer_time_s(db),
        cleared_s=None,
        acknowledged_s=None,
        acknowledged_by=None,
    )


def store_problem(db: Connection) -> str | None:
    """Why the trainer cannot note that it has heard a board, if it cannot."""
    if is_disk_full(db):
        return DISK_FULL
    is_open = _is_open(Kind.STORE_FAILING, None, None)
    message: str | None = db.scalar(select(alarms.c.message).where(is_open))
    return message


def alarm_history(
    db: Connection, board: str | None, before: int | None, limit: int
) -> list[StoredAlarm]:
    query = alarms.select() if board is None else alarms.select().filter_by(board=board)
    return [StoredAlarm.of(row) for row in page(db, query, before, limit)]


def raise_alarm(
    db: Connection,
    kind: Kind,
    message: str,
    *,
    board: str | None = None,
    recipe: str | None = None,
    advice: str | None = None,
) -> None:
    """Open an alarm. While it is open, raising it again only brings its message up to date."""
    open_alarm = db.execute(
        select(alarms.c.id, alarms.c.message).where(_is_open(kind, board, recipe))
    ).first()
    if open_alarm is None:
        log.warning("%s: %s", board or recipe or "fleet", message)
        db.execute(
            alarms.insert().values(
                board=board,
                recipe=recipe,
                source="trainer",
                kind=kind.code,
                message=message,
                advice=advice or kind.value,
                raised_s=trainer_time_s(db),
            )
        )
    elif open_alarm.message != message:
        db.execute(alarms.update().where(alarms.c.id == open_alarm.id).values(message=message))


def raise_offline(db: Connection, board: str) -> None:
    """A board that is stopped on purpose says so in its last health message."""
    if (find(db, boards, board).health or {}).get("state") == "stopped":
        raise_alarm(db, Kind.OFFLINE, f"{board} was stopped.", board=board, advice=STOPPED)
    else:
        raise_alarm(db, Kind.OFFLINE, f"{board} is offline.", board=board)


def clear_alarm(
    db: Connection, kind: Kind, *, board: str | None = None, recipe: str | None = None
) -> None:
    db.execute(
        alarms.update().where(_is_open(kind, board, recipe)).values(cleared_s=trainer_time_s(db))
    )


def acknowledge(db: Connection, alarm_id: int, *, actor: str) -> None:
    alarm = find(db, alarms, alarm_id)
    if alarm.acknowledged_s is not None:
        return
    now_s = trainer_time_s(db)
    closes = alarm.source == "trainer" and alarm.kind in EVENTS and alarm.cleared_s is None
    db.execute(
        alarms.update()
        .where(alarms.c.id == alarm_id)
        .values(
            acknowledged_s=now_s,
            acknowledged_by=actor,
            cleared_s=now_s if closes else alarm.cleared_s,
        )
    )
    audit.record(
        db, actor, "acknowledge alarm", alarm.message, board=alarm.board, recipe=alarm.recipe
    )


def _is_open(kind: Kind, board: str | None, recipe: str | None) -> ColumnElement[bool]:
    return and_(
        alarms.c.cleared_s.is_(None),
        alarms.c.board == board,
        alarms.c.recipe == recipe,
        alarms.c.source == "trainer",
        alarms.c.kind == kind.code,
    )
