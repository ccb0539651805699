"""The network that beltgrade is compared with: MobileNetV3-small in onnxruntime, on one thread."""

from pathlib import Path

import numpy as np
import onnxruntime

from beltgrade.arrays import Floats, Pixels
from benchmarks.timing import NETWORK

# It was trained on ImageNet, normalised by these.
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def peer_session(network: Path | bytes = NETWORK) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])


def peer_input(frame: Pixels) -> Floats:
    """The frame at its full size, as the (1, 3, height, width) array for the input `image`."""
    scaled = (np.atleast_3d(frame) / np.float32(255) - _MEAN) / _DEVIATION
    return np.ascontiguousarray(scaled.transpose(2, 0, 1)[None])


def peer_embedding(session: onnxruntime.InferenceSession, frame: Pixels) -> Floats:
    (embedding,) = session.run(None, {"image": peer_input(frame)})
    return embedding[0]
