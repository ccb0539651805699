"""What a person meant by a command: when they gave it, and for which state of the belt."""

import secrets
import time
from dataclasses import dataclass, field

from pydantic import Field

from beltgrade_trainer.api_types import Line, RequestBody
from beltgrade_trainer.errors import check_unchanged
from beltgrade_trainer.store.lookup import Row


class Was(RequestBody):
    """The settings that the sender saw. Those that are left out are not compared."""

    recipe: Line | None = None
    lot: Line | None = Field(default=None, description="Empty if there was none.")
    sensitivity: float | None = None

    def check(self, board: Row) -> None:
        for setting, value in self:
            check_unchanged(f"the {setting} of {board.name}", value, getattr(board, setting))


def _now_s() -> float:
    return time.monotonic()


@dataclass(frozen=True)
class Intent:
    """Make it before waiting for the store, so that the wait counts towards the command's life."""

    asked_s: float = field(default_factory=_now_s)  # on this machine's monotonic clock
    key: str = field(default_factory=lambda: secrets.token_hex(8))  # a repeat has the same
    was: Was = field(default_factory=Was)

    @property
    def age_s(self) -> float:
        """A time in the future was read before this machine restarted, so is not recent."""
        return abs(_now_s() - self.asked_s)
