"""Sending boards a command from the command line, and waiting for their answers."""

import time
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.commands.options import open_store, shell_user
from beltgrade_trainer.commands.output import plain
from beltgrade_trainer.control import LONGEST_SWITCH_S, is_online
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import boards, commands


def tell(
    data: Path, names: list[str] | None, every: bool, order: Callable[..., int], *arguments: object
) -> None:
    """`order` is one of `control`'s functions, and `arguments` follow the board's name."""
    if bool(names) == every:
        raise BeltgradeError("either name the boards or give --all")
    sent, problems = {}, []
    with open_store(data) as store:
        with store.write() as db:
            in_service = select(boards.c.name).where(~boards.c.retired).order_by(boards.c.name)
            if not (wanted := names or db.scalars(in_service).all()):
                raise BeltgradeError("no board has reported yet")
            for board in dict.fromkeys(wanted):
                # One board's trouble must not keep "disarm", least of all, from the others.
                try:
                    sent[board] = order(db, board, *arguments, actor=shell_user())
                except BeltgradeError as error:
                    problems.append(str(error))
        for board, command_id in sent.items():
            if problem := wait_for_answer(store, command_id):
                problems.append(f"{board}: {problem}")
            else:
                print(f"{board}: done")
    if problems:
        raise BeltgradeError("; ".join(dict.fromkeys(problems)))


def wait_for_answer(store: Store, command_id: int) -> str | None:
    """Returns what went wrong."""
    while True:
        with store.read() as db:
            command = find(db, commands, command_id)
            if command.state != "waiting":
                return None if command.state == "done" else plain(command.reason or command.state)
            is_loading = command.action == "recipe" and is_online(find(db, boards, command.board))
        life_s = LONGEST_SWITCH_S if is_loading else command.message["life_s"]
        if time.time() > command.created_s + 2 * life_s:
            return "no answer; check that `beltgrade serve` is running"
        time.sleep(0.05)
