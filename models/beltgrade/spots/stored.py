"""Arrays as fields of a model's header, so that both forms of the file hold them alike."""

import base64
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from beltgrade.arrays import Floats

_LARGEST = 1e9  # no network of such weights can overflow a float32


def _unpack(value: Any) -> Floats:
    if not isinstance(value, np.ndarray):
        try:
            data = base64.b64decode(value["float32"], validate=True)
            value = np.frombuffer(data, "<f4").reshape(value["shape"])
        except (KeyError, TypeError) as error:
            raise ValueError("an array needs a shape and float32 values") from error
    if not (value.size and (np.abs(value) < _LARGEST).all()):
        raise ValueError("an array is empty, or does not hold finite numbers")
    return np.ascontiguousarray(value, np.float32)


def _pack(array: Floats) -> dict[str, Any]:
    data = base64.b64encode(array.astype("<f4").tobytes()).decode()
    return {"shape": list(array.shape), "float32": data}


Weights: TypeAlias = Annotated[Floats, PlainValidator(_unpack), PlainSerializer(_pack)]


class Stored(BaseModel):
    """Immutable, and safe to share between threads."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __eq__(self, other: object) -> bool:
        """Arrays have no `==` that gives one answer."""
        return isinstance(other, Stored) and self.model_dump() == other.model_dump()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())
