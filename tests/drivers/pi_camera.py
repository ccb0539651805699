"""What lies below libcamera: a sensor over the simulated belt, the image pipeline and DMA buffers.

`python -m tests.drivers.pi_camera COMMAND CONFIG ...` is `beltgrade`, on the real picamera2.
"""

import ctypes
import errno
import json
import os
import sys
from collections import deque
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from PIL import Image, ImageFilter

from beltgrade_hil.fakes import sensor as optics
from tests.drivers import libcamera
from tests.drivers.libraries import PI_LIBRARIES

# Points on the curve in nearly all of libcamera's tuning files for the Pi, such as imx296.json.
STOCK_CURVE = [0, 0, 1024, 5040, 2048, 9338, 4096, 15312, 8192, 25744, 12288, 33975, 16384, 40642]
STOCK_CURVE += [24576, 49621, 32768, 54876, 49152, 61183, 65535, 65535]
CONTROL_LAG_FRAMES = 2
PADDING = 128
# picamera2 imports these for previews and for saving files, which the board never asks for.
UNUSED = ("kms", "pidng", "pidng.camdefs", "pidng.core", "piexif", "prctl", "simplejpeg")


class PiCameraHardware:
    def __init__(self, world):
        self.world, self.model = world, world.options.get("sensor", "imx296")
        self.sensor, self.pi = optics.SENSORS[self.model], world.options.get("pi", 5)
        self.id = f"/base/soc/i2c0mux/i2c@1/{self.model}@1a"
        self.row_alignment = {4: 64, 5: 128}[self.pi]
        self.lowest_gain = 1.1228 if self.model == "imx708" else 1.0
        contrast = {"gamma_curve": STOCK_CURVE}  # ce_enable is on unless it is stated
        algorithms = [{"rpi.alsc": {"n_iter": 100}}, {"rpi.contrast": contrast}]
        self.stock_tuning = {"version": 2.0, "algorithms": algorithms}
        self.faults = {}  # by call: an errno, or "hang"
        self.acquired, self._mode = False, None

    def call(self, name):
        if (fault := self.faults.get(name)) == "hang":
            while True:
                ctypes.PyDLL(None).pause()  # with the GIL held, as the bindings hold it
        if fault:
            raise RuntimeError(f"Failed to {name} camera: {os.strerror(fault)}")

    def acquire(self):
        if self.acquired:
            raise RuntimeError(f"Failed to acquire camera: {os.strerror(errno.EBUSY)}")
        self.acquired = True

    def release(self):
        self.acquired, self._mode = False, None

    def limits(self):
        colour = {"AwbEnable": (False, True), "ColourGains": (0.0, 32.0)}
        return ({} if self.sensor.mono else colour) | {
            "AeEnable": (False, True),
            "AnalogueGain": (self.lowest_gain if self._mode else 1.0, optics.HIGHEST_GAIN),
            "ExposureTime": (9, 1_000_000) if self._mode else (1, 66_666),
            "FrameDurationLimits": (int(1e6 / self._mode.fps) if self._mode else 33_333, 10**6),
            "NoiseReductionMode": (0, 4),
            "Sharpness": (0.0, 16.0),
        }

    def configure(self, mode, size, layout, stride, full_range):
        [self._mode] = [one for one in self.sensor.modes if one[:2] == mode]
        self._layout, self._stride, self._full_range = layout, stride, full_range
        self._exposer = optics.Exposer(self.world, size, colour=layout != "YUV420")

    def frames(self, tuning, settings, stopping):
        period_us = max(settings["FrameDurationLimits"][0], self.limits()["FrameDurationLimits"][0])
        asked = 1000, 2.0  # in automatic mode
        if settings.get("ExposureTimeMode") and settings.get("AnalogueGainMode"):
            gain = max(settings["AnalogueGain"], self.lowest_gain)
            asked = min(settings["ExposureTime"], period_us), gain
        exposures, picture = deque([(20, 1.0)] * CONTROL_LAG_FRAMES), None
        # However long a busy test machine keeps this thread waiting, it loses no frames by that.
        for readout_ns in optics.readouts(self.world, 1000 * period_us, 10**6, stopping):
            exposures.append(asked)
            exposure_us, gain = exposures.popleft()
            light = self._exposer.expose(readout_ns, exposure_us, gain)
            picture = self._process(light, picture, tuning, settings)
            metadata = {"SensorTimestamp": readout_ns, "FrameDuration": period_us}
            yield (
                self._pack(picture),
                metadata | {"ExposureTime": exposure_us, "AnalogueGain": gain},
            )

    def _process(self, picture, previous, tuning, settings):
        """Each step is on by default, and makes one product look like another."""
        algorithms = {name: one[name] for one in tuning["algorithms"] for name in one}
        if settings.get("Sharpness", 1):
            picture = np.asarray(Image.fromarray(picture).filter(ImageFilter.SHARPEN))
        levels = picture.astype(np.float32)
        if self.pi == 5 and settings["NoiseReductionMode"] and previous is not None:
            levels = 0.7 * levels + 0.3 * previous
        if algorithms["rpi.alsc"]["n_iter"]:
            levels *= np.sqrt((levels.mean() + 1) / (levels.mean(axis=0) + 1))
        if algorithms["rpi.contrast"].get("ce_enable", 1):
            levels = (levels - levels.min()) * 255 / max(np.ptp(levels), 1)
        curve = np.array(algorithms["rpi.contrast"]["gamma_curve"]) / 257
        levels = np.interp(levels, curve[::2], curve[1::2])
        return np.rint(levels if self._full_range else 16 + levels * 219 / 255).astype(np.uint8)

    def _pack(self, picture):
        # libcamera names its formats from the last byte to the first.
        ordered = picture[..., ::-1] if self._layout == "RGB888" else picture
        rows = ordered.reshape(len(picture), -1)
        padding = (0, 0), (0, self._stride - rows.shape[1])
        return np.pad(rows, padding, constant_values=PADDING).tobytes()

    def dma_ioctl(self, descriptor, request, argument):
        if hasattr(argument, "heap_flags"):
            if code := self.faults.get("allocate"):
                raise OSError(code, os.strerror(code))
            argument.fd = os.memfd_create("dma")
            os.ftruncate(argument.fd, argument.len)
        return 0


