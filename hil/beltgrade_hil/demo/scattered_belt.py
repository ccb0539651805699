"""The demo's belt of single grains, which a bank of nozzles sorts one by one."""

from typing import Any

from beltgrade.model.file import model_bytes
from beltgrade_hil.fleet.belts import MM_PER_PX, RELAXED_LIMITS, board_table, camera
from beltgrade_hil.rig.preparation import object_model
from beltgrade_hil.simulator.belt import SINGLE_GRAINS, BeltSpec

RECIPE = "grains"
NUMBER = 3  # of the belt, so that a demo of fewer belts is all about the model update
_SIZE_PX, _PINS = (1024, 128), (17, 18, 19, 21)
_BELT = {
    "scattered": {"per_m": 130},  # 100 a second
    "products": {name: product.model_dump() for name, product in SINGLE_GRAINS.items()},
}


def model() -> bytes:
    """Trained on grains that never pass along the belt."""
    size = {"width_px": _SIZE_PX[0], "height_px": _SIZE_PX[1], "mm_per_px": MM_PER_PX}
    return model_bytes(object_model(BeltSpec.model_validate(_BELT | size), spots=True))


def table() -> dict[str, Any]:
    nozzles = [{"pin": pin, "lane": n, "distance_mm": 600} for n, pin in enumerate(_PINS)]
    own = {"recipe": RECIPE, "belt": {"lanes": len(_PINS)}, "nozzles": nozzles}
    whole = board_table(RELAXED_LIMITS, camera(_SIZE_PX, fps=30), own)
    return whole | {"simulator": {"belt": _BELT | {"seed": NUMBER}}}
