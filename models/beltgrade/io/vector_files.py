"""Feature vectors as JSON Lines, CSV or NumPy's .npz."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.features.spec import FeatureSpec
from beltgrade.io.tables import spreadsheet_safe

NPZ_VERSION = 1

Vectors = Iterable[tuple[Path, Floats | None]]  # None: no part was found


def _digits(vector: Floats) -> list[str]:
    """The shortest text that reads back as the same float32."""
    return [str(value) for value in vector]


def json_lines(spec: FeatureSpec, vectors: Vectors) -> Iterator[str]:
    for path, vector in vectors:
        values = None if vector is None else list(map(float, _digits(vector)))
        record = {"file": str(path), "fingerprint": spec.fingerprint, "vector": values}
        yield json.dumps(record) + "\n"


def _as_json_lines(spec: FeatureSpec, vectors: Vectors) -> bytes:
    return "".join(json_lines(spec, vectors)).encode()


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


WRITERS = {".npz": _as_npz, ".csv": _as_csv, ".jsonl": _as_json_lines}
