"""Reading a pretrained network, as exporters write it, for use as a backbone."""

import io
import os
from pathlib import Path
from typing import TypeAlias

from beltgrade.errors import BeltgradeError
from beltgrade.features.descriptors.backbone import Backbone
from beltgrade.features.descriptors.network import MAX_NETWORK_BYTES, MAX_VALUES
from beltgrade.model.onnx_limits import message_type

BackboneSource: TypeAlias = str | os.PathLike[str] | Backbone

_ONNX_START = b"\x08"  # its IR version field
_EXTERNAL = 1  # the `data_location` of a tensor in another file
_INNER_STAGES = 3
_COLOURS = 3  # a filter that reads no more channels reads the image
_INNER = "beltgrade.inner"  # starts the names of the values that are added to a graph


def read_backbone(source: BackboneSource) -> Backbone:
    if isinstance(source, Backbone):
        return source
    path = Path(source)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_NETWORK_BYTES + 1)
    except OSError as error:
        raise BeltgradeError(f"cannot read the network {path}: {error.strerror}") from error
    return parse_backbone(data, str(path), path.parent)


def parse_backbone(data: bytes, name: str, folder: Path | None = None) -> Backbone:
    """Weights that the graph keeps in files of their own are sought in `folder`, if it is given."""
    try:
        if not data.startswith(_ONNX_START):
            raise BeltgradeError("it is not an ONNX file; export the network as ONNX")
        plain = data if len(data) > MAX_NETWORK_BYTES else _plain(data, folder)
        backbone = Backbone.of(plain)
        tapped, inner = _with_inner_maps(plain, MAX_VALUES - backbone.values)
        return Backbone.of(tapped, inner) if inner else backbone
    except BeltgradeError as error:
        raise BeltgradeError(f"{name} cannot be a backbone: {error}") from error


def _plain(data: bytes, folder: Path | None) -> bytes:
    """The graph with its weights inside, and without a last softmax, which hides all but a few."""
    try:
        outline = message_type("Model").FromString(data)
        graph = outline.graph
        apart = any(tensor.data_location == _EXTERNAL for tensor in graph.initializer)
        ends = {output.name for output in graph.output}
        last = [
            k for k, n in enumerate(graph.node) if n.op_type == "Softmax" and ends & {*n.output}
        ]
        for place in last:
            graph.node[place].op_type = "Identity"
            del graph.node[place].attribute[:]
        data = outline.SerializeToString() if last else data
    except Exception as error:  # protobuf's
        raise BeltgradeError("it is cut short or damaged") from error
    if not apart:
        return data
    if folder is None:
        raise BeltgradeError("its weights are in another file; export it as one file")
    return _with_weights(data, folder)


def _with_inner_maps(data: bytes, room: int) -> tuple[bytes, int]:
    """The graph with more outputs, and how many values those add, which is at most `room`.

    A last layer knows what things are, and the earlier ones what their surfaces are like. So each
    channel's mean and deviation are read where the last few stages end, before a strided filter.
    """
    outline = message_type("Model").FromString(data)
    graph = outline.graph
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    channels: dict[str, int] = {}
    for node in graph.node:
        settings = {attribute.name: attribute for attribute in node.attribute}
        strides = settings["strides"].ints if "strides" in settings else [1]
        if node.op_type == "Conv" and max(strides) > 1 and len(shapes.get(node.input[1], ())) == 4:
            groups = settings["group"].i if "group" in settings else 1
            channels[node.input[0]] = shapes[node.input[1]][1] * groups
    stages = [name for name, count in channels.items() if count > _COLOURS][-_INNER_STAGES:]
    while 2 * sum(channels[name] for name in stages) > room:
        stages.pop(0)
    if any(output.name.startswith(_INNER) for output in graph.output):
        return data, 0
    for number, maps in enumerate(stages):
        mean, offsets, squares, variance, deviation = (f"{_INNER}.{number}.{k}" for k in range(5))
        for operator, inputs, output in (
            ("GlobalAveragePool", [maps], mean),
            ("Sub", [maps, mean], offsets),
            ("Mul", [offsets, offsets], squares),
            ("GlobalAveragePool", [squares], variance),
            ("Sqrt", [variance], deviation),
        ):
            graph.node.add(op_type=operator, input=inputs, output=[output])
        graph.output.add(name=mean)
        graph.output.add(name=deviation)
    return outline.SerializeToString(), 2 * sum(channels[name] for name in stages)


def _with_weights(data: bytes, folder: Path) -> bytes:
    try:
        import onnx  # which a board may lack, and which keeps the search within the folder

        model = onnx.load(io.BytesIO(data), "protobuf", load_external_data=False)
        sizes = (
            onnx.external_data_helper.ExternalDataInfo(t).length for t in model.graph.initializer
        )
        if sum(size or 0 for size in sizes) > MAX_NETWORK_BYTES:
            raise ValueError(f"they are over {MAX_NETWORK_BYTES // 10**6} MB")
        onnx.load_external_data_for_model(model, str(folder))
        return bytes(model.SerializeToString())
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise BeltgradeError(f"its weights in another file cannot be read ({cause})") from error
