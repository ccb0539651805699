"""Preparing a scenario: the board's config and model, its belt, and the changes to come."""

from functools import cache
from pathlib import Path
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade.model.file import model_bytes
from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Model
from beltgrade.training import train_frames
from beltgrade_edge.config.schema import Config
from beltgrade_edge.hardware import SECOND
from beltgrade_edge.nozzle.wiring import simulator_options
from beltgrade_hil.fakes.sensor import belt_in_view
from beltgrade_hil.fakes.world import World
from beltgrade_hil.rig.board import write_config
from beltgrade_hil.rig.scenario import Scenario
from beltgrade_hil.rig.scoring import GOOD
from beltgrade_hil.simulator.belt import Belt, BeltSpec
from beltgrade_hil.simulator.plugin import check_options

LABELS_EACH = 12
GOOD_FOR_SPOTS = 100
HANDFULS_EACH, HANDFUL = 2, 40  # photos of each product, and objects in each


def belt_of(config: Config) -> Belt:
    """The belt that a board with simulated hardware looks at."""
    options = simulator_options(config)
    check_options(options)
    return belt_in_view(options, config.camera.size_px, config.camera.colour)


def set_up(table: dict[str, Any], folder: Path) -> tuple[Config, Belt]:
    """Write a board's config, and a model that knows its belt."""
    config = write_config(folder, table)
    belt = belt_of(config)
    if not (GOOD in belt.spec.products and config.model and config.pins.ready is not None):
        raise BeltgradeError(f"a scenario needs a product named {GOOD!r}, a model and a ready pin")
    unscripted = belt.spec.unscripted(seed=0, lot_frames=1)
    model = _trained(unscripted.model_dump_json(), spots=belt.spec.foreign_bodies.any)
    (folder / config.model.name).write_bytes(model)
    return config, belt


@cache
def _trained(belt_json: str, spots: bool) -> bytes:
    """Spots take long to learn, and their rare false alarms would look like faults of the board."""
    belt = Belt(BeltSpec.model_validate_json(belt_json))
    if belt.spec.scattered:
        return model_bytes(object_model(belt.spec, spots))
    frames, labels = belt.labelled(LABELS_EACH)
    if spots:
        more = list(belt.samples(GOOD, GOOD_FOR_SPOTS))[LABELS_EACH:]
        frames, labels = frames + more, labels + [GOOD] * len(more)
    rejects = sorted(set(labels) - {GOOD})
    return model_bytes(train_frames(frames, labels, reject_classes=rejects, spots=spots))


def object_model(spec: BeltSpec, spots: bool) -> Model:
    """For a scattered belt, from a few handfuls of each product."""
    frames, labels = Belt(spec.unscripted(lanes=1).with_grains(HANDFUL)).labelled(HANDFULS_EACH)
    return train_frames(
        frames,
        labels,
        preset="parts",
        reject_classes=sorted(set(labels) - {GOOD}),
        geometry=Geometry(mm_per_px=spec.mm_per_px),
        spots=spots,
    )


def schedule_conditions(scenario: Scenario, world: World, start_ns: int) -> None:
    """Put position 0 under the camera at `start_ns`, and schedule every change of conditions."""
    world.change(start_ns, origin_mm=world.timeline.odometer_mm(start_ns))
    for event in scenario.events:
        world.change(start_ns + round(event.at_s * SECOND), event.ramp_s, **event.conditions)
