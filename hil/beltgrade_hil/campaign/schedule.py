"""What one run's seed decides: the board's sensors, the faults, and the changes of settings."""

import random
from dataclasses import dataclass
from typing import Any, NamedTuple

FIRST_LOT_S = 0.8  # the board is ready by then
LAST_FAULT_S = 10.0  # every fault has ended by then, unless the board is never started again
LAST_LOT_S = 10.5
END_S = 12.0
UNJUDGED_LOT = "after"  # it ends the last lot that is judged
FOG_PX, DARK = 40.0, 0.03
ORDINARY_LIGHT = (0.8, 1.2)  # under which all belt must still be inspected
SENSORS: tuple[tuple[str, ...], ...] = (
    ("encoder", "belt_running"),
    ("encoder",),
    ("belt_running",),
    (),
)
RECIPES = {"strict": ("broken", "stained"), "lenient": ("broken",)}  # what each rejects


class FaultKind(NamedTuple):
    seconds: tuple[float, float]  # the shortest and the longest
    key: str  # one of the simulator's conditions, "product", or something that the run does
    values: tuple[Any, ...]


_STEPS_S = (-86_400, -100, -3, 3, 100, 86_400)
_BLURS_PX = (0.4, 0.7, 1, 1.5, 2, 3, 6)
FAULT_KINDS = {
    "silent camera": FaultKind((0.2, 4), "camera", ("silent",)),
    "frozen camera": FaultKind((0.2, 4), "camera", ("frozen",)),
    "dropped frames": FaultKind((0.5, 4), "drop_every", (2, 3, 8)),
    "no light": FaultKind((0.2, 4), "brightness", (DARK,)),
    "changed light": FaultKind((0.5, 5), "brightness", (0.4, 0.6, *ORDINARY_LIGHT, 1.6)),
    "blur": FaultKind((0.5, 5), "blur_px", _BLURS_PX),
    "blur from the start": FaultKind((2, 9), "blur_px", _BLURS_PX),
    "fog": FaultKind((0.5, 4), "blur_px", (FOG_PX,)),
    "short encoder silence": FaultKind((0.02, 0.6), "encoder", ("silent",)),
    "long encoder silence": FaultKind((0.6, 3), "encoder", ("silent",)),
    "belt stop": FaultKind((0.3, 3), "speed_mm_s", (0,)),
    "strange product": FaultKind((0.4, 4), "product", ("round", "scattered")),
    "flood of rejects": FaultKind((1, 8.5), "product", ("broken",)),
    "board down": FaultKind((0.5, 3), "board", ("killed", "power cut")),
    "nozzle process down": FaultKind((0.1, 1.5), "nozzle", ("killed",)),
    "network down": FaultKind((0.5, 5), "network", ("cut",)),
    "trainer's clock step": FaultKind((0, 0), "trainer_clock_s", _STEPS_S),
    "board's clock step": FaultKind((0, 0), "board_clock_s", _STEPS_S),
}


class Fault(NamedTuple):
    start_s: float
    end_s: float
    name: str
    key: str
    value: Any

    def __str__(self) -> str:
        until = f" to {self.end_s:g}" * (self.end_s > self.start_s)
        return f"{self.start_s:g}{until} s: {self.name} ({self.key} = {self.value})"


class SettingChange(NamedTuple):
    at_s: float
    setting: str  # "lot", "recipe" or "armed"
    value: Any
    by_trainer: bool  # or else on the board, as `beltgrade control` does

    def __str__(self) -> str:
        where = "the trainer" if self.by_trainer else "the board"
        return f"{self.at_s:g} s: {self.setting} = {self.value}, set on {where}"


@dataclass(frozen=True)
class Schedule:
    seed: int
    sensors: tuple[str, ...]
    faults: tuple[Fault, ...]
    changes: tuple[SettingChange, ...]

    def lines(self) -> list[str]:
        events = sorted([*self.faults, *self.changes], key=lambda event: event[0])
        return [f"sensors: {', '.join(self.sensors) or 'none'}", *map(str, events)]


def schedule_of(seed: int) -> Schedule:
    chance = random.Random(f"campaign {seed}")
    sensors = chance.choice(SENSORS)
    faults: list[Fault] = []
    for _ in range(chance.choice((0, 1, 1, 1, 2, 2, 3, 4))):
        # One fault for each key, so that none ends another early.
        taken = {fault.key for fault in faults} | ({"encoder"} - set(sensors))
        name = chance.choice([n for n, kind in FAULT_KINDS.items() if kind.key not in taken])
        kind = FAULT_KINDS[name]
        seconds = chance.uniform(*kind.seconds)
        start_s = _moment(chance, faults, 1.5, LAST_FAULT_S - seconds)
        if name == "blur from the start":  # so that the board never sees a sharp picture first
            start_s = 0
        end_s = round(start_s + seconds, 3)
        if kind.key == "board" and chance.random() < 0.25:
            end_s = float("inf")
        faults.append(Fault(start_s, end_s, name, kind.key, chance.choice(kind.values)))

    def moments(count: int) -> list[float]:
        return sorted(_moment(chance, faults, 1.2, LAST_FAULT_S) for _ in range(count))

    lots_s = [FIRST_LOT_S]
    for at_s in moments(chance.randint(1, 3)):
        lots_s += [at_s] * (at_s > lots_s[-1] + 0.5)
    changes: list[tuple[float, str, Any]] = [(LAST_LOT_S, "lot", UNJUDGED_LOT)]
    changes += [(at_s, "lot", f"L{number}") for number, at_s in enumerate(lots_s, 1)]
    for setting, values, counts in (
        ("recipe", ("lenient", "strict"), (0, 0, 1, 2)),
        ("armed", (False, True), (0, 0, 0, 2)),
    ):
        times_s = moments(chance.choice(counts))
        changes += [(at_s, setting, value) for at_s, value in zip(times_s, values, strict=False)]
    placed = (SettingChange(*change, chance.random() < 0.6) for change in sorted(changes))
    return Schedule(seed, sensors, tuple(faults), tuple(placed))


def _moment(chance: random.Random, faults: list[Fault], low_s: float, high_s: float) -> float:
    """Half of them fall during a fault, since that is when things go wrong."""
    at_s = chance.uniform(low_s, high_s)
    if faults and chance.random() < 0.5:
        fault = chance.choice(faults)
        during_s = chance.uniform(fault.start_s - 0.2, min(fault.end_s, LAST_FAULT_S) + 0.2)
        at_s = during_s if low_s <= during_s <= high_s else at_s
    return round(at_s, 3)
