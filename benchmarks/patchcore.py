"""The work of PatchCore on ResNet-18, in onnxruntime on one thread. It is only for timing.

The weights and the coreset are random, which does not change the time. Batch normalisation is
folded into the convolutions, as an export does.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from beltgrade.model.onnx_export import IR_VERSION, OPSET
from benchmarks.peer import peer_session

CORESET = 2000


def patchcore(tensor):
    """A function that gives the image's score: its patches' greatest distance from the coreset."""
    rng, nodes, constants = np.random.default_rng(0), [], []

    def add(operator, *values, **attributes):
        names = []
        for value in values:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(value, f"constant_{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(operator, names, [f"value_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def window(side, stride):
        return {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}

    def convolve(x, inputs, outputs, side, stride=1):
        weights = rng.standard_normal((outputs, inputs, side, side), np.float32)
        weights /= side * inputs**0.5
        return add("Conv", x, weights, np.zeros(outputs, np.float32), **window(side, stride))

    def block(x, inputs, outputs):
        stride = outputs // inputs
        y = convolve(add("Relu", convolve(x, inputs, outputs, 3, stride)), outputs, outputs, 3)
        return add("Relu", add("Add", y, convolve(x, inputs, outputs, 1, 2) if stride > 1 else x))

    stem = add("MaxPool", add("Relu", convolve("image", 3, 64, 7, 2)), **window(3, 2))
    first = block(block(stem, 64, 64), 64, 64)
    second = block(block(first, 64, 128), 128, 128)
    third = block(block(second, 128, 256), 256, 256)
    fine, coarse = (add("AveragePool", x, **window(3, 1)) for x in (second, third))
    coarse = add("Resize", coarse, "", np.float32([1, 1, 2, 2]))
    patches = add("Reshape", add("Concat", fine, coarse, axis=1), np.int64([384, -1]))
    coreset = rng.standard_normal((CORESET, 384), np.float32)
    partial = add("Gemm", -2 * coreset, patches, np.square(coreset).sum(axis=1, keepdims=True))
    nearest = add("ReduceMin", partial, axes=[0])
    score = add("ReduceMax", add("Add", nearest, add("ReduceSumSquare", patches, axes=[0])))
    graph = helper.make_graph(
        nodes,
        "patchcore",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, tensor.shape)],
        [helper.make_tensor_value_info(score, TensorProto.FLOAT, None)],
        constants,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)
    session = peer_session(model.SerializeToString())
    return lambda: session.run(None, {"image": tensor})
