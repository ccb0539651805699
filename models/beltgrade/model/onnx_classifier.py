"""Running a classifier that is an ONNX graph. This needs onnxruntime, and not the onnx package."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.errors import BeltgradeError
from beltgrade.model.onnx_limits import message_type
from beltgrade.model.onnx_session import Session, runtime

INPUT = "vectors"
OUTPUT = "scores"

# ONNX has no checksum of its own, and a flipped bit in a weight would load without complaint.
_CHECKSUM = "beltgrade.sha256"
_ROWS_AT_ONCE = 32  # so that a long list of vectors stays within the limits


class OnnxClassifier:
    """A graph from float32 ``vectors`` (n, d) to ``scores`` (n, c), tried once as it loads."""

    def __init__(self, graph: bytes) -> None:
        self.graph = graph
        body, self.metadata = _split(graph)
        checksum = self.metadata.pop(_CHECKSUM, None)
        if checksum not in (None, _checksum(body, self.metadata)):
            raise BeltgradeError("the ONNX graph does not match its checksum")
        try:
            self._session = Session(graph, INPUT)
            (source,) = self._session.inputs
            self.inputs = int(source.shape[1])
            trial = self.decide(np.zeros((2, self.inputs), np.float32))
        except BeltgradeError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise BeltgradeError(
                f"the ONNX graph is not one that onnxruntime {runtime().__version__} can run "
                f"from {INPUT!r} to {OUTPUT!r} with no other file"
            ) from error
        if trial.ndim != 2 or len(trial) != 2:
            raise BeltgradeError("the ONNX graph does not give a row of scores per vector")
        self.outputs = int(trial.shape[1])

    def decide(self, vectors: Floats) -> Floats:
        """Map feature vectors (n, d) to one score per class (n, c)."""
        if not len(vectors):  # some operators refuse an empty batch
            return np.empty((0, self.outputs))
        starts = range(0, len(vectors), _ROWS_AT_ONCE)
        batches = (vectors[at : at + _ROWS_AT_ONCE] for at in starts)
        scores = np.concatenate([self._session.run(batch, [OUTPUT])[0] for batch in batches])
        if not np.isfinite(scores).all():  # NaN would pass for the first class
            raise BeltgradeError("the ONNX graph's scores are not numbers; train the model again")
        return np.asarray(scores, np.float64)


def with_metadata(graph: bytes, entries: Mapping[str, str]) -> bytes:
    """Set entries of the graph's ``metadata_props``, and seal the whole with a checksum."""
    body, metadata = _split(graph)
    metadata.pop(_CHECKSUM, None)
    metadata |= entries
    metadata[_CHECKSUM] = _checksum(body, metadata)
    pairs = [{"key": key, "value": value} for key, value in metadata.items()]
    # Protocol buffers that are written one after the other read as one.
    return body + bytes(message_type("Envelope")(metadata_props=pairs).SerializeToString())


def with_network(graph: bytes, network: bytes) -> bytes:
    """Add a backbone's network in a field that other tools skip. As metadata it would be text."""
    return graph + bytes(message_type("Carrier")(network=network).SerializeToString())


def without_network(data: bytes) -> tuple[bytes, bytes]:
    """The graph and the network that `with_network` joined. The header has the network's hash."""
    carrier = message_type("Carrier").FromString(data)
    network = carrier.network
    carrier.ClearField("network")
    return carrier.SerializeToString(), network


def _checksum(body: bytes, metadata: Mapping[str, str]) -> str:
    return hashlib.sha256(body + json.dumps(metadata, sort_keys=True).encode()).hexdigest()


def _split(graph: bytes) -> tuple[bytes, dict[str, str]]:
    """Separate a graph's metadata from the rest of its bytes."""
    from google.protobuf.message import DecodeError

    try:
        envelope = message_type("Envelope").FromString(graph)
    except DecodeError as error:
        raise BeltgradeError("the ONNX graph is cut short or damaged") from error
    metadata = {pair.key: pair.value for pair in envelope.metadata_props}
    envelope.ClearField("metadata_props")
    return envelope.SerializeToString(), metadata
