"""Running an ONNX graph within the limits of onnx_limits.py. This does without the onnx package."""

import os
import re
import signal
import subprocess
import sys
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
)

_SILENT = 4  # a log level. Failures are raised, so they need not be printed too.
_WATCHDOG = Watchdog()
_TOO_NEW = re.compile(r"Unsupported model IR version|Opset \d+ is under development")


class NewerOnnxError(BeltgradeError):
    """The file is sound."""


class Session:
    """A graph with one float32 input. Raises onnxruntime's own errors if that cannot run it."""

    def __init__(self, graph: bytes, source: str, backbone: bool = False) -> None:
        ort = runtime()
        limit_memory(ort)
        check_graph(graph, source, backbone)
        self._source = source
        self._cure = "use a smaller network" if backbone else "train the model again"
        try:
            self._session = ort.InferenceSession(
                graph,
                _options(ort, backbone),
                ["CPUExecutionProvider"],
                enable_fallback=False,
                # It would compute parts of the graph as it loads, outside the limits.
                disabled_optimizers=["ConstantFolding"],
            )
        except Exception as error:
            if _TOO_NEW.search(str(error)):
                raise NewerOnnxError(
                    f"it is from a newer ONNX than onnxruntime {ort.__version__} reads; "
                    "upgrade onnxruntime, or export it again for an older opset"
                ) from error
            raise
        self.inputs = self._session.get_inputs()

    def run(self, values: Floats, outputs: list[str] | None = None) -> list[Any]:
        options = runtime().RunOptions()
        options.log_severity_level = _SILENT
        given = {self._source: np.asarray(values, np.float32)}
        try:
            with _WATCHDOG.watching(options):
                return list(self._session.run(outputs, given, options))
        except Exception as error:
            if options.terminate or "memory" in str(error):
                raise BeltgradeError(
                    f"the ONNX graph needs more than {MAX_RUN_S:g} s or "
                    f"{MAX_MEMORY_BYTES >> 20} MB; {self._cure}"
                ) from error
            raise


def _options(ort: Any, backbone: bool) -> Any:
    options = ort.SessionOptions()
    # Idle worker threads would spin on a core that the camera loop needs.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A model is one file. Weights said to be in other files are sought where no file can be.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    # Fused and reordered convolutions are three times as quick. A classifier gains nothing.
    levels = ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if backbone else levels.ORT_DISABLE_ALL
    # It would keep a plan for each size of image, and ask the arena for all of it in one piece.
    options.enable_mem_pattern = not backbone
    options.log_severity_level = _SILENT
    return options


@cache
def runtime() -> Any:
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
