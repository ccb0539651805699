"""Bounding the time and memory that an ONNX graph may take, without the onnx package.

A graph is a program. Its values share an arena of fixed size, and a run that lasts too long is
stopped between two operators. `check_graph` admits only operators that those two limits hold.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from beltgrade.errors import BeltgradeError

MAX_MEMORY_BYTES = 256 * 2**20  # for all the graphs in a process together
MAX_RUN_S = 3.0
MAX_NODES = 20_000

# Each costs its stored size for every row that it is given, so it may be given only the frames.
_CLASSIFIERS = {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"}
_SCALING = {"Add", "Cast", "Identity", "Mul", "Scaler"}
_OPERATORS = {
    *_CLASSIFIERS,
    *_SCALING,
    *("Abs", "Div", "Equal", "Exp", "Less", "Log", "Max", "Mean", "Min", "Neg", "Pow", "Sqrt"),
    *("ArgMax", "Gemm", "MatMul", "Normalizer", "Sigmoid", "Softmax", "Sub", "Sum", "TopK"),
    *("ReduceLogSumExp", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Scan"),
    *("Expand", "ReduceMax", "ReduceMin", "Relu", "Tanh"),
    *("ArrayFeatureExtractor", "Concat", "Flatten", "Gather", "Reshape", "Transpose", "Unsqueeze"),
}
# A backbone may use these too. The windowed ones read a number of values for each that they
# write, and `_MAX_WINDOW` bounds that. The rest cost no more than the values that they hold.
_WINDOWED = {"Conv", "AveragePool", "MaxPool", "LRN"}
_KEEP_SHAPE = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"}
_BACKBONE_OPERATORS = (_OPERATORS - _CLASSIFIERS - {"Scan"}) | {
    *_WINDOWED,
    *_KEEP_SHAPE,
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization"),
    *("Clip", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu"),
    *("GlobalAveragePool", "GlobalMaxPool", "LogSoftmax", "ReduceL2", "Selu", "Softplus"),
    *("Constant", "ConstantOfShape", "Dropout", "Pad", "Resize", "Shape", "Slice", "Split"),
    *("Ceil", "Floor", "Greater", "Mod", "Not", "Range", "Reciprocal", "Squeeze", "Where"),
}
_MAX_WINDOW = 8192  # ResNet's largest is 4,608
_TEXT_ATTRIBUTES = {"classlabels_strings", "value_string", "value_strings", "sparse_value"}
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_TEXT = 8  # the data type of a tensor of strings, which live outside the arena
_TICK_S = 0.25

# The few fields of onnx.proto that are read here: (name, number, type, whether repeated).
_SCHEMA = {
    "Envelope": [("metadata_props", 14, "Pair", True)],
    "Carrier": [("network", 20_001, "bytes", False)],
    "Pair": [("key", 1, "string", False), ("value", 2, "string", False)],
    "Model": [("graph", 7, "Graph", False), ("functions", 25, "bytes", True)],
    "Graph": [
        ("node", 1, "Node", True),
        ("initializer", 5, "Tensor", True),
        ("input", 11, "Value", True),
        ("output", 12, "Value", True),
        ("sparse_initializer", 15, "bytes", True),
    ],
    "Value": [("name", 1, "string", False)],
    "Node": [
        ("input", 1, "string", True),
        ("output", 2, "string", True),
        ("op_type", 4, "string", False),
        ("attribute", 5, "Attribute", True),
        ("domain", 7, "string", False),
    ],
    "Attribute": [
        ("name", 1, "string", False),
        ("i", 3, "int64", False),
        ("t", 5, "Tensor", False),
        ("g", 6, "Graph", False),
        ("ints", 8, "int64", True),
    ],
    "Tensor": [
        ("dims", 1, "int64", True),
        ("data_type", 2, "int32", False),
        ("name", 8, "string", False),
        ("data_location", 14, "int32", False),
    ],
}


@cache
def message_type(name: str) -> Any:
    """A protocol buffer class of `_SCHEMA`. Fields that it lacks pass through untouched."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="outline.proto", syntax="proto2")
    for message, fields in _SCHEMA.items():
        declared = file.message_type.add(name=message)
        for field_name, number, kind, repeated in fields:
            field = declared.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _SCHEMA:
                field.type_name = f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def input_names(data: bytes) -> list[str]:
    """Older exporters list the weights among the inputs, and those are left out."""
    graph = message_type("Model").FromString(data).graph
    stored = {tensor.name for tensor in graph.initializer}
    return [value.name for value in graph.input if value.name not in stored]


