"""The loop that acts on the store: it sends commands and deployments, and notices silence."""

import logging
import time
from collections.abc import Callable, Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Connection, select

from beltgrade_protocol import signing
from beltgrade_protocol.mqtt.connection import Connection as Broker
from beltgrade_protocol.orders import Command, Deployment
from beltgrade_trainer.fleet.alarms import DISK_FULL, Kind, clear_alarm, raise_alarm, raise_offline
from beltgrade_trainer.fleet.control import LONGEST_SWITCH_S, SILENCE_S, is_taken_back, settle
from beltgrade_trainer.rollout import deploying, restored_store, stages
from beltgrade_trainer.rollout.deploying import Switch
from beltgrade_trainer.store.clock import STEP_S, TrainerClock, keep_clock
from beltgrade_trainer.store.database import Store, is_disk_full
from beltgrade_trainer.store.lookup import Row, any_row
from beltgrade_trainer.store.schema import alarms, boards, commands, recipes

log = logging.getLogger(__name__)

RESEND_S = 2.0
RETRY_S = 5.0
REPLY_GRACE_S = 2.0
# After a restart of the broker or the trainer, boards need a moment to be heard again.
SETTLING_S = 6.0


class Dispatcher:
    def __init__(
        self,
        store: Store,
        broker: Broker,
        key: Ed25519PrivateKey,
        ingest_behind_s: Callable[[], float],
        ingest_problem: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._ingest_behind_s, self._ingest_problem = ingest_behind_s, ingest_problem
        self._store, self._broker, self._key = store, broker, key
        self._started_s = time.time()
        self._sent_s: dict[tuple[str, int | str], float] = {}
        self._republish, self._deploy_from_s = True, 0.0
        self._connected, self._since_s = False, time.monotonic()

    def reconnected(self) -> None:
        """The broker may have lost its retained messages."""
        self._republish = True

    def step(self) -> None:
        now_s = time.monotonic()
        self._sent_s = {key: at_s for key, at_s in self._sent_s.items() if now_s - at_s < RESEND_S}
        # A board is not silent just because its heartbeat is still waiting to be stored.
        behind_s = self._ingest_behind_s()
        with self._store.write() as db:
            clock = keep_clock(db)
            if self._watch_trainer(db, clock):
                _mark_silent_boards(db, clock, behind_s + time.monotonic() - now_s)
            fleet = deploying.read_fleet(db)
            self._watch_connections(db, fleet, clock)
            waiting, switches = _settle_commands(db, fleet, clock)
            orders: list[Deployment | Command] = []
            if now_s >= self._deploy_from_s:
                try:
                    with db.begin_nested():
                        orders += self._deploy(db, fleet, switches)
                except Exception:  # even if a rollout fails, "disarm" must still get through
                    log.exception("deploying failed, and will be tried again")
                    self._deploy_from_s, self._republish = now_s + RETRY_S, True
        # Only now that they are committed: a counter must never be used twice.
        orders += [command for command in waiting if self._is_time(command.board, command.id)]
        for order in orders:
            if self._broker.send(order, signing.sign(order, self._key)):
                name = order.id if isinstance(order, Command) else order.counter
                self._sent_s[order.board, name] = now_s

    def _deploy(
        self, db: Connection, fleet: Sequence[Row], switches: dict[str, Switch]
    ) -> list[Deployment]:
        republish, self._republish = self._republish, False
        stages.advance(db, fleet, self._started_s)
        if issued := deploying.issue(db, fleet, switches, self._started_s):
            fleet = deploying.read_fleet(db)
        return [
            deploying.latest_deployment(db, board)
            for board in fleet
            if board.counter_sent
            and not restored_store.is_ahead(board)
            and (republish or board.name in issued or self._needs_resend(board))
        ]

    def _needs_resend(self, board: Row) -> bool:
        behind = board.online and board.counter_seen < board.counter_sent
        return behind and self._is_time(board.name, board.counter_sent)

    def _is_time(self, board: str, order: int | str) -> bool:
        return (board, order) not in self._sent_s

    def _watch_trainer(self, db: Connection, clock: TrainerClock) -> bool:
        """Raise the alarms on its own clock and store. Returns whether heartbeats get stored."""
        problem = self._ingest_problem()
        problem = problem and f"The trainer cannot write to its store: {problem}."
        ahead = f"The clock was set back, so times are up to {clock.ahead_s:.0f} s ahead of it."
        troubles = {
            Kind.STORE_FAILING: DISK_FULL if is_disk_full(db) else problem,
            Kind.CLOCK_SET_BACK: ahead if clock.ahead_s > STEP_S else None,
        }
        is_open = select(alarms.c.kind).where(
            alarms.c.cleared_s.is_(None), alarms.c.board.is_(None)
        )
        raised = set(db.scalars(is_open))
        for kind, message in troubles.items():
            if message and kind.code not in raised:
                raise_alarm(db, kind, message)
            elif not message and kind.code in raised:
                clear_alarm(db, kind)
        return problem is None

    def _watch_connections(self, db: Connection, fleet: Sequence[Row], clock: TrainerClock) -> None:
        problem = self._broker.problem
        if self._connected != (problem is None):
            self._connected, self._since_s = problem is None, time.monotonic()
        settled = time.monotonic() - self._since_s > SETTLING_S + self._ingest_behind_s()
        is_open = select(alarms.c.board).where(
            alarms.c.cleared_s.is_(None),
            alarms.c.kind.in_((Kind.OFFLINE.code, Kind.BROKER_DOWN.code)),
        )
        flagged = {row.board for row in db.execute(is_open)}  # None stands for the broker
        if problem is None and None in flagged:
            clear_alarm(db, Kind.BROKER_DOWN)
        elif problem is not None and settled:
            raise_alarm(db, Kind.BROKER_DOWN, f"The trainer is cut off: {problem}")
        for board in fleet:
            if board.online and board.name in flagged:
                clear_alarm(db, Kind.OFFLINE, board=board.name)
            elif not board.online and board.name not in flagged and problem is None:
                heard_since = clock.since_s(board.seen_s) < time.monotonic() - self._since_s
                if board.seen_s and (settled or heard_since):
                    raise_offline(db, board.name)


def _mark_silent_boards(db: Connection, clock: TrainerClock, behind_s: float) -> None:
    since_s = clock.from_steady_s(clock.steady_s(clock.now_s) - behind_s - SILENCE_S)
    silent = ~boards.c.seen_s.between(since_s, clock.now_s + SILENCE_S)
    db.execute(boards.update().where(boards.c.online, silent).values(online=False))


def _settle_commands(
    db: Connection, fleet: Sequence[Row], clock: TrainerClock
) -> tuple[list[Command], dict[str, Switch]]:
    """Close what has run its course. Returns the commands to send, and the recipes to deploy."""
    to_send, switches = [], {}
    by_name = {board.name: board for board in fleet}
    unanswered = commands.select().where(commands.c.state == "waiting").order_by(commands.c.id)
    for row in db.execute(unanswered).all():
        command, board = Command.model_validate(row.message), by_name.get(row.board)
        switch = _as_switch(db, command, row.created_s, board)
        outcome, life_s = None, command.life_s
        if switch and board and board.online and switch.is_begun(board):
            life_s = LONGEST_SWITCH_S
        if switch and board and switch.is_done(board):
            outcome = ("done", "")
        elif switch and board and switch.is_sent(board) and board.sent_state == "refused":
            outcome = ("refused", board.sent_reason)
        elif clock.since_s(row.created_s) > life_s + REPLY_GRACE_S:
            outcome = ("expired", "the board did not answer in time")
        elif switch:
            switches[row.board] = switch
        elif not is_taken_back(row):
            to_send.append(command)
        if outcome:
            settle(db, row, *outcome)
    return to_send, switches


def _as_switch(
    db: Connection, command: Command, asked_s: float, board: Row | None
) -> Switch | None:
    """The trainer's own recipes go as deployments, which bring their model with them.

    So does a board's own recipe while a deployment is unanswered, as that could undo a command.
    """
    if command.recipe is None:
        return None
    switch = Switch(command.recipe, asked_s)
    follows_one = board and (board.sent_state == "sent" or switch.is_sent(board))
    return switch if follows_one or any_row(db, recipes.c.name == switch.recipe) else None
