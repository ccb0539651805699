"""The few calls of libaravis that the driver makes.

They go through ctypes, since PyGObject has no wheels and would leave it to the garbage collector
when a camera is let go. No call holds the GIL.
"""

import ctypes
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_uint64
from ctypes import c_void_p as Object
from functools import cache
from ipaddress import IPv4Address
from typing import Any, NamedTuple

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError

LIBRARY = "libaravis-0.8.so.0"
CONTROL_PORT = 3956
SOCKET_BUFFER_BYTES = 4 << 20  # the kernel grants at most net.core.rmem_max
# Values of Aravis's enumerations.
BUFFER_SUCCESS, RESEND_NEVER, NO_PACKET_SOCKET = 0, 0, 1
LONGEST_RETENTION_US = 2**32 - 1
# Registers that the standard puts at the same place in every camera.
TIMESTAMP_CONTROL, TIMESTAMP_HIGH, TIMESTAMP_LOW, LATCH = 0x944, 0x948, 0x94C, 2


class _GError(ctypes.Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


Error = POINTER(POINTER(_GError))
# The result, then the arguments. `_call` supplies a final Error.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "g_error_free": (None, Object),
    "g_inet_address_new_from_string": (Object, c_char_p),
    "g_object_set": (None, Object, c_char_p, c_uint32, Object),
    "g_object_unref": (None, Object),
    "arv_gv_device_new": (Object, Object, Object, Error),
    "arv_gv_device_is_controller": (c_int, Object),
    "arv_gv_device_get_timestamp_tick_frequency": (c_uint64, Object, Error),
    "arv_device_get_feature": (Object, Object, c_char_p),
    "arv_device_read_register": (c_int, Object, c_uint64, POINTER(c_uint32), Error),
    "arv_device_write_register": (c_int, Object, c_uint64, c_uint32, Error),
    "arv_gc_feature_node_get_value_as_string": (c_char_p, Object, Error),
    "arv_gc_feature_node_set_value_from_string": (None, Object, c_char_p, Error),
    "arv_gc_float_get_unit": (c_char_p, Object),
    "arv_camera_new_with_device": (Object, Object, Error),
    "arv_camera_gv_set_stream_options": (None, Object, c_int),
    "arv_camera_is_feature_available": (c_int, Object, c_char_p, Error),
    "arv_camera_is_enumeration_entry_available": (c_int, Object, c_char_p, c_char_p, Error),
    "arv_camera_execute_command": (None, Object, c_char_p, Error),
    "arv_camera_get_float_bounds": (None, Object, c_char_p, *[POINTER(c_double)] * 2, Error),
    "arv_camera_get_integer_bounds": (None, Object, c_char_p, *[POINTER(c_int64)] * 2, Error),
    "arv_camera_get_integer_increment": (c_int64, Object, c_char_p, Error),
    "arv_camera_clear_triggers": (None, Object, Error),
    "arv_camera_set_frame_rate": (None, Object, c_double, Error),
    "arv_camera_get_frame_rate": (c_double, Object, Error),
    "arv_camera_get_payload": (c_uint32, Object, Error),
    "arv_camera_create_stream": (Object, Object, Object, Object, Error),
    "arv_camera_start_acquisition": (None, Object, Error),
    "arv_camera_stop_acquisition": (None, Object, Error),
    "arv_stream_push_buffer": (None, Object, Object),
    "arv_stream_timeout_pop_buffer": (Object, Object, c_uint64),
    "arv_buffer_new_allocate": (Object, c_size_t),
    "arv_buffer_get_status": (c_int, Object),
    "arv_buffer_get_frame_id": (c_uint64, Object),
    "arv_buffer_get_timestamp": (c_uint64, Object),
    "arv_buffer_get_image_height": (c_int, Object),
    "arv_buffer_get_image_padding": (None, Object, POINTER(c_int), POINTER(c_int)),
    "arv_buffer_get_data": (Object, Object, POINTER(c_size_t)),
}


