"""Small synthetic products for the library's tests."""

import numpy as np
from PIL import Image
from scipy import ndimage


def texture(grain_px, seed, shape=(64, 128)):
    """Bright blobs of about this size on a dark belt, with sensor noise."""
    rng = np.random.default_rng([seed, round(100 * grain_px)])
    field = ndimage.gaussian_filter(rng.normal(size=shape), grain_px)
    scene = ndimage.gaussian_filter(np.where(field > 0, 190.0, 30.0), 0.7)
    return (scene + rng.normal(0, 1.5, shape)).round().clip(0, 255).astype(np.uint8)


def save_textures(folder, grain_px, count, first_seed=0):
    folder.mkdir(parents=True)
    for seed in range(first_seed, first_seed + count):
        Image.fromarray(texture(grain_px, seed)).save(folder / f"{seed}.png")


class Belt:
    """Descriptions whose class signal lies along a quiet direction among loud, correlated ones."""

    def __init__(self, seed, features=30, separation=4.2):
        self.rng = np.random.default_rng(seed)
        turn = np.linalg.qr(self.rng.normal(size=(features, features)))[0]
        self.mixing = np.geomspace(0.01, 1, features)[:, None] * turn
        self.shift = np.zeros(features)
        self.shift[:4] = separation / 2

    def frames(self, *counts):
        """(descriptions, classes): counts[k] frames of class k, each with 16 sub-images."""
        classes = np.repeat(np.arange(len(counts)), counts)
        tiles = 4 * self.rng.normal(size=(len(classes), 16, len(self.shift)))
        centres = [np.roll(self.shift, 4 * k - 4) * (k > 0) for k in range(len(counts))]
        tiles += np.array(centres)[classes, None]
        rows = np.concatenate([tiles.mean(axis=1, keepdims=True), tiles], axis=1)
        return list(rows @ self.mixing), classes


def small_network(nodes=None, shape=("n", 3, "h", "w"), seed=0, bare=False, **constants):
    """An ONNX convolution from "image" to "maps", then `nodes` to "out". Constants are shapes."""
    from onnx import TensorProto, helper, numpy_helper

    rng = np.random.default_rng(seed)
    stem = [
        helper.make_node("Conv", ["image", "filters"], ["sums"], strides=[4, 4]),
        helper.make_node("Relu", ["sums"], ["maps"]),
    ]
    graph = helper.make_graph(
        stem * (not bare) + (nodes or [helper.make_node("Identity", ["maps"], ["out"])]),
        "network",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(rng.normal(0, 0.2, size).astype(np.float32), name)
            for name, size in ({"filters": (8, 3, 4, 4)} | constants).items()
        ],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
