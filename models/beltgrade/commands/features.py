"""`beltgrade features`."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, cast

import numpy as np
from typer import Argument, Option

from beltgrade.arrays import Floats
from beltgrade.commands.destination import check_destination
from beltgrade.dataset import printable
from beltgrade.errors import BeltgradeError
from beltgrade.features.extractor import Extractor, map_images
from beltgrade.features.presets import PRESETS
from beltgrade.features.spec import FeatureSpec
from beltgrade.features.weibull import TEMPLATES, Template
from beltgrade.files import write_atomically
from beltgrade.images import find_images, read_image
from beltgrade.tables import spreadsheet_safe
from beltgrade.training import spec_for

NPZ_VERSION = 1

Vectors = Iterable[tuple[Path, Floats | None]]  # None: no part was found


def features(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, or folders of them.")],
    preset: Annotated[str, Option(metavar="NAME", help=", ".join(PRESETS))] = "bulk",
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
    writers = {".npz": _as_npz, ".csv": _as_csv, ".jsonl": _as_json_lines}
    if output:
        check_destination(output, writers)
    if plot:
        check_destination(plot, (".png", ".svg", ".pdf"))
    chosen = _templates(templates)
    images = find_images(paths)
    spec = spec_for(preset, images)
    vectors = zip(images, map_images(Extractor(spec).vector, images, "Describing"), strict=True)
    if output:
        write_atomically(output, writers[output.suffix.lower()](spec, vectors))
        print(f"Wrote {len(images)} x {spec.length} values to {output}", file=sys.stderr)
    else:
        # A progress bar swaps sys.stdout once it starts, so it is looked up for each line.
        for line in _json_lines(spec, vectors):
            print(line, end="")
    if plot:
        from beltgrade.plots import picture_bytes, weibull_figure  # matplotlib is slow to import

        figure = weibull_figure(read_image(images[0]), printable(images[0].name), chosen)
        write_atomically(plot, picture_bytes(figure, plot.suffix[1:].lower()))
        print(f"Drew {images[0]} in {plot}", file=sys.stderr)


def _templates(text: str) -> list[Template]:
    names = list(dict.fromkeys(name.strip() for name in text.upper().split(",")))
    if not set(names) <= set(TEMPLATES):
        raise BeltgradeError(f"--templates takes names from T1 to T6, such as T1,T5, not {text!r}")
    return cast(list[Template], names)


def _digits(vector: Floats) -> list[str]:
    """The shortest text that reads back as the same float32."""
    return [str(value) for value in vector]


def _json_lines(spec: FeatureSpec, vectors: Vectors) -> Iterator[str]:
    for path, vector in vectors:
        values = None if vector is None else list(map(float, _digits(vector)))
        record = {"file": str(path), "fingerprint": spec.fingerprint, "vector": values}
        yield json.dumps(record) + "\n"


def _as_json_lines(spec: FeatureSpec, vectors: Vectors) -> bytes:
    return "".join(_json_lines(spec, vectors)).encode()


def _as_csv(spec: FeatureSpec, vectors: Vectors) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["file", "fingerprint", *spec.column_names])
    for path, vector in vectors:
        values = [""] * spec.length if vector is None else _digits(vector)
        writer.writerow([spreadsheet_safe(str(path)), spec.fingerprint, *values])
    return text.getvalue().encode(errors="surrogateescape")


def _as_npz(spec: FeatureSpec, vectors: Vectors) -> bytes:
    paths, rows = zip(*vectors, strict=True)
    no_part = np.full(spec.length, np.nan, np.float32)
    archive = io.BytesIO()
    np.savez(
        archive,
        version=NPZ_VERSION,
        fingerprint=spec.fingerprint,
        spec=spec.model_dump_json(),
        columns=spec.column_names,
        files=list(map(str, paths)),
        vectors=np.stack([no_part if row is None else row for row in rows]),
    )
    return archive.getvalue()
