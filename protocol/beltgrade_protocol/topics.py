"""The topic tree: ``beltgrade/v1/BOARD/up/KIND`` from a board, ``.../down/KIND`` to it.

A board's id is one whole level, so that a broker's ``%u`` pattern can confine it to its topics.
"""

import re
from typing import Literal, NamedTuple, TypeAlias, cast

from beltgrade.errors import BeltgradeError

ROOT = "beltgrade/v1"
BOARD_ID = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"

Direction: TypeAlias = Literal["up", "down"]


class Topic(NamedTuple):
    board: str
    direction: Direction
    kind: str

    def __str__(self) -> str:
        return f"{ROOT}/{self.board}/{self.direction}/{self.kind}"


def from_boards(board: str = "+") -> str:
    """The filter for everything that one board, or every board, publishes."""
    return str(Topic(board, "up", "+"))


def to_board(board: str) -> str:
    return str(Topic(board, "down", "+"))


def echo(client: str) -> str:
    """Where a client sends itself a message, to prove that the broker really delivers."""
    return f"{ROOT}/{client}/echo"


def parse(topic: str) -> Topic:
    levels = topic.removeprefix(f"{ROOT}/").split("/")
    if (
        not topic.startswith(f"{ROOT}/")
        or len(levels) != 3
        or not re.fullmatch(BOARD_ID, levels[0])
        or levels[1] not in ("up", "down")
    ):
        raise BeltgradeError(f"{topic[:120]!r} is not a topic of the form {ROOT}/BOARD/up/KIND")
    return Topic(levels[0], cast(Direction, levels[1]), levels[2])
