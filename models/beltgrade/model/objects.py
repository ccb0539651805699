"""The inspection of a frame of objects: a region for each, with its measurements."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from beltgrade.arrays import Flags
from beltgrade.features.descriptors import PartShape
from beltgrade.features.extractor import Measured
from beltgrade.features.spec import FeatureSpec
from beltgrade.model.geometry import Geometry
from beltgrade.model.header import Header
from beltgrade.model.limits import SIZES_MM, SIZES_PX
from beltgrade.model.verdict import Box, Inspection

NO_OBJECTS = Inspection(judgement="empty", measurements={"count": 0}, per_object=True)
NO_BELT = Inspection(judgement="uninspected", unfamiliar=True)

_CLUMP = 1.6  # times the largest class's usual area, for a model that has not learned better


def object_measurements(spec: FeatureSpec, geometry: Geometry) -> tuple[str, ...]:
    """The names that a model's regions carry, and the frame's `count`."""
    if not spec.part:
        return ()
    return (*SIZES_PX, *(SIZES_MM if geometry.mm_per_px else ()), "count")


def inspect_objects(
    header: Header, found: Measured, seen: Sequence[Inspection], anomalies: Sequence[float | None]
) -> Inspection:
    """`seen` is what the classifier made of each object."""
    sizes, names = found.sizes_px, object_measurements(header.spec, header.geometry)[:-1]
    if scale := header.geometry.mm_per_px:
        sizes = np.hstack([sizes, sizes * (scale, scale, scale**2)])
    clumps = _too_large(header, found) if found.clumps is None else found.clumps
    facts = (found.boxes_px, sizes.round(3), found.cut_off, clumps)
    regions = [
        one.changed(
            unfamiliar=one.unfamiliar or clump,
            cut_off=cut_off,
            clump=clump,
            anomaly=anomaly,
            box=Box(*box),
            # What is not one whole object has no estimate of a quantity.
            measurements=dict(zip(names, size, strict=True))
            | ({} if cut_off or clump else dict(one.measurements)),
        )
        for one, anomaly, box, size, cut_off, clump in zip(
            seen, anomalies, *(f.tolist() for f in facts), strict=True
        )
    ]
    return frame_of_objects(regions, _mean_quantity(header, regions))


def frame_of_objects(
    regions: Sequence[Inspection], measurements: Mapping[str, float]
) -> Inspection:
    """The frame has the class of the first, which is the most prominent."""
    first = regions[0]
    # One odd object among many does not make the product, or the picture, unfamiliar.
    excess_px = sum(
        one.measurements["area_px"] * (1 if one.unfamiliar else -1)
        for one in regions
        if one.cut_off == first.cut_off
    )
    return Inspection(
        unfamiliar=excess_px >= 0,
        anomaly=max((one.anomaly for one in regions if one.anomaly is not None), default=None),
        cut_off=first.cut_off,
        regions=tuple(regions),
        measurements={**measurements, "count": len(regions)},
        probabilities=first.probabilities,
        vector=first.vector,
        per_object=True,
    )


def _mean_quantity(header: Header, regions: Sequence[Inspection]) -> dict[str, float]:
    """Of the familiar objects, or else of any that have an estimate."""
    if not (quantity := header.quantity):
        return {}
    whole = [one for one in regions if quantity.name in one.measurements]
    counted = [one for one in whole if not one.unfamiliar] or whole
    estimates = [one.measurements[quantity.name] for one in counted]
    return quantity.measurements(sum(estimates) / len(estimates), len(estimates)) if whole else {}


def _too_large(header: Header, found: Measured) -> Flags:
    """A model made with PartFinder holds its classes' sizes only as their first feature."""
    known = header.familiarity
    if header.spec.blocks[0] != PartShape(aspect="geometry") or known.columns[0]:
        return np.zeros(len(found.vectors), np.bool_)
    largest = max(centre[0] for centre in known.centres)  # the logarithm of the root of an area
    return np.asarray(
        found.vectors[:, 0] > largest + max(math.log(_CLUMP) / 2, 3 * known.spreads[0])
    )
