"""From the config to the nozzle process's plan."""

from typing import Any

from beltgrade.model.verdict import Verdict
from beltgrade_edge.config.schema import INPUTS, OUTPUTS, Config
from beltgrade_edge.hardware import MS
from beltgrade_edge.nozzle.messages import Nozzle, Plan


def nozzle_for(config: Config, lane: int, label: str | None) -> int:
    """The nozzle that names the class, else one that names none, else the lane's first."""
    in_lane = {
        index: [name.casefold() for name in nozzle.classes]
        for index, nozzle in enumerate(config.nozzles)
        if nozzle.lane == lane
    }
    wanted = label and label.casefold()
    return min(in_lane, key=lambda index: (wanted not in in_lane[index], bool(in_lane[index])))


def nozzle_of(verdict: Verdict, config: Config, lane: int) -> int | None:
    """Only a class picks a bin. That of a spot is its product's, and an unfamiliar one a guess."""
    if not verdict.reject:
        return None
    by_class = verdict.reason != "anomaly" and not verdict.unfamiliar
    return nozzle_for(config, lane, verdict.label if by_class else None)


def simulator_options(config: Config) -> dict[str, Any]:
    config.state_dir.mkdir(parents=True, exist_ok=True)
    known = config.belt.model_dump(include={"speed_mm_s", "lanes", "encoder_mm_per_pulse"})
    known |= {"mm_per_px": config.camera.mm_per_px, "pins": config.pins.model_dump()}
    return known | config.simulator | {"state_dir": str(config.state_dir)}


def plan_for(config: Config) -> Plan:
    ejection, pins = config.ejection, config.pins
    return Plan(
        nozzles=tuple(
            Nozzle(nozzle.pin, nozzle.lane, nozzle.distance_mm, round(nozzle.lead_ms * MS))
            for nozzle in config.nozzles
        ),
        fallbacks=tuple(
            nozzle_for(config, lane, None) if ejection.uninspected == "eject" else None
            for lane in range(config.belt.lanes)
        ),
        margin_mm=ejection.margin_mm,
        min_pulse_ns=round(ejection.min_pulse_ms * MS),
        max_pulse_ns=round(ejection.max_pulse_ms * MS),
        max_duty=ejection.max_duty,
        max_uninspected_mm=ejection.max_uninspected_mm,
        dry_run=ejection.dry_run,
        watchdog_ns=round(ejection.watchdog_ms * MS),
        speed_mm_s=config.belt.speed_mm_s,
        encoder_pin=pins.encoder,
        mm_per_pulse=config.belt.encoder_mm_per_pulse,
        inputs=pins.wired(*INPUTS),
        active_low=frozenset(pins.active_low),
        outputs=pins.wired(*OUTPUTS),
        simulator=simulator_options(config) if pins.driver == "simulated" else None,
    )
