"""A Raspberry Pi camera, with everything automatic switched off."""

import math
from importlib import import_module
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.schema import CameraConfig
from beltgrade_edge.hardware import Sink

BUFFERS = 8
SETTLING_FRAMES = 10  # exposure and gain take effect two frames late
# A sensor rounds exposure to whole rows and gain to its own steps.
ROUNDING_SHARE = 0.1
ROUNDING_US = 30
GAIN_SHARE = 0.2  # an IMX708 goes no lower than 1.12, and must still take the default of 1


class PiCamera:
    def __init__(self, config: CameraConfig) -> None:
        self._config = config
        self._camera: Any = None
        self.fps = config.fps

    def open(self) -> tuple[int, ...]:
        try:
            self._library, libcamera = import_module("picamera2"), import_module("libcamera")
        except (ImportError, ValueError) as error:  # ValueError: numpy newer than apt's packages
            raise BeltgradeError(
                f"picamera2 cannot be loaded ({error}); install python3-picamera2 with apt, and "
                "use a virtual environment with --system-site-packages and the system's numpy"
            ) from error
        config = self._config
        try:
            self._camera = camera = self._library.Picamera2(tuning=self._steady_tuning())
            camera.configure(
                camera.create_video_configuration(
                    # libcamera names formats from the last byte, so BGR888 is red first.
                    main={
                        "size": config.size_px,
                        "format": "BGR888" if config.colour else "YUV420",
                    },
                    sensor={"output_size": config.size_px, "bit_depth": config.bit_depth},
                    colour_space=libcamera.ColorSpace.Sycc(),  # full range, not 16-235
                    controls=self._fixed_controls(camera.camera_controls),
                    buffer_count=BUFFERS,
                    queue=False,
                )
            )
        except RuntimeError as error:
            raise BeltgradeError(
                f"the camera cannot be opened ({error}); stop any program that uses it, and "
                "check its cable with `rpicam-hello --list-cameras`"
            ) from error
        self._check_limits(camera.camera_controls)
        self._width, self._height = camera.camera_configuration()["main"]["size"]
        return (self._height, self._width, 3) if config.colour else (self._height, self._width)

    def start(self, sink: Sink) -> None:
        self._sink, self._unsettled = sink, 0
        # picamera2 keeps one finished frame at most, so only this callback sees them all.
        self._camera.post_callback = self._take
        try:
            self._camera.start()
        except RuntimeError as error:
            raise BeltgradeError(f"the camera does not start ({error}); check its cable") from error

    def close(self) -> None:
        camera, self._camera = self._camera, None
        if camera is not None:
            camera.post_callback = None
            camera.cancel_all_and_flush()  # or stop() would wait behind a hung capture
            camera.stop()
            camera.close()

    def _steady_tuning(self) -> dict[str, Any]:
        """The sensor's stock tuning, without the parts that adapt to the scene."""
        factory = self._library.Picamera2
        if not (cameras := factory.global_camera_info()):
            raise RuntimeError("none is connected")
        # Only an open camera shows whether it is mono. Closing it also ends libcamera's manager,
        # which would otherwise keep the stock tuning that it loaded for the list above.
        probe = factory()
        mono = "ColourGains" not in probe.camera_controls
        probe.close()
        del probe
        if mono and self._config.colour:
            raise BeltgradeError("this camera is monochrome; remove camera.colour")
        tuning: dict[str, Any] = factory.load_tuning_file(
            f"{cameras[0]['Model']}{'_mono' if mono else ''}.json"
        )
        for algorithm, switch in (("rpi.contrast", "ce_enable"), ("rpi.alsc", "n_iter")):
            try:
                factory.find_tuning_algo(tuning, algorithm)[switch] = 0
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
