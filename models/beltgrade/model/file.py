"""Models as data: a zip of JSON and arrays, or ONNX. docs/reference/model-file.md has both."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade.io.files import write_atomically
from beltgrade.learners.splines import Splines
from beltgrade.model.grading import Model
from beltgrade.model.header import Header
from beltgrade.model.onnx_classifier import (
    OnnxClassifier,
    with_metadata,
    with_network,
    without_network,
)
from beltgrade.model.onnx_session import NewerOnnxError

FORMAT_VERSION = 2
MAX_MODEL_BYTES = 64 * 2**20  # unpacked

_HEADER = "header.json"
_NETWORK = "backbone.onnx"
_ONNX_HEADER = "beltgrade"
_ZIP_START, _ONNX_START = b"PK\x03\x04", b"\x08"  # ONNX opens with its IR version field


class _NewerFormatError(Exception):
    pass


def read_model(path: str | os.PathLike[str]) -> Model:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_MODEL_BYTES + 1)
    except OSError as error:
        raise BeltgradeError(f"cannot read the model {path}: {error.strerror}") from error
    return parse_model(data, str(path))


def write_model(model: Model, path: Path) -> None:
    write_atomically(path, model_bytes(model))


def parse_model(data: bytes, name: str = "model") -> Model:
    if len(data) > MAX_MODEL_BYTES or not data.startswith((_ZIP_START, _ONNX_START)):
        raise BeltgradeError(f"{name} is not a model file; `beltgrade train` makes one")
    try:
        model = _parse_zip(data) if data.startswith(_ZIP_START) else _parse_onnx(data)
        _try_out(model)
    except _NewerFormatError as error:
        raise BeltgradeError(
            f"{name} has model format {error}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade beltgrade"
        ) from error
    except NewerOnnxError as error:
        raise BeltgradeError(f"{name}: {error}") from error
    except Exception as error:  # zipfile, zlib, json and numpy each have their own errors
        cause = first_problem(error) if isinstance(error, ValidationError) else str(error)
        cause = " ".join(cause.split())[:200] or type(error).__name__
        raise BeltgradeError(f"{name} is damaged ({cause}); copy or train it again") from error
    return model


def model_bytes(model: Model) -> bytes:
    """The same model always gives the same bytes, so its hash can name it."""
    fields = model.header.model_dump(mode="json")
    marks = {"format": FORMAT_VERSION, "fingerprint": model.spec.fingerprint}
    header = json.dumps(marks | fields, separators=(",", ":"))
    network = backbone.network.graph if (backbone := model.spec.backbone) else b""
    if isinstance(model.classifier, OnnxClassifier):
        graph = with_metadata(model.classifier.graph, {_ONNX_HEADER: header})
        return with_network(graph, network) if network else graph
    if not isinstance(model.classifier, Splines):
        raise TypeError("only splines and ONNX graphs can be stored")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header, zipfile.ZIP_DEFLATED)
        for name, array in model.classifier.to_arrays().items():
            member = io.BytesIO()
            np.save(member, np.ascontiguousarray(array), allow_pickle=False)
            archive.writestr(
                zipfile.ZipInfo(f"{name}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED
            )
        if network:  # weights hardly compress
            archive.writestr(zipfile.ZipInfo(_NETWORK), network)
    return packed.getvalue()


def _parse_zip(data: bytes) -> Model:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_MODEL_BYTES >> 20} MB")
        network = archive.read(_NETWORK) if _NETWORK in archive.namelist() else b""
        header = _parse_header(archive.read(_HEADER), network)
        # Reading a member whole is what checks its CRC.
        arrays = {
            name.removesuffix(".npy"): _parse_array(archive.read(name))
            for name in archive.namelist()
            if name.endswith(".npy")
        }
    return Model(header, Splines.from_arrays(arrays))


def _parse_array(data: bytes) -> NDArray[Any]:
    """np.load would first allocate whatever size the array claims to have."""
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    shape, by_column, kind = np.lib.format.read_array_header_1_0(file)
    return np.frombuffer(file.read(), kind).reshape(shape, order="F" if by_column else "C")


def _try_out(model: Model) -> None:
    """Finite weights can still overflow, and a NaN score would pass for the first class."""
    known = model.header.familiarity
    with np.errstate(all="raise", under="ignore"):
        vectors = np.zeros((3, model.spec.length), np.float32)
        vectors[1], vectors[2, known.columns] = 1, known.centres[0]
        verdicts = model.grade_vectors(vectors)
    if not np.isfinite([verdict.probabilities for verdict in verdicts]).all():
        raise ValueError("its scores are not numbers")
    if backbone := model.spec.backbone:
        backbone.try_out()


def _parse_onnx(data: bytes) -> Model:
    graph, network = without_network(data)
    classifier = OnnxClassifier(graph)
    if _ONNX_HEADER not in classifier.metadata:
        raise ValueError("it is ONNX, but not from `beltgrade export`")
    return Model(_parse_header(classifier.metadata[_ONNX_HEADER], network), classifier)


def _parse_header(text: str | bytes, network: bytes) -> Header:
    fields = json.loads(text)
    if (version := fields.pop("format")) > FORMAT_VERSION:
        raise _NewerFormatError(version)
    fingerprint = fields.pop("fingerprint")
    fields.setdefault("origin_format", version)
    header = Header.model_validate(fields, context={"network": network})
    if header.spec.fingerprint != fingerprint:
        raise ValueError("its feature spec does not match its fingerprint")
    return header
