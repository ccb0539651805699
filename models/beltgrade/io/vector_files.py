"""Feature vectors as JSON Lines, CSV or NumPy's .npz. Each row is written as it comes."""

import codecs
import csv
import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.features.spec import FeatureSpec
from beltgrade.io.tables import spreadsheet_safe

NPZ_VERSION = 1

_SIDES = ("left", "top", "right", "bottom")


class Vector(NamedTuple):
    """Of an image, or of one object in it."""

    path: Path
    values: Floats | None  # None: no part was found
    box_px: list[int] | None = None


def _digits(vector: Floats) -> list[str]:
    """The shortest text that reads back as the same float32."""
    return [str(value) for value in vector]


def json_lines(spec: FeatureSpec, vectors: Iterable[Vector]) -> Iterator[str]:
    for path, vector, box in vectors:
        values = None if vector is None else list(map(float, _digits(vector)))
        record = {"file": str(path), "fingerprint": spec.fingerprint, "vector": values}
        place = {"box": box and dict(zip(_SIDES, box, strict=True))} if spec.part else {}
        yield json.dumps(record | place) + "\n"


def _write_json_lines(spec: FeatureSpec, vectors: Iterable[Vector], file: BinaryIO) -> None:
    file.writelines(line.encode() for line in json_lines(spec, vectors))


def _write_csv(spec: FeatureSpec, vectors: Iterable[Vector], file: BinaryIO) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file, "surrogateescape"))
    sides = _SIDES if spec.part else ()
    writer.writerow(["file", "fingerprint", *spec.column_names, *sides])
    for path, vector, box in vectors:
        values = [""] * spec.length if vector is None else _digits(vector)
        place = list(map(str, box)) if box else [""] * len(sides)
        writer.writerow([spreadsheet_safe(str(path)), spec.fingerprint, *values, *place])


def _write_npz(spec: FeatureSpec, vectors: Iterable[Vector], file: BinaryIO) -> None:
    files, boxes, no_part = [], [], np.full(spec.length, np.nan)
    # An array begins with its length, so the rows wait beside the output; /tmp may be memory.
    with tempfile.TemporaryFile(dir=Path(file.name).parent) as rows:
        for path, vector, box in vectors:
            files.append(str(path))
            boxes.append(box or [0] * len(_SIDES))
            rows.write(np.asarray(no_part if vector is None else vector, "<f4").tobytes())
        places = {"boxes": boxes} if spec.part else {}
        np.savez(
            file,
            version=NPZ_VERSION,
            fingerprint=spec.fingerprint,
            spec=spec.model_dump_json(),
            columns=spec.column_names,
            files=files,
            **places,  # type: ignore[arg-type]
        )
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(files), spec.length)}
        with (
            zipfile.ZipFile(file, "a") as archive,
            archive.open("vectors.npy", "w", force_zip64=True) as member,
        ):
            np.lib.format.write_array_header_1_0(member, header)
            rows.seek(0)
            shutil.copyfileobj(rows, member)


WRITERS = {".npz": _write_npz, ".csv": _write_csv, ".jsonl": _write_json_lines}
