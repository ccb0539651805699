"""A picture of why a frame got its verdict: the heat map, the boxes and a part's outline."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from beltgrade.arrays import Pixels
from beltgrade.model.grading import Model
from beltgrade.model.verdict import Verdict
from beltgrade.spots.detector import Findings

_RED, _AMBER, _GREEN, _CYAN = (255, 40, 40), (255, 190, 0), (40, 210, 70), (0, 220, 255)
# Anomalies, and the colour and opacity of the heat at each. The product must still show.
_HEAT_AT = (0.2, 0.7, 1.2)
_HEAT_RGBA = ((*_AMBER, 0), (*_AMBER, 90), (*_RED, 110))


def draw_overlay(model: Model, frame: Pixels, verdict: Verdict) -> Image.Image:
    """`verdict` is this model's on this frame."""
    picture = Image.fromarray(frame).convert("RGB")
    line_px = 1 + min(picture.size) // 400
    view, part = model.extractor.view(frame)
    if view and verdict.anomaly is not None and (found := model.find_spots(frame, view, part)):
        _draw_heat(picture, found, model.rules.anomaly_gain)
    if part:
        inside = Image.fromarray(part.mask()).convert("L")
        shrunk = np.asarray(inside.filter(ImageFilter.MinFilter(1 + 2 * min(line_px, 3))))
        picture.paste(_CYAN, mask=Image.fromarray(np.asarray(inside) - shrunk))
    pen = ImageDraw.Draw(picture, "RGBA")
    for region in reversed(verdict.regions):  # the strangest lies on top
        if not (box := region.box):
            continue
        passing = _GREEN if verdict.per_object else _AMBER
        colour = _RED if region.reject else passing
        pen.rectangle((box.left, box.top, box.right - 1, box.bottom - 1), None, colour, line_px)
        if region.anomaly is not None:
            _write(pen, picture.size, f"{region.anomaly:.1f}", box.left, box.top, colour, line_px)
    if verdict.reject and verdict.reason != "anomaly":
        pen.rectangle((0, 0, picture.width - 1, picture.height - 1), None, _RED, 2 * line_px)
        _write(pen, picture.size, f"ejected: {verdict.reason}", 0, 0, _RED, line_px)
    return picture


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