class AravisError(BeltgradeError):
    pass


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(LIBRARY)
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise BeltgradeError(
            f"Aravis cannot be loaded ({error}); install libaravis-0.8-0, 0.8.26 or later, with apt"
        ) from error
    return library


def _call(name: str, *arguments: Any) -> Any:
    function = getattr(_library(), name)
    values = [value.encode() if isinstance(value, str) else value for value in arguments]
    if _SIGNATURES[name][-1] is not Error:
        return function(*values)
    error = POINTER(_GError)()
    result = function(*values, byref(error))
    if error:
        message = error.contents.message.decode(errors="replace")
        _call("g_error_free", error)
        raise AravisError(" ".join(message.split()))
    return result


def own_address(camera: IPv4Address) -> str:
    """Ours, on the way to the camera. Connecting a UDP socket looks up the route, and sends
    nothing. It fails for a broadcast address."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((str(camera), CONTROL_PORT))
        except OSError as error:
            raise BeltgradeError(
                f"there is no way to a camera at {camera} ({error.strerror}); check its cable, "
                "camera.address, and that the board has an address on the camera's network"
            ) from error
        return str(probe.getsockname()[0])


class Buffer(NamedTuple):
    number: int  # counted by the camera
    camera_ns: int  # when its exposure, or that of its first line, began
    rows: Pixels | None  # None if it is incomplete. Aravis fills this memory again.


class Device:
    """One camera, under our control until `close`."""

    def __init__(self, address: IPv4Address) -> None:
        _library()
        self._held = ExitStack()
        with self._held:  # lets go of everything if this fails
            ends = [
                self._hold(_call("g_inet_address_new_from_string", end))
                for end in (own_address(address), str(address))
            ]
            try:
                # Unlike arv_camera_new, this never searches for cameras by broadcast.
                self._device = self._hold(_call("arv_gv_device_new", *ends))
                self._camera = self._hold(_call("arv_camera_new_with_device", self._device))
            except AravisError as error:
                raise BeltgradeError(
                    f"no camera answers at {address} ({error}); check its power, its cable and "
                    "camera.address"
                ) from error
            if not self.in_control:
                raise BeltgradeError(
                    f"the camera at {address} is in use; stop the program or board that has it"
                )
            self._held = self._held.pop_all()

    @property
    def in_control(self) -> bool:
        """As Aravis's heartbeat last found. It never waits for the camera."""
        return bool(_call("arv_gv_device_is_controller", self._device))

    def close(self) -> None:
        """This takes many seconds if the camera has gone."""
        self._held.close()

    def has(self, feature: str) -> bool:
        return bool(_call("arv_camera_is_feature_available", self._camera, feature))

    def offers(self, feature: str, entry: str) -> bool:
        return self.has(feature) and bool(
            _call("arv_camera_is_enumeration_entry_available", self._camera, feature, entry)
        )

    def get(self, feature: str) -> str:
        value = _call("arv_gc_feature_node_get_value_as_string", self._node(feature))
        return str((value or b"").decode(errors="replace"))

    def set(self, feature: str, value: object) -> None:
        _call("arv_gc_feature_node_set_value_from_string", self._node(feature), str(value))

    def execute(self, command: str) -> None:
        _call("arv_camera_execute_command", self._camera, command)

    def unit(self, feature: str) -> str:
        unit = _call("arv_gc_float_get_unit", self._node(feature))
        return str((unit or b"").decode(errors="replace"))

    def bounds(self, feature: str) -> tuple[float, float]:
        low, high = c_double(), c_double()
        _call("arv_camera_get_float_bounds", self._camera, feature, byref(low), byref(high))
        return low.value, high.value

    def choices(self, feature: str) -> range:
        low, high = c_int64(), c_int64()
        _call("arv_camera_get_integer_bounds", self._camera, feature, byref(low), byref(high))
        step = _call("arv_camera_get_integer_increment", self._camera, feature)
        return range(low.value, high.value + 1, max(step, 1))

    def clear_triggers(self) -> None:
        _call("arv_camera_clear_triggers", self._camera)

    def set_frame_rate(self, fps: float) -> float:
        """Returns the rate in force. Aravis knows each maker's way to set it."""
        _call("arv_camera_set_frame_rate", self._camera, fps)
        return float(_call("arv_camera_get_frame_rate", self._camera))

    def tick_hz(self) -> int:
        """0 if the camera has no clock."""
        return int(_call("arv_gv_device_get_timestamp_tick_frequency", self._device))

    def latch(self) -> None:
        _call("arv_device_write_register", self._device, TIMESTAMP_CONTROL, LATCH)

    def latched_ticks(self) -> int:
        high, low = c_uint32(), c_uint32()
        _call("arv_device_read_register", self._device, TIMESTAMP_HIGH, byref(high))
        _call("arv_device_read_register", self._device, TIMESTAMP_LOW, byref(low))
        return high.value << 32 | low.value

    def start(self, buffers: int, may_stall: bool) -> None:
        """`may_stall` says that the camera may stop for any time in the middle of a buffer."""
        # A packet socket would need root, and a ring of 32 MB.
        _call("arv_camera_gv_set_stream_options", self._camera, NO_PACKET_SOCKET)
        self._stream = self._hold(_call("arv_camera_create_stream", self._camera, None, None))
        options = {"socket-buffer-size": SOCKET_BUFFER_BYTES}
        if may_stall:
            # With resends, a damaged buffer would hold up those behind it for all of this time.
            options |= {"frame-retention": LONGEST_RETENTION_US, "packet-resend": RESEND_NEVER}
        for name, value in options.items():
            _call("g_object_set", self._stream, name, value, None)
        size = _call("arv_camera_get_payload", self._camera)
        for _ in range(buffers):
            _call("arv_stream_push_buffer", self._stream, _call("arv_buffer_new_allocate", size))
        self._held.callback(self._stop)
        _call("arv_camera_start_acquisition", self._camera)

    @contextmanager
    def next_buffer(self, rows: int, row_bytes: int, timeout_s: float) -> Iterator[Buffer | None]:
        buffer = _call("arv_stream_timeout_pop_buffer", self._stream, round(timeout_s * 1e6))
        if buffer is None:
            yield None
            return
        try:
            yield Buffer(
                _call("arv_buffer_get_frame_id", buffer),
                _call("arv_buffer_get_timestamp", buffer),
                _rows_of(buffer, rows, row_bytes),
            )
        finally:
            _call("arv_stream_push_buffer", self._stream, buffer)

    def _stop(self) -> None:
        with suppress(AravisError):  # a camera that has gone has stopped too
            _call("arv_camera_stop_acquisition", self._camera)

    def _hold(self, pointer: int) -> int:
        self._held.callback(_call, "g_object_unref", pointer)
        return pointer

    def _node(self, feature: str) -> int:
        if not (node := _call("arv_device_get_feature", self._device, feature)):
            raise AravisError(f"it has no feature {feature}")
        return int(node)


def _rows_of(buffer: int, rows: int, row_bytes: int) -> Pixels | None:
    if _call("arv_buffer_get_status", buffer) != BUFFER_SUCCESS:
        return None
    size, padding = c_size_t(), c_int()
    address = _call("arv_buffer_get_data", buffer, byref(size))
    _call("arv_buffer_get_image_padding", buffer, byref(padding), byref(c_int()))
    stride = row_bytes + padding.value
    if _call("arv_buffer_get_image_height", buffer) != rows or size.value < rows * stride:
        return None
    memory = memoryview((ctypes.c_uint8 * (rows * stride)).from_address(address))
    return np.frombuffer(memory, np.uint8).reshape(rows, stride)[:, :row_bytes]
