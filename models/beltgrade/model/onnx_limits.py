"""Bounding the time and memory that an ONNX graph may take, without the onnx package.

A graph is a program. Its values share an arena of fixed size, and a run that lasts too long is
stopped between two operators. `check_graph` admits only operators that those two limits hold.
"""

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
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_TEXT = 8  # the data type of a tensor of strings, which live outside the arena
_TICK_S = 0.25

# The few fields of onnx.proto that are read here: (name, number, type, whether repeated).
_SCHEMA = {
    "Envelope": [("metadata_props", 14, "Pair", True)],
    "Pair": [("key", 1, "string", False), ("value", 2, "string", False)],
    "Model": [("graph", 7, "Graph", False), ("functions", 25, "bytes", True)],
    "Graph": [
        ("node", 1, "Node", True),
        ("initializer", 5, "Tensor", True),
        ("sparse_initializer", 15, "bytes", True),
    ],
    "Node": [
        ("input", 1, "string", True),
        ("output", 2, "string", True),
        ("op_type", 4, "string", False),
        ("attribute", 5, "Attribute", True),
        ("domain", 7, "string", False),
    ],
    "Attribute": [("name", 1, "string", False), ("g", 6, "Graph", False)],
    "Tensor": [
        ("dims", 1, "int64", True),
        ("data_type", 2, "int32", False),
        ("name", 8, "string", False),
    ],
}


@cache
def message_type(name: str) -> Any:
    """A protocol buffer class of `_SCHEMA`. Fields that it lacks pass through untouched."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="outline.proto", syntax="proto3")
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


def check_graph(data: bytes, source: str) -> None:
    """Refuse what the limits would not hold. `source` names the graph's input."""
    model = message_type("Model").FromString(data)
    problems = iter(["functions"]) if model.functions else _problems(model.graph, {source})
    for count, problem in enumerate(problems):
        if problem or count >= MAX_NODES:
            problem = problem or f"more than {MAX_NODES:,} operators"
            raise BeltgradeError(f"the ONNX graph has {problem}, whose cost cannot be limited")


def _problems(graph: Any, per_frame: set[str]) -> Iterator[str | None]:
    """For each operator, what is wrong with it. `per_frame` names values with a row a frame."""
    if graph.sparse_initializer or any(one.data_type == _TEXT for one in graph.initializer):
        yield "sparse or text constants"
    flat = {one.name for one in graph.initializer if len(one.dims) <= 1}
    for node in graph.node:
        scaled = all(name in per_frame or name in flat for name in node.input)
        if node.op_type not in _OPERATORS or node.domain not in _DOMAINS:
            yield f"the operator {node.op_type!r}"
        elif node.op_type in _CLASSIFIERS and not scaled:
            yield "a classifier of something other than the vectors"
        elif any(attribute.name == "classlabels_strings" for attribute in node.attribute):
            yield "text labels"
        else:
            yield None
        if scaled and node.op_type in _SCALING:
            per_frame.update(node.output)
        for attribute in node.attribute:
            yield from _problems(attribute.g, set())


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
