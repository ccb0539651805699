"""What the soak's belts carry: bulk classes, good product alone, and single objects."""

from typing import Any, NamedTuple

from beltgrade.arrays import Pixels
from beltgrade.model.file import model_bytes
from beltgrade.model.geometry import Geometry
from beltgrade.training import train_frames
from beltgrade_hil.fleet.belts import MM_PER_PX, RECIPE
from beltgrade_hil.rig.scoring import GOOD
from beltgrade_hil.simulator.belt import OBVIOUS, SINGLE_GRAINS, Belt, BeltSpec, Product

SIZE_PX = (256, 96)
_HANDFUL = 8  # grains in a training photo


class SoakRecipe(NamedTuple):
    name: str
    preset: str
    products: dict[str, Product]
    photos_each: int  # of each product, for the first model
    more: dict[str, Any]  # other options of the simulated belt

    def belt_options(self, seed: int) -> dict[str, Any]:
        products = {name: product.model_dump() for name, product in self.products.items()}
        return {"seed": seed, "products": products, **self.more}

    def photos(self, seed: int, each: int) -> tuple[list[Pixels], list[str]]:
        """Labelled, and of product that never passes along a belt."""
        size = {"width_px": SIZE_PX[0], "height_px": SIZE_PX[1], "mm_per_px": MM_PER_PX}
        spec = BeltSpec.model_validate(self.belt_options(1000 + seed) | size).unscripted()
        return Belt(spec.with_grains(_HANDFUL) if spec.scattered else spec).labelled(each)

    def first_model(self) -> bytes:
        frames, labels = self.photos(0, self.photos_each)
        rejects, geometry = sorted(set(labels) - {GOOD}), Geometry(mm_per_px=MM_PER_PX)
        return model_bytes(
            train_frames(
                frames, labels, preset=self.preset, reject_classes=rejects, geometry=geometry
            )
        )


_FOREIGN_BODIES = {"foreign_bodies": {"per_m": 2, "size": [0.03, 0.06]}}
RECIPES = (
    SoakRecipe(RECIPE, "bulk", OBVIOUS, 8, _FOREIGN_BODIES),
    SoakRecipe("good-alone", "bulk", {GOOD: OBVIOUS[GOOD]}, 20, _FOREIGN_BODIES),
    SoakRecipe("grains", "parts", SINGLE_GRAINS, 3, {"scattered": {"per_m": 150}}),
)
