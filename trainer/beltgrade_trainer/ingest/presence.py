"""What each board is doing now: status, health, previews, alarms and answers to commands."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, select

from beltgrade_protocol.live import Health, Preview, Reply, Status
from beltgrade_protocol.records import Alarm, AlarmRecord
from beltgrade_protocol.verdict import Settings
from beltgrade_trainer.fleet.alarms import Kind, raise_alarm
from beltgrade_trainer.fleet.control import settle
from beltgrade_trainer.ingest.gaps import add_shared_name
from beltgrade_trainer.store.clock import trainer_time_s
from beltgrade_trainer.store.database import upsert
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import alarms, boards, commands, lots, previews, runs

# A status and an alarm record tell of the same alarm if they are this close.
SAME_MOMENT_S = 5.0
# An alarm that is back this soon, as after each restart of a broken camera, never really ended.
RELAPSE_S = 10.0
# A board counts only deployments that the trainer has signed, so no true counter is near this.
# The protocol's end at 2**53, and to follow a board up there would leave it none.
HIGHEST_COUNTER = 2**40
BOOTS_KEPT = 4

_UPDATE_BOARD = boards.update().where(boards.c.name == bindparam("board"))


class Presence:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self._boots: dict[str, dict[str, float]] = defaultdict(dict)  # when each was last heard

    def enrol(self, db: Connection, board: str) -> None:
        if board not in self._known:
            db.execute(upsert(db, boards).values(name=board).on_conflict_do_nothing())
            self._known.add(board)

    def hear(self, db: Connection, heard: Sequence[tuple[Health, float]]) -> None:
        """Take health messages, each with the time at which it arrived."""
        latest = {}
        for health, arrived_s in heard:
            self._check_for_twin(db, health, arrived_s)
            if health.state == "dry_run":  # it is in the config, so it holds for the whole boot
                own = runs.update().filter_by(board=health.board, boot=health.boot, dry_run=False)
                db.execute(own.values(dry_run=True))
            latest[health.board] = {
                "board": health.board,
                "online": True,
                "retired": False,
                "seen_s": arrived_s,
                "boot": health.boot,
                "health": health.model_dump(mode="json"),
            }
        if latest:
            db.execute(_UPDATE_BOARD, list(latest.values()))

    def _check_for_twin(self, db: Connection, health: Health, arrived_s: float) -> None:
        boots = self._boots[health.board]
        latest, heard_s = next(reversed(boots), None), boots.pop(health.boot, None)
        # A restarted board never goes back to an earlier boot.
        if heard_s is not None and latest != health.boot:
            message = f"Two boards are using the name {health.board}, so their records are mixed."
            raise_alarm(db, Kind.DUPLICATE_ID, message, board=health.board)
            add_shared_name(db, health.board, heard_s, arrived_s)
        boots[health.boot] = arrived_s
        if len(boots) > BOOTS_KEPT:
            del boots[next(iter(boots))]


def store_status(db: Connection, status: Status, now_s: float) -> None:
    this_board = boards.update().where(boards.c.name == status.board)
    if not status.online:
        # The broker may send the will of an old boot after the new one has connected.
        db.execute(this_board.where(boards.c.boot == status.boot).values(online=False))
        return
    # A retained status may be stale, so only a health message shows that a board is online.
    row = {"status": status.model_dump(mode="json"), "counter_seen": status.counter}
    if status.counter > HIGHEST_COUNTER:
        row["counter_seen"] = 0
        message = f"Ignored: the board claims to have had {status.counter:,} deployments."
        raise_alarm(db, Kind.BAD_MESSAGE, message, board=status.board)
    if settings := status.settings:
        _check_settings_kept(db, status, settings)
        row |= settings.model_dump(include={"recipe", "model", "sensitivity", "armed"})
        lot = settings.lot or ""
        differs = (boards.c.lot != lot) | (boards.c.armed != settings.armed)
        if db.execute(this_board.where(differs).values(lot=lot)).rowcount:
            add_lot(db, status.board, lot, "status", now_s, boot=status.boot, armed=settings.armed)
    db.execute(this_board.values(row))
    _match_alarms(db, status, now_s)


def _check_settings_kept(db: Connection, status: Status, settings: Settings) -> None:
    """A restart keeps every setting, unless the board has lost its state."""
    before = db.scalar(select(boards.c.status).where(boards.c.name == status.board))
    if not before or before["boot"] == status.boot or not (old := before.get("settings")):
        return
    changes = [
        f"{key} {new or 'none'} in place of {old[key] or 'none'}"
        if key == "lot"
        else f"{key} {new} in place of {old[key]}"
        for key in ("recipe", "lot", "sensitivity")
        if (new := getattr(settings, key)) != old[key]
    ]
    if changes:
        message = f"{status.board} has restarted with {'; '.join(changes)}."
        raise_alarm(db, Kind.SETTINGS_CHANGED, message, board=status.board)


def _match_alarms(db: Connection, status: Status, now_s: float) -> None:
    """The status alone decides which alarms are open, since records may arrive days late."""
    own = (alarms.c.board == status.board, alarms.c.source == "board")
    is_open = alarms.c.cleared_s.is_(None)
    open_codes = set(db.scalars(select(alarms.c.kind).where(*own, is_open)))
    active = {alarm.code: alarm for alarm in status.alarms}
    if ended := open_codes - active.keys():
        db.execute(
            alarms.update().where(*own, is_open, alarms.c.kind.in_(ended)).values(cleared_s=now_s)
        )
    for code in active.keys() - open_codes:
        # Its record may have come first, and been stored as over at once.
        latest = _latest_alarm(db, status.board, code, now_s + SAME_MOMENT_S)
        if latest and latest.cleared_s > now_s - RELAPSE_S:
            _end_alarm(db, latest, None)
        else:
            _add_alarm(db, status.board, active[code], now_s, None)


def store_alarm_history(db: Connection, record: AlarmRecord, at_s: float) -> None:
    """Fill in the alarms that came and went while the board was cut off."""
    board, code = record.board, record.alarm.code
    latest = _latest_alarm(db, board, code, at_s + (SAME_MOMENT_S if record.active else 0))
    if latest and latest.cleared_s is None:
        return
    if not record.active:
        # An end that is its start, or that a late status gave, was only a guess.
        if latest and (latest.cleared_s == latest.raised_s or latest.cleared_s > at_s):
            _end_alarm(db, latest, at_s)
        return
    # Until its end is heard of, it lasts to when a status first showed it, if one has.
    is_open = alarms.c.cleared_s.is_(None)
    shown_s = db.scalar(select(alarms.c.raised_s).where(*_same_alarm(board, code), is_open))
    if latest is None or latest.cleared_s < at_s - RELAPSE_S:
        _add_alarm(db, board, record.alarm, at_s, shown_s or at_s)
    elif latest.cleared_s < at_s < trainer_time_s(db) - SAME_MOMENT_S:  # or a status will say
        _end_alarm(db, latest, shown_s or latest.raised_s)


def _latest_alarm(db: Connection, board: str, code: str, by_s: float) -> Row | None:
    begun = alarms.select().where(*_same_alarm(board, code), alarms.c.raised_s <= by_s)
    return db.execute(begun.order_by(alarms.c.raised_s.desc()).limit(1)).first()


def _end_alarm(db: Connection, alarm: Row, cleared_s: float | None) -> None:
    db.execute(alarms.update().where(alarms.c.id == alarm.id).values(cleared_s=cleared_s))


def _same_alarm(board: str, code: str) -> tuple[ColumnElement[bool], ...]:
    return (alarms.c.board == board, alarms.c.source == "board", alarms.c.kind == code)


def _add_alarm(
    db: Connection, board: str, alarm: Alarm, raised_s: float, cleared_s: float | None
) -> None:
    db.execute(
        alarms.insert().values(
            board=board,
            source="board",
            kind=alarm.code,
            severity=alarm.severity,
            message=alarm.text,
            advice="",  # a board's text has its own
            raised_s=raised_s,
            cleared_s=cleared_s,
        )
    )


def store_previews(db: Connection, shown: Sequence[tuple[Preview, float]]) -> None:
    latest = {
        preview.board: {
            "board": preview.board,
            "taken_s": arrived_s,
            "image": preview.jpeg,
            "details": preview.model_dump(mode="json", exclude={"jpeg"}),
        }
        for preview, arrived_s in shown
    }
    if latest:
        db.execute(previews.delete().where(previews.c.board.in_(latest)))
        db.execute(previews.insert(), list(latest.values()))


def store_reply(db: Connection, reply: Reply) -> None:
    if reply.command == "unknown":
        message = f"The board refused a command that it could not trust: {reply.reason}"
        raise_alarm(db, Kind.BAD_COMMAND, message, board=reply.board)
    # An answer that comes after the trainer stopped waiting is still the truth.
    answered = commands.select().where(
        commands.c.token == reply.command,
        commands.c.board == reply.board,
        commands.c.state.in_(("waiting", "expired")),
    )
    if command := db.execute(answered).first():
        settle(db, command, "done" if reply.done else "refused", reply.reason)
        if reply.done and command.action == "lot":
            add_lot(db, reply.board, command.message.get("lot"), "command", command.created_s)


def add_lot(
    db: Connection, board: str, lot: str | None, source: str, at_s: float, **more: object
) -> None:
    row = {"board": board, "lot": lot or "", "source": source, "start_s": at_s, "end_s": at_s}
    db.execute(lots.insert(), row | more)
