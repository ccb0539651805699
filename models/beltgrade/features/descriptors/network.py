"""An ONNX network that turns an image into a vector. Only running one imports onnxruntime."""

import hashlib
import threading
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
from pydantic import ValidationInfo
from pydantic_core import CoreSchema, core_schema

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.model.onnx_limits import input_names
from beltgrade.model.onnx_session import Session

MAX_NETWORK_BYTES = 56_000_000  # which leaves the rest of a model 8 MB of what a board takes
MAX_VALUES = 4096
USUAL_SIDE_PX = 224

# ImageNet's, for red, green and blue from 0 to 1.
_MEANS = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
_DEVIATIONS = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]
_GAINS, _OFFSETS = 1 / (255 * _DEVIATIONS), _MEANS / _DEVIATIONS
_WANTED = "a backbone takes one float32 image shaped (1, 3, height, width)"
_RUNS = threading.BoundedSemaphore(2)  # all runs share one limit on memory


class Network:
    """In a header it is only its hash. Validation takes its bytes from the context `network`."""

    _loaded: ClassVar["WeakValueDictionary[str, Network]"] = WeakValueDictionary()

    def __init__(self, graph: bytes, sha256: str) -> None:
        self.graph, self.sha256 = graph, sha256

    @classmethod
    def of(cls, graph: bytes) -> "Network":
        """Models with the same network share it, as a board's running and next model do."""
        if len(graph) > MAX_NETWORK_BYTES:
            raise BeltgradeError(
                f"the network is over {MAX_NETWORK_BYTES // 10**6} MB, which is all that a model "
                "can carry; use a smaller one, such as MobileNet or ResNet-18"
            )
        sha256 = hashlib.sha256(graph).hexdigest()
        return cls._loaded.setdefault(sha256, cls(graph, sha256))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and other.sha256 == self.sha256

    def __hash__(self) -> int:
        return hash(self.sha256)

    def __reduce__(self) -> tuple[Any, ...]:
        return Network.of, (self.graph,)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        def validate(value: object, info: ValidationInfo) -> Network:
            if isinstance(value, Network):
                return value
            network = Network.of((info.context or {}).get("network", b""))
            if network.sha256 != value:
                raise ValueError("the backbone's network is missing, or does not match its hash")
            return network

        as_hash = core_schema.plain_serializer_function_ser_schema(lambda network: network.sha256)
        return core_schema.with_info_plain_validator_function(validate, serialization=as_hash)

    def embed(self, image: Pixels) -> Floats:
        """Every output, averaged over its places, for a grey or RGB image of a size it takes."""
        planes = image[None] if image.ndim == 2 else image.transpose(2, 0, 1)
        batch = np.ascontiguousarray(planes, np.float32)[None] * _GAINS - _OFFSETS
        try:
            with _RUNS:
                outputs = self._session.run(batch)
        except BeltgradeError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base
            size = f"{image.shape[1]}x{image.shape[0]}"
            raise BeltgradeError(f"the network fails on an image of {size}; {_WANTED}") from error
        vector = np.concatenate([np.empty(0, np.float32), *map(_pooled, outputs)])
        if not (np.abs(vector) < 1e9).all():
            raise BeltgradeError("the network's outputs are not numbers; export it again")
        return vector

    def try_out(self, most_side_px: int) -> tuple[tuple[int, int] | None, int]:
        """The one (height, width) that it takes, or None for any, and how many values it gives."""
        (source,) = self._session.inputs
        shape = [side if isinstance(side, int) else None for side in source.shape]
        if source.type != "tensor(float)" or len(shape) != 4 or shape[0] not in (1, None):
            raise BeltgradeError(f"the network takes {source.type} {source.shape}; {_WANTED}")
        if shape[1] not in (3, None):
            last = ", with the channels first" * (shape[3] == 3)
            raise BeltgradeError(f"the network takes {source.shape}; {_WANTED}{last}")
        size_px = shape[2] or shape[3] or USUAL_SIDE_PX, shape[3] or shape[2] or USUAL_SIDE_PX
        if not 32 <= min(size_px) <= max(size_px) <= 1024:
            raise BeltgradeError(f"the network takes {source.shape}; sides must be 32 to 1024")
        noise = np.random.default_rng(0).integers(0, 256, (*size_px, 3), np.uint8)
        vector = self.embed(noise)
        if not 1 < len(vector) <= MAX_VALUES:
            raise BeltgradeError(
                f"the network gives {len(vector):,} values an image, and a backbone must give 2 to "
                f"{MAX_VALUES:,}; export an image classifier, or its pooled features"
            )
        if np.array_equal(vector, self.embed(noise // 4)):
            raise BeltgradeError("the network gives the same values whatever the image")
        # Exports of transformers often declare any size, and then take only one.
        others = (32, 1024), (most_side_px, most_side_px)
        any_size = shape[2:] == [None, None] and all(self._suits(s, len(vector)) for s in others)
        return None if any_size else size_px, len(vector)

    def _suits(self, size_px: tuple[int, int], length: int) -> bool:
        try:
            return len(self.embed(np.zeros(size_px, np.uint8))) == length
        except BeltgradeError:
            return False

    @cached_property
    def _session(self) -> Session:
        try:
            if len(names := input_names(self.graph)) != 1:
                raise BeltgradeError(f"the network has {len(names)} inputs; {_WANTED}")
            return Session(self.graph, names[0], backbone=True)
        except BeltgradeError:
            raise
        except Exception as error:  # protobuf's and onnxruntime's errors share no narrower base
            raise BeltgradeError(
                "the network is not a whole ONNX file that onnxruntime can run; export it again, "
                "with its weights inside and opset 17"
            ) from error


def _pooled(output: Any) -> Floats:
    """From (1, channels), (1, tokens, channels) or (1, channels, height, width)."""
    if not isinstance(output, np.ndarray) or output.dtype.kind != "f":
        return np.empty(0, np.float32)  # such as the number of the likeliest class
    if output.ndim not in (2, 3, 4) or len(output) != 1 or not output.size:
        raise BeltgradeError(
            f"the network has an output shaped {output.shape}; a backbone gives (1, channels), "
            "(1, tokens, channels) or (1, channels, height, width)"
        )
    places = {2: (0,), 3: (0, 1), 4: (0, 2, 3)}[output.ndim]
    return np.asarray(output.mean(axis=places, dtype=np.float32))