def plug_in(world, patch):
    """Put the real picamera2 on a new stand-in camera, until the MonkeyPatch is undone."""
    hardware = PiCameraHardware(world)
    patch.setattr(libcamera, "hardware", hardware)
    patch.setitem(sys.modules, "libcamera", libcamera)
    for name in UNUSED:
        patch.setitem(sys.modules, name, mock.MagicMock())
    exists = os.path.exists  # on import, it would ask this machine's own cameras which Pi this is
    with mock.patch("os.path.exists", lambda path: "/dev/" not in str(path) and exists(path)):
        import picamera2
    platform = picamera2.Platform.PISP if hardware.pi == 5 else picamera2.Platform.VC4
    patch.setattr(picamera2.Picamera2, "platform", platform)
    patch.setattr(picamera2.Picamera2, "_cm", picamera2.picamera2.CameraManager())
    patch.setattr(picamera2.dma_heap, "heapNames", [os.devnull])
    for module in (picamera2.dma_heap, picamera2.allocators.dmaallocator):
        patch.setattr(module, "fcntl", SimpleNamespace(ioctl=hardware.dma_ioctl))
    for name in ("LIBCAMERA_RPI_TUNING_FILE", "LIBCAMERA_LOG_LEVELS"):
        patch.setenv(name, "")  # so that what the libraries set is taken out again
    patch.setenv("HOME", str(world.folder))  # the first place where picamera2 looks for tuning
    folder = world.folder / "libcamera/src/ipa/rpi" / platform.name.lower() / "data"
    folder.mkdir(parents=True, exist_ok=True)
    hardware.tuning_file = folder / f"{hardware.model}{'_mono' * hardware.sensor.mono}.json"
    hardware.tuning_file.write_text(json.dumps(hardware.stock_tuning))
    return hardware


def plug_in_for_good(config_path):
    from beltgrade_edge.config.schema import read_uncalibrated
    from beltgrade_hil.rig.board import world_of

    sys.path.append(str(PI_LIBRARIES))
    return plug_in(world_of(read_uncalibrated(Path(config_path))), pytest.MonkeyPatch())


if __name__ == "__main__":
    from beltgrade.cli import main

    plug_in_for_good(next(word for word in sys.argv if word.endswith(".toml")))
    main()
