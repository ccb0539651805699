"""The picture of one image's Weibull statistics: polar plots, and histograms with their fits."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.projections.polar import PolarAxes
from matplotlib.ticker import MaxNLocator
from PIL import Image

from beltgrade.arrays import Floats, Pixels
from beltgrade.features.extractor import Extractor
from beltgrade.features.presets import PAPER_SCALES_PX
from beltgrade.features.pyramid import to_grey
from beltgrade.features.spec import FeatureSpec
from beltgrade.features.weibull import DirectionalWeibull, Template, reference
from beltgrade.io.files import write_atomically

_PARAMETERS = ("μ (location)", "β (scale)", "λ (shape)")
_HISTOGRAM_SCALE_PX = 1.0
_HISTOGRAM_ANGLE_DEGREES = 30  # off the axes, where whole grey levels give spikes
# The plain filters and the Nelder-Mead fit would take minutes on a whole photograph.
_HISTOGRAM_SIDE_PX = 2048
_HISTOGRAM_VALUES = 300_000


def polar_parameters(frame: Pixels, template: Template) -> Floats:
    """(scales, directions, [mu, beta, lambda]), for directions evenly round the whole circle."""
    blocks = [DirectionalWeibull(template=template, scale_px=s, grid=1) for s in PAPER_SCALES_PX]
    extractor = Extractor(FeatureSpec(blocks=tuple(blocks)))
    # Features cover half a turn. The image upside down gives the other half, for any template.
    halves = [np.asarray(extractor.vector(view)) for view in (frame, frame[::-1, ::-1])]
    return np.concatenate([half.reshape(len(blocks), -1, 3) for half in halves], axis=1)


def weibull_figure(frame: Pixels, title: str, templates: Sequence[Template]) -> Figure:
    """The image on top, then one row for each template."""
    grey = to_grey(frame)
    figure = Figure(figsize=(14, 2.4 + 3.2 * len(templates)), layout="constrained")
    grid = figure.add_gridspec(
        1 + len(templates),
        4,
        height_ratios=[0.6] + [1] * len(templates),
        width_ratios=[1, 1, 1, 1.5],
    )
    _draw_image(figure.add_subplot(grid[0, :]), frame, title)
    for row, template in enumerate(templates, 1):
        parameters = polar_parameters(grey, template)
        for column, name in enumerate(_PARAMETERS):
            axes = cast(PolarAxes, figure.add_subplot(grid[row, column], projection="polar"))
            _draw_polar(axes, parameters[..., column], f"{template}: {name}")
        _draw_histogram(figure.add_subplot(grid[row, 3]), grey, template)
    figure.legend(
        *figure.axes[1].get_legend_handles_labels(),
        loc="outside lower left",
        ncols=len(PAPER_SCALES_PX),
        frameon=False,
    )
    return figure


def write_picture(figure: Figure, path: Path) -> None:
    """In the format that the file's name ends in."""
    picture = io.BytesIO()
    with warnings.catch_warnings():
        # A file name in a script that the font lacks is drawn as boxes, which says it well enough.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(picture, format=path.suffix[1:].lower())
    write_atomically(path, picture.getvalue())


def _draw_image(axes: Axes, frame: Pixels, title: str) -> None:
    preview = Image.fromarray(frame)
    preview.thumbnail((2048, 512))
    axes.imshow(np.asarray(preview), cmap="gray", vmin=0, vmax=255)
    axes.set_title(title, parse_math=False)
    axes.set_axis_off()


def _draw_polar(axes: PolarAxes, values: Floats, title: str) -> None:
    """`values` is (scales, directions)."""
    angles = np.linspace(0, 2 * np.pi, values.shape[1] + 1)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(values)))
    for scale_px, curve, colour in zip(PAPER_SCALES_PX, values, colours, strict=True):
        axes.plot(
            angles, np.append(curve, curve[0]), color=colour, label=f"scale {scale_px:.3g} px"
        )
    reach = max(1.1 * float(np.abs(values).max()), 1e-3)
    # Only mu can be negative. Its zero is then a ring, clear of the centre.
    axes.set_ylim(-1.5 * reach if values.min() <= 0 else 0, reach)
    axes.set_theta_direction(-1)  # as in the image, whose y axis points down
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.set_rlabel_position(-67.5)
    axes.tick_params(labelsize="small")
    axes.grid(alpha=0.4)
    axes.set_title(title)


def _draw_histogram(axes: Axes, grey: Pixels, template: Template) -> None:
    top, left = (max(0, side - _HISTOGRAM_SIDE_PX) // 2 for side in grey.shape)
    middle = grey[top : top + _HISTOGRAM_SIDE_PX, left : left + _HISTOGRAM_SIDE_PX]
    angle_rad = np.radians(_HISTOGRAM_ANGLE_DEGREES)
    values = reference.response(middle, template, _HISTOGRAM_SCALE_PX, angle_rad).ravel()
    values = values[:: 1 + len(values) // _HISTOGRAM_VALUES]
    fitted = reference.fit(values)
    comparison = reference.compare_with_gaussian(values, fitted)
    centres = (comparison.edges[:-1] + comparison.edges[1:]) / 2
    axes.stairs(comparison.observed, comparison.edges, fill=True, color="0.8")
    for name, shares, style in (
        ("Weibull", comparison.weibull, "-"),
        ("Gaussian", comparison.gaussian, "--"),
    ):
        chi_square, kld = comparison.goodness(shares)
        axes.plot(centres, shares, style, label=f"{name}: χ² {chi_square:.3g}, KLD {kld:.3g}")
    least = comparison.observed[comparison.observed > 0].min()
    axes.set(yscale="log", ylim=(least / 3, 10 * comparison.observed.max()))
    axes.set(xlabel="Response", ylabel="Share of pixels")
    axes.set_title(
        f"{template} at {_HISTOGRAM_SCALE_PX:g} px and {_HISTOGRAM_ANGLE_DEGREES}°: "
        f"μ {fitted.mu:.2g}, β {fitted.beta:.3g}, λ {fitted.lam:.3g}",
        fontsize="medium",
    )
    axes.legend(loc="upper left", fontsize="small", frameon=False)