def check_graph(data: bytes, source: str, backbone: bool = False) -> None:
    """Refuse what the limits would not hold. `source` names the graph's input."""
    model = message_type("Model").FromString(data)
    allowed = _BACKBONE_OPERATORS if backbone else _OPERATORS
    problems = iter(["functions"]) if model.functions else _problems(model.graph, {source}, allowed)
    for count, problem in enumerate(problems):
        if problem or count >= MAX_NODES:
            problem = problem or f"more than {MAX_NODES:,} operators"
            raise BeltgradeError(f"the ONNX graph has {problem}, whose cost cannot be limited")


def _problems(graph: Any, per_frame: set[str], allowed: set[str]) -> Iterator[str | None]:
    """For each operator, what is wrong with it. `per_frame` names values with a row a frame."""
    if graph.sparse_initializer or any(one.data_type == _TEXT for one in graph.initializer):
        yield "sparse or text constants"
    flat = {one.name for one in graph.initializer if len(one.dims) <= 1}
    shapes = {one.name: tuple(one.dims) for one in graph.initializer}  # of the stored values
    for node in graph.node:
        scaled = all(name in per_frame or name in flat for name in node.input)
        if node.op_type not in allowed or node.domain not in _DOMAINS:
            yield f"the operator {node.op_type!r}"
        elif node.op_type in _CLASSIFIERS and not scaled:
            yield "a classifier of something other than the vectors"
        elif any(map(_makes_text, node.attribute)):
            yield "text labels or values"
        elif node.op_type in _WINDOWED and _window(node, shapes) > _MAX_WINDOW:
            yield f"a {node.op_type} whose window is computed, or over {_MAX_WINDOW:,} values"
        else:
            yield None
        if scaled and node.op_type in _SCALING:
            per_frame.update(node.output)
        if node.op_type in _KEEP_SHAPE and node.input and node.input[0] in shapes:
            shapes |= dict.fromkeys(node.output, shapes[node.input[0]])
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.name == "value":
                shapes |= dict.fromkeys(node.output, tuple(attribute.t.dims))
            yield from _problems(attribute.g, set(), allowed)


def _makes_text(attribute: Any) -> bool:
    cast = attribute.name == "to" and attribute.i == _TEXT
    return cast or attribute.name in _TEXT_ATTRIBUTES or attribute.t.data_type == _TEXT


def _window(node: Any, shapes: dict[str, tuple[int, ...]]) -> float:
    """How many values the operator reads for each that it writes."""
    if node.op_type == "Conv":
        weights = shapes.get(node.input[1]) if len(node.input) > 1 else None
        return math.inf if weights is None else math.prod(weights[1:])
    sides = (a.ints or [a.i] for a in node.attribute if a.name in ("kernel_shape", "size"))
    return max(map(math.prod, sides), default=math.inf)


@cache
def limit_memory(runtime: Any) -> None:
    """Make the arena that sessions use if they set `session.use_env_allocators`."""
    kind = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = runtime.OrtMemoryInfo("Cpu", kind, 0, runtime.OrtMemType.DEFAULT)
    runtime.create_and_register_allocator(
        memory, runtime.OrtArenaCfg({"max_mem": MAX_MEMORY_BYTES})
    )


class Watchdog:
    """Stops runs that take too long. One thread serves all, as starting one costs more than a run.

    It counts its own ticks, so a process that was suspended does not blame the graph.
    """

    def __init__(self) -> None:
        self._ticks: dict[Any, int] = {}  # by each run's options
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @contextmanager
    def watching(self, run_options: Any) -> Iterator[None]:
        with self._lock:
            self._ticks[run_options] = 0
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._watch, name="onnx", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                del self._ticks[run_options]

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_S)
            with self._lock:
                for run_options in self._ticks:
                    self._ticks[run_options] += 1
                    run_options.terminate = self._ticks[run_options] * _TICK_S > MAX_RUN_S
