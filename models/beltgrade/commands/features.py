"""`beltgrade features`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from beltgrade.commands.options import Images, Preset
from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically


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
    """Print each image's feature vector as a line of JSON."""
    from beltgrade.commands.destination import PICTURES, check_destination
    from beltgrade.features.extractor import Extractor, map_images
    from beltgrade.features.weibull import TEMPLATES
    from beltgrade.images import read_image
    from beltgrade.io.image_files import find_images, printable
    from beltgrade.io.vector_files import WRITERS, json_lines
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
    images = find_images(paths)
    spec = spec_for(preset, images)
    vectors = zip(images, map_images(Extractor(spec).vector, images, "Describing"), strict=True)
    if output:
        write_atomically(output, WRITERS[output.suffix.lower()](spec, vectors))
        print(f"Wrote {len(images)} x {spec.length} values to {output}", file=sys.stderr)
    else:
        # A progress bar swaps sys.stdout once it starts, so it is looked up for each line.
        for line in json_lines(spec, vectors):
            print(line, end="")
    if plot:
        from beltgrade.features.weibull.plots import (  # matplotlib is slow to import
            weibull_figure,
            write_picture,
        )

        figure = weibull_figure(read_image(images[0]), printable(images[0].name), chosen)
        write_picture(figure, plot)
        print(f"Drew {images[0]} in {plot}", file=sys.stderr)
