"""Writing classifiers as ONNX graphs: ``vectors`` (n, d) to ``scores`` (n, c), both float32."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from beltgrade.arrays import Floats
from beltgrade.learners.mars import Mars
from beltgrade.learners.splines import Radial, Splines
from beltgrade.learners.tps import ThinPlateSpline
from beltgrade.model.onnx_classifier import INPUT, OUTPUT

# The onnx package defaults to versions newer than onnxruntime accepts.
IR_VERSION = 8
OPSET = 17


class _Graph:
    """Collects nodes. A value is the name of a node's output, or an array to store."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *values: str | NDArray[Any], **attributes: Any) -> str:
        inputs = [value if isinstance(value, str) else self._store(value) for value in values]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _store(self, array: NDArray[Any]) -> str:
        name = f"constant_{len(self.constants)}"
        kind = np.float32 if array.dtype.kind == "f" else np.int64
        self.constants.append(numpy_helper.from_array(array.astype(kind), name))
        return name

    def finish(self, scores: str, inputs: int, outputs: int) -> bytes:
        graph = helper.make_graph(
            [*self.nodes, helper.make_node("Identity", [scores], [OUTPUT])],
            "beltgrade",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["frames", inputs])],
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["frames", outputs])],
            self.constants,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="beltgrade"
        )
        return bytes(model.SerializeToString())


def splines_graph(splines: Splines) -> bytes:
    graph = _Graph()
    offsets = graph.add("Sub", INPUT, splines.mean)
    points = graph.add("MatMul", offsets, splines.projection)
    for radial in splines.radials:
        points = graph.add("Add", points, _radial(graph, offsets, radial))
    points = graph.add("Min", graph.add("Max", points, splines.low), splines.high)
    both = _tps(graph, points, splines.tps), _mars(graph, points, splines.mars)
    return graph.finish(graph.add("Mean", *both), splines.inputs, splines.outputs)


def pipeline_graph(pipeline: Any) -> bytes:
    """Convert a fitted `classifiers.paper_classifier`; its scores are those of `class_scores`."""
    # Imported here because it takes seconds, and a spline model has no use for it.
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType

    classifier = pipeline[-1]
    options = {"zipmap": False}
    if not hasattr(classifier, "predict_proba"):
        options["raw_scores"] = True
    # The converter reads attributes that scikit-learn has deprecated; users cannot act on that.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        model = convert_sklearn(
            pipeline,
            "beltgrade",
            [(INPUT, FloatTensorType([None, pipeline.n_features_in_]))],
            target_opset={"": OPSET, "ai.onnx.ml": 3},
            options={id(classifier): options},
        )
    labels, scores = model.graph.output
    model.graph.node.append(helper.make_node("Identity", [scores.name], [OUTPUT]))
    scores.name = OUTPUT
    model.graph.output.remove(labels)
    model.ir_version = IR_VERSION
    return bytes(model.SerializeToString())


def _squared_distances(graph: _Graph, points: str, centres: Floats) -> str:
    # Differences, not the expanded square, which would lose too much in float32.
    offsets = graph.add("Sub", graph.add("Unsqueeze", points, np.array([1])), centres)
    return graph.add("ReduceSumSquare", offsets, axes=[2], keepdims=0)


def _radial(graph: _Graph, offsets: str, radial: Radial) -> str:
    read = graph.add("Gather", offsets, radial.columns, axis=1)
    inside = graph.add("Min", graph.add("Max", read, radial.bounds[0]), radial.bounds[1])
    points = graph.add("MatMul", inside, radial.projection)
    falls = _squared_distances(graph, points, radial.centres)
    if radial.power == 1:
        falls = graph.add("Sqrt", falls)
    return graph.add("MatMul", graph.add("Exp", graph.add("Neg", falls)), radial.weights)


def _tps(graph: _Graph, points: str, tps: ThinPlateSpline) -> str:
    squares = _squared_distances(graph, points, tps.centres)
    logs = graph.add("Log", graph.add("Max", squares, np.array(1e-30)))
    bent = graph.add("MatMul", graph.add("Mul", squares, logs), tps.bends / 2)
    return graph.add("Add", bent, graph.add("Gemm", points, tps.slopes, tps.intercept))


def _mars(graph: _Graph, points: str, mars: Mars) -> str:
    signs, floors = mars.ramps
    offsets = graph.add("Sub", graph.add("Gather", points, mars.variables, axis=1), mars.knots)
    factors = graph.add("Max", graph.add("Mul", offsets, signs), floors)
    basis = graph.add("ReduceProd", factors, axes=[2], keepdims=0)
    return graph.add("MatMul", basis, mars.coefficients)
