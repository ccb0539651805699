"""A model of each kind that a board can be sent, with the simulated belt that it suits."""

from pathlib import Path

from beltgrade.model.file import write_model
from beltgrade.model.grading import Model
from beltgrade.quantity.training import train_quantity
from beltgrade.training import train_frames
from beltgrade_hil.fleet.belts import RELAXED_LIMITS, FleetBelt, board_table
from beltgrade_hil.fleet.load_generator import LINE_SCAN
from beltgrade_hil.fleet.site import LocalSite
from beltgrade_hil.rig.preparation import object_model
from beltgrade_hil.simulator.belt import OBVIOUS, SINGLE_GRAINS, Belt, BeltSpec, Product
from beltgrade_hil.simulator.foreign_bodies import ForeignBodies

_STONES = ForeignBodies(per_m=6)
_BULK = BeltSpec(products=OBVIOUS, foreign_bodies=_STONES)
_MIXES = {f"{percent}": Product(weight=1, broken=percent / 100) for percent in (2, 8, 14, 20, 26)}
# All 2048x128. Every model also looks for spots, as `train` makes them.
BELTS = {
    "spots": _BULK,
    "objects": BeltSpec(products=SINGLE_GRAINS, colour=True).with_grains(20),
    "quantity": BeltSpec(products=_MIXES, colour=True, foreign_bodies=_STONES),
    "backbone": _BULK,
}


def model_file(kind: str, folder: Path, backbone: Path | None = None) -> Path:
    """It is trained only if the folder lacks it."""
    path = folder / f"{kind}.model"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_model(_train(kind, backbone), path)
    return path


def add_board(site: LocalSite, kind: str, model: Path, fleet: dict[str, float]) -> FleetBelt:
    """A line-scan board with four lanes of nozzles for objects, and otherwise one."""
    spec = BELTS[kind]
    lanes = 4 if spec.scattered else 1
    own = {
        "camera": {"colour": spec.colour},
        "belt": {"lanes": lanes},
        "nozzles": [{"pin": 9 + lane, "lane": lane, "distance_mm": 1200} for lane in range(lanes)],
        "fleet": fleet,
    }
    belt = spec.model_dump(mode="json", exclude_defaults=True, exclude={"colour"})
    table = board_table(RELAXED_LIMITS, LINE_SCAN, own) | {"simulator": {"belt": belt}}
    return FleetBelt(site.folder / kind, table, model.read_bytes(), site.broker.url, site.key_file)


def _train(kind: str, backbone: Path | None) -> Model:
    spec = BELTS[kind]
    if kind == "objects":
        return object_model(spec, spots=True)
    if kind == "quantity":
        frames, percents = Belt(spec).labelled(6)
        bags = [f"{percent}-{index % 2}" for index, percent in enumerate(percents)]
        model = train_quantity(frames, list(map(float, percents)), "broken_percent", groups=bags)
        return model.with_settings(limits=["broken_percent > 17"])
    return train_frames(*Belt(spec).labelled(20), backbone=backbone if kind == "backbone" else None)
