"""Scenarios: a board, what happens to it and when, and what it must do. They are TOML files."""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import (
    Field,
    NonNegativeInt,
    field_validator,
    model_validator,
)

from beltgrade.io.config_files import NonNegative, Positive, Section, read_toml, validated
from beltgrade_edge.health.alarms import ALARMS
from beltgrade_hil.simulator.belt import Share
from beltgrade_hil.simulator.conditions import Conditions

BUILT_IN = Path(__file__).with_name("scenarios")
STANDARD_BOARD = Path(__file__).with_name("standard_board.toml")
SIGNALS = ("SIGTERM", "SIGKILL", "SIGSTOP")
MOST_EVENTS = 10_000

Document = TypeVar("Document", bound=Section)


class Event(Conditions):
    """New conditions, an action on the board's processes, or both."""

    at_s: NonNegative
    ramp_s: NonNegative = 0  # speed, brightness and blur get there over this time
    action: (
        Literal[
            "SIGTERM",  # a signal waits for the next pulse, so that it finds a valve open
            "SIGKILL",
            "SIGSTOP",
            "restart",
            "stall",  # both processes stand still for `stall_ms`, as when the host does
            "hog_cpu",
            "fill_disk",
            "damage_cache",
            "control",
        ]
        | None
    ) = None
    process: Literal["vision", "nozzle"] = "vision"  # the one to signal
    arguments: tuple[str, ...] = ()  # of `beltgrade control`
    stall_ms: float = Field(default=15, gt=0, le=10_000)
    every_s: float | None = Field(default=None, ge=0.05)  # the action repeats until the end

    @property
    def interrupts(self) -> bool:
        return self.action in (*SIGNALS, "restart")


class ExpectedAlarm(Section):
    code: str
    after_s: NonNegative
    within_s: Positive = 1
    clears: bool = True

    @field_validator("code")
    @classmethod
    def _is_known(cls, code: str) -> str:
        if code not in ALARMS:
            raise ValueError(f"there is no alarm {code!r}; use one of {', '.join(ALARMS)}")
        return code


class Expect(Section):
    caught: Share = 0.99
    good_lost: Share = 0.01
    foreign_hit: Share = 0.95  # of the foreign bodies, on a belt that has any
    count_error: Share = 0.01  # of the objects, on a scattered belt
    graded_in_time: Share | None = None
    edge_error_ms: Positive | None = None  # at the 99th percentile
    shut_ms: Positive = 100  # after a signal
    restart_s: Positive = 3
    drops_ready: bool = False
    alarms: tuple[ExpectedAlarm, ...] = ()
    shut_s: tuple[tuple[float, float], ...] = ()  # every valve is shut between these times
    pulses: NonNegativeInt | None = None
    uninspected: tuple[str, ...] = ()  # reasons that the board's records must give
    suppressed: tuple[str, ...] = ()


class Scenario(Section):
    version: int = 1
    summary: str
    seconds: float = Field(gt=0, le=7200)
    long: bool = False  # it runs only when named
    board: dict[str, Any] = Field(default_factory=dict)  # laid over the standard board's config
    events: tuple[Event, ...] = ()
    expect: Expect = Expect()

    @property
    def board_table(self) -> dict[str, Any]:
        return merged(tomllib.loads(STANDARD_BOARD.read_text()), self.board)

    @property
    def actions(self) -> list[Event]:
        actions = [
            event.model_copy(update={"at_s": event.at_s + turn * (event.every_s or 0)})
            for event in self.events
            if event.action
            for turn in range(
                math.ceil((self.seconds - event.at_s) / (event.every_s or self.seconds))
            )
        ]
        return sorted(actions, key=lambda event: event.at_s)

    @model_validator(mode="after")
    def _times_fit(self) -> Self:
        for event in self.events:
            if event.at_s >= self.seconds:
                raise ValueError(f"the event at {event.at_s:g} s is after the end; raise seconds")
        for from_s, to_s in self.expect.shut_s:
            if not 0 <= from_s < min(to_s, self.seconds):
                raise ValueError(f"shut_s [{from_s:g}, {to_s:g}] holds no part of the scenario")
        if (
            sum(self.seconds / (event.every_s or self.seconds) for event in self.events)
            > MOST_EVENTS
        ):
            raise ValueError(f"that is over {MOST_EVENTS} events; use fewer, or raise every_s")
        return self


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key; anything else is replaced."""
    return dict(base) | {
        key: merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }


def read_document(path: Path, kind: type[Document]) -> Document:
    return validated(path, read_toml(path, kind), kind)


def built_in() -> dict[str, Scenario]:
    return {path.stem: read_document(path, Scenario) for path in sorted(BUILT_IN.glob("*.toml"))}
