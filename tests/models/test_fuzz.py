"""Damaged files are refused in one line, and whatever is accepted can be used."""

import hashlib
import io
import json
import math
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from openpyxl import Workbook

from beltgrade.errors import BeltgradeError
from beltgrade.features.spec import FeatureSpec
from beltgrade.images import read_image
from beltgrade.io.dataset import read_dataset
from beltgrade.io.tables import read_table
from beltgrade.model.file import parse_model
from beltgrade.model.geometry import Geometry
from beltgrade.model.onnx_classifier import _split, with_metadata
from beltgrade.selection.costs import Costs
from tests.fuzzing import NUMBERS, fuzz, mutate_bytes, mutate_value

STORED = Path(__file__).parent / "stored"
NATIVE = [path.read_bytes() for path in sorted(STORED.glob("*.model"))]
GRAPHS = [path.read_bytes() for path in sorted(STORED.glob("*.onnx"))]
FRAME = read_image(STORED / "part.png")
INDEX = b'Lots\r\nfile,group\r\ngood/1.png,"lot, 7"\r\n\r\nbad\\2.png,lot 8\r\n3.png,\r\n'

# A warning would be a second line on the user's screen.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:::openpyxl")


def in_one_line(use):
    def checked(case):
        try:
            use(case)
        except BeltgradeError as error:
            assert len(str(error).splitlines()) == 1
            assert len(str(error)) < 1000
            raise

    return checked


@in_one_line
def load_and_grade(data):
    model = parse_model(data)
    try:
        verdict = model.grade(FRAME)
    except BeltgradeError as error:
        # No trial at load can show that a graph's float32 overflows on no frame.
        assert "ONNX graph's scores are not numbers" in str(error)
        raise
    assert verdict.empty or sum(verdict.probabilities) == pytest.approx(1)
    assert all(0 <= share <= 1 for share in (*model.trade_off(0.5), model.scores.balanced_error))


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return packed.getvalue()


def mutate_member(data, rng):
    """Behind the zip's checksums."""
    members = unzipped(data)
    name = rng.choice(list(members))
    return zipped(members | {name: mutate_bytes(members[name], rng)})


def mutated_header(text, rng):
    """Behind the fingerprint too."""
    header = json.loads(text)
    key = rng.choice(["spec"] * 5 + list(header))
    header[key] = mutate_value(header[key], rng)
    try:
        spec = FeatureSpec.model_validate(header["spec"]).model_dump_json()
    except ValueError:
        return json.dumps(header)
    return json.dumps(header | {"fingerprint": hashlib.sha256(spec.encode()).hexdigest()[:16]})


def mutated_array(array, rng):
    array = np.atleast_1d(array).copy()
    with np.errstate(all="ignore"):
        number = np.array(float(rng.choice([n for n in NUMBERS if n != 10**400])))
        match rng.randrange(6):
            case 0:
                return array.astype(rng.choice(["f2", ">f8", "g", "i1", "u8", "?"]))
            case 1:
                return rng.choice([array[1:], array[:0], array.T, array[None], array.repeat(2, 0)])
            case 2:
                return np.full(array.shape, number).astype(array.dtype)
    if array.size:
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size)] = number.astype(array.dtype)
    return array


def mutate_contents(data, rng):
    members = unzipped(data)
    if rng.random() < 0.6:
        return zipped(members | {"header.json": mutated_header(members["header.json"], rng)})
    name, packed = rng.choice([name for name in members if name.endswith(".npy")]), io.BytesIO()
    np.save(packed, mutated_array(np.load(io.BytesIO(members[name])), rng))
    return zipped(members | {name: packed.getvalue()})


def mutate_graph(data, rng):
    """Behind the graph's checksum: its header, a constant, or any bytes of a node."""
    model, header = onnx.load_from_string(data), _split(data)[1]["beltgrade"]
    match rng.randrange(3):
        case 0:
            header = mutated_header(header, rng)
        case 1:
            tensor = rng.choice(model.graph.initializer)
            array = mutated_array(onnx.numpy_helper.to_array(tensor), rng)
            if array.dtype not in (np.longdouble, np.dtype(">f8")):
                tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        case _:
            part = rng.choice([*model.graph.node, *model.graph.input, *model.graph.output])
            try:
                part.CopyFrom(type(part).FromString(mutate_bytes(part.SerializeToString(), rng)))
            except DecodeError:
                return data
    return with_metadata(model.SerializeToString(), {"beltgrade": header})


@pytest.mark.parametrize(
    ("samples", "mutate"),
    [
        (NATIVE + GRAPHS, mutate_bytes),
        (NATIVE, mutate_member),
        (NATIVE, mutate_contents),
        (GRAPHS, mutate_graph),
    ],
    ids=["bytes", "members", "contents", "graph"],
)
def test_a_model_that_loads_also_grades(samples, mutate):
    assert fuzz(load_and_grade, samples, mutate, cases=120)


def workbook():
    book, packed = Workbook(), io.BytesIO()
    for row in (["Lots"], ["file", "group"], ["good/1.png", 7], ["3.png", date(2024, 5, 1)]):
        book.active.append(row)
    book.save(packed)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("sample", "mutate"),
    [(INDEX, mutate_bytes), (workbook(), mutate_bytes), (workbook(), mutate_member)],
    ids=["csv", "xlsx", "sheets"],
)
def test_tables(sample, mutate):
    read = in_one_line(lambda data: read_table(data, "table", ["file"], ["group"]))
    assert fuzz(read, [sample], mutate, cases=150)


def test_the_index(tmp_path):
    for name in ("good/1.png", "bad/2.png", "bad/3.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    @in_one_line
    def read(data):
        (tmp_path / "index.csv").write_bytes(data)
        assert len(read_dataset(tmp_path).groups) == 3

    assert fuzz(read, [INDEX, INDEX.replace(b",", b";")], cases=300)
    assert fuzz(
        read, [INDEX], lambda *_: b"file,group\n" + b"a/" * 60_000 + b"bad/2.png,b", cases=1
    )


def mutate_json(data, rng):
    return json.dumps(mutate_value(json.loads(data), rng)).encode()


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_json])
def test_cost_files(mutate, tmp_path):
    @in_one_line
    def read(data):
        (tmp_path / "costs.json").write_bytes(data)
        costs = Costs.read(tmp_path / "costs.json")
        names = [name for each in costs.passes for name in each.alone_ms]
        assert 0 < costs.features_ms(names[::2]) + costs.verdict_ms < math.inf

    assert fuzz(read, [(STORED / "costs-1.json").read_bytes()], mutate)


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_json])
def test_geometry_files(mutate, tmp_path):
    @in_one_line
    def read(data):
        (tmp_path / "geometry.json").write_bytes(data)
        Geometry.of_folder(tmp_path)

    sample = Geometry(tile_size_px=(64, 128), mm_per_px=0.2, correction="dark")
    assert fuzz(read, [sample.model_dump_json().encode()], mutate)
