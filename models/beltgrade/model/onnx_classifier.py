"""Running a classifier that is an ONNX graph. This needs onnxruntime, and not the onnx package."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.errors import BeltgradeError
from beltgrade.model.onnx_limits import (
    MAX_MEMORY_BYTES,
    MAX_RUN_S,
    Watchdog,
    check_graph,
    limit_memory,
    message_type,
)

INPUT = "vectors"
OUTPUT = "scores"

# ONNX has no checksum of its own, and a flipped bit in a weight would load without complaint.
_CHECKSUM = "beltgrade.sha256"
_ROWS_AT_ONCE = 32  # so that a long list of vectors stays within the limits
_SILENT = 4  # a log level. Failures are raised, so they need not be printed too.
_WATCHDOG = Watchdog()


class OnnxClassifier:
    """A graph from float32 ``vectors`` (n, d) to ``scores`` (n, c), tried once as it loads."""

    def __init__(self, graph: bytes) -> None:
        self.graph = graph
        body, self.metadata = _split(graph)
        checksum = self.metadata.pop(_CHECKSUM, None)
        if checksum not in (None, _checksum(body, self.metadata)):
            raise BeltgradeError("the ONNX graph does not match its checksum")
        runtime = _runtime()
        limit_memory(runtime)
        try:
            check_graph(graph, INPUT)
            self._session = runtime.InferenceSession(
                graph, _options(runtime), ["CPUExecutionProvider"], enable_fallback=False
            )
            (source,) = self._session.get_inputs()
            self.inputs = int(source.shape[1])
            trial = self.decide(np.zeros((2, self.inputs), np.float32))
        except BeltgradeError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise BeltgradeError(
                f"the ONNX graph is not one that onnxruntime {runtime.__version__} can run "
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
        scores = np.concatenate([self._run(vectors[at : at + _ROWS_AT_ONCE]) for at in starts])
        if not np.isfinite(scores).all():  # NaN would pass for the first class
            raise BeltgradeError("the ONNX graph's scores are not numbers; train the model again")
        return np.asarray(scores, np.float64)

    def _run(self, vectors: Floats) -> Any:
        options, given = _runtime().RunOptions(), {INPUT: np.asarray(vectors, np.float32)}
        options.log_severity_level = _SILENT
        try:
            with _WATCHDOG.watching(options):
                return self._session.run([OUTPUT], given, options)[0]
        except Exception as error:
            if options.terminate or "memory" in str(error):
                raise BeltgradeError(
                    f"the ONNX graph needs more than {MAX_RUN_S:g} s or "
                    f"{MAX_MEMORY_BYTES >> 20} MB; train the model again"
                ) from error
            raise


def with_metadata(graph: bytes, entries: Mapping[str, str]) -> bytes:
    """Set entries of the graph's ``metadata_props``, and seal the whole with a checksum."""
    body, metadata = _split(graph)
    metadata.pop(_CHECKSUM, None)
    metadata |= entries
    metadata[_CHECKSUM] = _checksum(body, metadata)
    pairs = [{"key": key, "value": value} for key, value in metadata.items()]
    # Protocol buffers that are written one after the other read as one.
    return body + bytes(message_type("Envelope")(metadata_props=pairs).SerializeToString())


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


def _options(runtime: Any) -> Any:
    options = runtime.SessionOptions()
    # Idle worker threads would spin on a core that the camera loop needs.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A model is one file. Weights said to be in other files are sought where no file can be.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    # Optimising would compute parts of the graph as it loads, outside the limits.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _SILENT
    return options


@cache
def _runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if "onnxruntime" not in sys.modules:
        # A build for a newer processor dies of SIGILL on import, which must not be our death.
        command = [sys.executable, "-P", "-c", "import onnxruntime"]
        if status := subprocess.run(command, capture_output=True, check=False).returncode:
            cause = signal.strsignal(-status) if status < 0 else "the import fails"
            raise BeltgradeError(
                f"onnxruntime does not work on this machine ({cause}); "
                "install another release of it, or use the model that was exported"
            )
    import onnxruntime

    return onnxruntime
