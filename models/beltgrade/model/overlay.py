"""A picture of why a frame got its verdict: the heat map, the boxes and the objects' outlines."""

from collections.abc import Sequence
from itertools import groupby, product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from beltgrade.arrays import Integers, Pixels
from beltgrade.features.extractor import Extractor
from beltgrade.features.pyramid import Pyramid
from beltgrade.features.spec import FeatureSpec
from beltgrade.handfuls import teachable
from beltgrade.images import encode_png, read_image
from beltgrade.io.files import write_atomically
from beltgrade.model.grading import Model
from beltgrade.model.verdict import Verdict
from beltgrade.spots.detector import Findings

_RED, _AMBER, _GREEN, _CYAN = (255, 40, 40), (255, 190, 0), (40, 210, 70), (0, 220, 255)
_USED, _LEFT_OUT = (0, 255, 0), (255, 0, 255)
# Anomalies, and the colour and opacity of the heat at each. The product must still show.
_HEAT_AT = (0.2, 0.7, 1.2)
_HEAT_RGBA = ((*_AMBER, 0), (*_AMBER, 90), (*_RED, 110))


def draw_overlay(model: Model, frame: Pixels, verdict: Verdict) -> Image.Image:
    """`verdict` is this model's on this frame."""
    picture = Image.fromarray(frame).convert("RGB")
    line_px = _line_px(picture)
    spots, gain = model.spots if verdict.anomaly is not None else None, model.rules.anomaly_gain
    if verdict.per_object and (found := model.extractor.measure_objects(frame)):
        for box_px, area_px in zip(found.boxes_px, found.sizes_px[:, 2], strict=True):
            if spots and (findings := spots.find_on_part(frame, box_px, area_px)):
                _draw_heat(picture, findings, gain)
        _draw_outlines(picture, found.owners(), _CYAN)
    elif spots:
        _draw_heat(picture, spots.detector.find(Pyramid(frame)), gain)
    pen = ImageDraw.Draw(picture, "RGBA")
    for region in reversed(verdict.regions):  # the strangest lies on top
        if not (box := region.box):
            continue
        passing = _GREEN if verdict.per_object else _AMBER
        colour = _RED if region.reject else passing
        pen.rectangle((box.left, box.top, box.right - 1, box.bottom - 1), None, colour, line_px)
        if region.anomaly is not None:
            _write(pen, picture.size, f"{region.anomaly:.1f}", box.left, box.top, colour, line_px)
    by_object = verdict.per_object and any(region.reject for region in verdict.regions)
    if verdict.reject and verdict.reason != "anomaly" and not by_object:
        pen.rectangle((0, 0, picture.width - 1, picture.height - 1), None, _RED, 2 * line_px)
        _write(pen, picture.size, f"ejected: {verdict.reason}", 0, 0, _RED, line_px)
    return picture


def draw_objects(spec: FeatureSpec, photos: Sequence[Path], root: Path, folder: Path) -> None:
    """Copy the photos under `root` with each object outlined: green if training used it."""
    extractor = Extractor(spec)
    for photo, listed in groupby(photos):  # one with boxes is listed for each class
        frame = read_image(photo)
        picture, found = Image.fromarray(frame).convert("RGB"), extractor.objects(frame)
        owners = found.owners()
        used = np.isin(owners, np.concatenate([teachable(found, one) for one in listed]) + 1)
        _draw_outlines(picture, owners * used, _USED)
        _draw_outlines(picture, owners * ~used, _LEFT_OUT)
        name = photo.relative_to(root) if photo.is_relative_to(root) else Path(photo.name)
        target = folder / f"{name}.png"
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, encode_png(np.asarray(picture)))


def _line_px(picture: Image.Image) -> int:
    return 1 + min(picture.size) // 400


def _draw_outlines(picture: Image.Image, owners: Integers, colour: tuple[int, int, int]) -> None:
    """Just inside each object, so that two that touch each have their own."""
    edges, reach_px = np.zeros(owners.shape, np.bool_), min(_line_px(picture), 3)
    for shift_px in product((-reach_px, 0, reach_px), repeat=2):
        edges |= owners != np.roll(owners, shift_px, (0, 1))
    picture.paste(colour, mask=Image.fromarray(edges & (owners > 0)))


def _draw_heat(picture: Image.Image, found: Findings, gain: float) -> None:
    rows, columns = found.heat.shape
    size = columns * found.cell_px, rows * found.cell_px
    levels = np.minimum(found.heat * (gain * 255 / _HEAT_AT[-1]), 255).astype(np.uint8)
    heat = Image.fromarray(levels).resize(size, Image.Resampling.BILINEAR)
    anomalies = np.linspace(0, _HEAT_AT[-1], 256)
    tables = (np.interp(anomalies, _HEAT_AT, band) for band in zip(*_HEAT_RGBA, strict=True))
    layer = Image.merge("RGBA", [heat.point(table.astype(int).tolist()) for table in tables])
    picture.paste(layer, found.origin_px[::-1], layer)


def _write(
    pen: ImageDraw.ImageDraw,
    size: tuple[int, int],
    text: str,
    left: int,
    bottom: int,
    colour: tuple[int, int, int],
    line_px: int,
) -> None:
    """Above and to the right of a point, as far as the picture has room."""
    font_px = 8 + 4 * line_px
    width = pen.textlength(text, font_size=font_px) + 4
    x, y = min(left, size[0] - width), max(bottom - font_px - 2, 0)
    pen.rectangle((x, y, x + width, y + font_px + 1), tuple(band // 2 for band in colour))
    pen.text((x + 2, y - 1), text, "white", font_size=font_px)
