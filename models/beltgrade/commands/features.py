"""`beltgrade features`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from beltgrade.commands.options import Images, Preset
from beltgrade.errors import BeltgradeError, CrowdedError
from beltgrade.io.files import replacing

if TYPE_CHECKING:
    from beltgrade.arrays import Floats, Pixels


def features(
    paths: Images,
    preset: Preset = "bulk",
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="Write .npz, .csv or .jsonl, not to the screen."
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw the first image's Weibull plots as .png, .svg or .pdf."),
    ] = None,
    templates: Annotated[
        str, Option(metavar="LIST", help="Which of T1 to T6 to draw, separated by commas.")
    ] = "T1,T5",
) -> None:
    """Print the feature vector of each image, or of each object in it, as a line of JSON."""
    from beltgrade.commands.destination import PICTURES, check_destination
    from beltgrade.features.extractor import Extractor, map_images
    from beltgrade.features.weibull import TEMPLATES
    from beltgrade.images import of_one_depth, read_image
    from beltgrade.io.image_files import find_images, printable
    from beltgrade.io.vector_files import WRITERS, Vector, json_lines
    from beltgrade.training import spec_for

    if output:
        check_destination(output, WRITERS)
    if plot:
        check_destination(plot, PICTURES)
    names = dict.fromkeys(name.strip() for name in templates.upper().split(","))
    chosen = [template for name in names for template in TEMPLATES if template == name]
    if len(chosen) < len(names):
        raise BeltgradeError(
            f"--templates takes names from T1 to T6, such as T1,T5, not {templates!r}"
        )
    images = of_one_depth(find_images(paths))
    spec = spec_for(preset, images)
    extractor, count = Extractor(spec), 0

    def describe(frame: "Pixels") -> list[tuple["Floats | None", list[int] | None]]:
        if not spec.part:
            return [(extractor.vector(frame), None)]
        with suppress(CrowdedError):
            if found := extractor.measure_objects(frame):
                return list(zip(found.vectors, found.boxes_px.tolist(), strict=True))
        return [(None, None)]

    def vectors() -> Iterator[Vector]:
        nonlocal count
        for image, rows in zip(images, map_images(describe, images, "Describing"), strict=True):
            count += len(rows)
            yield from (Vector(image, *row) for row in rows)

    if output:
        with replacing(output) as file:
            WRITERS[output.suffix.lower()](spec, vectors(), file)
        print(f"Wrote {count} x {spec.length} values to {output}", file=sys.stderr)
    else:
        # A progress bar swaps sys.stdout once it starts, so it is looked up for each line.
        for line in json_lines(spec, vectors()):
            print(line, end="")
    if plot:
        from beltgrade.features.weibull.plots import (  # matplotlib is slow to import
            weibull_figure,
            write_picture,
        )

        figure = weibull_figure(read_image(images[0]), printable(images[0].name), chosen)
        write_picture(figure, plot)
        print(f"Drew {images[0]} in {plot}", file=sys.stderr)
