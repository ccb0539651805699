"""Sending boards a command from the command line, and waiting for their answers."""

from collections.abc import Callable
from pathlib import Path

from sqlalchemy import select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.commands.options import open_store, shell_user
from beltgrade_trainer.commands.waiting import wait_for_answer
from beltgrade_trainer.fleet import control
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import bags, boards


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


def take_sample(data: Path, board: str, seconds: float) -> str:
    """Returns the bag's id, once the board has begun to keep frames for it."""
    with open_store(data) as store:
        with store.write() as db:
            bag = find(db, bags, control.take_sample(db, board, seconds, actor=shell_user()))
        if problem := wait_for_answer(store, bag.command_id):
            raise BeltgradeError(f"{board}: {problem}")
    return str(bag.id)
