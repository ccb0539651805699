"""A Raspberry Pi camera, with everything automatic switched off."""

import logging
import math
import os
from importlib import import_module
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.deadline import killed_after
from beltgrade_edge.cameras.feed import CameraStuck
from beltgrade_edge.config.schema import CameraConfig
from beltgrade_edge.hardware import Sink

BUFFERS = 8
SETTLING_FRAMES = 10  # exposure and gain take effect two frames late
# A sensor rounds exposure to whole rows and gain to its own steps.
ROUNDING_SHARE = 0.1
ROUNDING_US = 30
GAIN_SHARE = 0.2  # an IMX708 goes no lower than 1.12, and must still take the default of 1
# libcamera's bindings hold the GIL through every call. This ends one before systemd's watchdog.
HANG_S = 10.0
STRAIGHT_CURVE = [0, 0, 65535, 65535]  # pairs of levels in and out


class PiCamera:
    def __init__(self, config: CameraConfig) -> None:
        self._config = config
        self._camera: Any = None
        self._tuning: dict[str, Any] | None = None
        self.fps = config.fps

    def open(self) -> tuple[int, ...]:
        # Both would add their own lines to each of ours.
        os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:WARN")
        logging.getLogger("picamera2").setLevel(logging.CRITICAL)
        try:
            self._library, libcamera = import_module("picamera2"), import_module("libcamera")
        except (ImportError, ValueError) as error:  # ValueError: numpy newer than apt's packages
            raise BeltgradeError(
                f"picamera2 cannot be loaded ({error}); install python3-picamera2 with apt, and "
                "use a virtual environment with --system-site-packages and the system's numpy"
            ) from error
        try:
            with killed_after(HANG_S, CameraStuck()):
                self._configure(libcamera)
        except OSError as error:
            raise BeltgradeError(
                f"the camera gets no buffers ({error}); check that this user is in the video "
                "group, or choose a smaller camera.size_px"
            ) from error
        except RuntimeError as error:
            # picamera2 says only that its "__init__ sequence did not complete".
            raise BeltgradeError(
                f"the camera cannot be opened ({error.__cause__ or error}); stop any program that "
                "uses it, and check its cable with `rpicam-hello --list-cameras`"
            ) from error
        self._check_limits(self._camera.camera_controls)
        self._width, self._height = self._camera.camera_configuration()["main"]["size"]
        shape = self._height, self._width
        return (*shape, 3) if self._config.colour else shape

    def start(self, sink: Sink) -> None:
        self._sink, self._unsettled = sink, 0
        # picamera2 keeps one finished frame at most, so only this callback sees them all.
        self._camera.post_callback = self._take
        try:
            with killed_after(HANG_S, CameraStuck()):
                self._camera.start()
        except RuntimeError as error:
            raise BeltgradeError(f"the camera does not start ({error}); check its cable") from error

    def close(self) -> None:
        camera, self._camera = self._camera, None
        if camera is not None:
            # Not stop() first: that waits for picamera2's thread, which any error of its own ends.
            with killed_after(HANG_S, CameraStuck()):
                camera.close()

    def _configure(self, libcamera: Any) -> None:
        config = self._config
        self._tuning = self._tuning or self._steady_tuning()
        self._camera = camera = self._library.Picamera2(tuning=self._tuning)
        camera.configure(
            camera.create_video_configuration(
                # libcamera names formats from the last byte, so BGR888 is red first.
                main={"size": config.size_px, "format": "BGR888" if config.colour else "YUV420"},
                sensor={"output_size": config.size_px, "bit_depth": config.bit_depth},
                colour_space=libcamera.ColorSpace.Sycc(),  # full range, not 16-235
                controls=self._fixed_controls(camera.camera_controls),
                buffer_count=BUFFERS,
                queue=False,
            )
        )

    def _steady_tuning(self) -> dict[str, Any]:
        """The sensor's stock tuning, without its tone curve and what adapts to the scene."""
        factory = self._library.Picamera2
        # An earlier opening leaves this naming a deleted file, and libcamera then finds no camera.
        os.environ.pop("LIBCAMERA_RPI_TUNING_FILE", None)
        if not (cameras := factory.global_camera_info()):
            raise RuntimeError("none is connected")
        if "/usb" in cameras[0]["Id"]:  # those are listed last
            raise BeltgradeError('the only camera is on USB; set camera.source = "v4l2" for it')
        # Only an open camera shows whether it is mono. Closing it also ends libcamera's manager,
        # which would otherwise keep the stock tuning that it loaded for the list above.
        probe = factory()
        mono = "ColourGains" not in probe.camera_controls
        probe.close()
        del probe
        if mono and self._config.colour:
            raise BeltgradeError("this camera is monochrome; remove camera.colour")
        name = f"{cameras[0]['Model']}{'_mono' if mono else ''}.json"
        try:
            tuning: dict[str, Any] = factory.load_tuning_file(name)
        except (RuntimeError, ValueError) as error:  # libcamera itself forgives faulty JSON
            raise BeltgradeError(
                f"the camera's tuning file {name} cannot be read ({error}); upgrade libcamera-ipa "
                "with apt, or mend it in /usr/share/libcamera/ipa/rpi"
            ) from error
        curve = {"gamma_curve": STRAIGHT_CURVE} if self._config.linear else {}
        changes = {"rpi.contrast": {"ce_enable": 0, **curve}, "rpi.alsc": {"n_iter": 0}}
        for algorithm, settings in changes.items():
            try:
                factory.find_tuning_algo(tuning, algorithm).update(settings)
            except (KeyError, StopIteration):
                continue  # this sensor's tuning does not use it
        return tuning

    def _fixed_controls(self, advertised: dict[str, Any]) -> dict[str, Any]:
        config, period_us = self._config, round(1e6 / self.fps)
        controls = {
            "AeEnable": False,
            "AwbEnable": False,
            "ExposureTime": config.exposure_us,
            "AnalogueGain": config.gain,
            "ColourGains": config.colour_gains,
            "FrameDurationLimits": (period_us, period_us),
            "NoiseReductionMode": 0,  # off: a Pi 5 would blend successive frames
            "Sharpness": 0.0,
            "AfMode": 0,  # manual, where the lens can move
        }
        return {name: value for name, value in controls.items() if name in advertised}

    def _check_limits(self, advertised: dict[str, Any]) -> None:
        """The limits are those of the sensor mode, so they are known only once it is configured."""
        config = self._config
        for key, value, control, share in (
            ("exposure_us", config.exposure_us, "ExposureTime", ROUNDING_SHARE),
            ("gain", config.gain, "AnalogueGain", GAIN_SHARE),
        ):
            low, high, _ = advertised[control]
            if not low * (1 - share) <= value <= (high or math.inf):
                raise BeltgradeError(f"set camera.{key} from {low:g} to {high:g} for this camera")
        self._check_period(advertised["FrameDurationLimits"][0])

    def _check_period(self, period_us: float) -> None:
        if (fps := 1e6 / period_us) < 0.98 * self.fps:
            raise BeltgradeError(
                f"the camera gives at most {fps:.0f} frames/s like this; lower camera.fps, or "
                "choose a faster sensor mode with camera.size_px and camera.bit_depth"
            )

    def _take(self, request: Any) -> None:
        try:
            metadata = request.get_metadata()
            if self._settled(metadata):
                # The stamp is of the first row's readout, when its exposure is over.
                exposed_ns = metadata["SensorTimestamp"] - metadata["ExposureTime"] * 500
                with self._library.MappedArray(request, "main", write=False) as mapped:
                    # Rows are padded, and colour planes follow the grey one.
                    self._sink.deliver(mapped.array[: self._height, : self._width], exposed_ns)
        except Exception as error:  # noqa: BLE001 - it would end picamera2's thread unnoticed
            self._sink.finish(error)

    def _settled(self, metadata: dict[str, Any]) -> bool:
        config, exposure_us, gain = self._config, metadata["ExposureTime"], metadata["AnalogueGain"]
        if math.isclose(
            exposure_us, config.exposure_us, rel_tol=ROUNDING_SHARE, abs_tol=ROUNDING_US
        ) and math.isclose(gain, config.gain, rel_tol=GAIN_SHARE):
            self._unsettled = 0
            self._check_period(metadata["FrameDuration"])
            return True
        self._unsettled += 1
        if self._unsettled > SETTLING_FRAMES:
            raise BeltgradeError(
                f"the camera keeps to {exposure_us} us at gain {gain:.1f}; set camera.exposure_us "
                "and camera.gain to values that it can reach"
            )
        return False
