"""`picamera2` and `libcamera`, looking at the simulated belt.

Their quirks: padded rows and rounded sizes; a video preset of 30 frames/s, limited range and
denoising; controls that raise when the sensor lacks them, and lag two frames; stock tuning that
adapts to the scene; sensor modes that cap the rate; timestamps taken after the exposure; one
waiting frame at most; reused buffers; and a capture that hangs for good after a silent second.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade_edge.hardware import SECOND
from beltgrade_hil.fakes import sensor as optics
from beltgrade_hil.fakes.world import World

Options = dict[str, Any]

CONTROLS = {
    "AeEnable": (False, True, True),
    "AnalogueGain": (1.0, 16.0, 1.0),
    "ExposureTime": (9, 1_000_000, 20_000),
    "FrameDurationLimits": (100, 1_000_000, 33_333),
    "NoiseReductionMode": (0, 4, 0),
    "Sharpness": (0.0, 16.0, 1.0),
}
COLOUR_CONTROLS = {"AwbEnable": (False, True, True), "ColourGains": (0.0, 32.0, None)}
ALIGNMENT = {4: 64, 5: 128}
CONTROL_LAG_FRAMES = 2
PADDING_GREY = 128

libcamera = SimpleNamespace(ColorSpace=SimpleNamespace(Sycc=lambda: "sYCC"))


class Request:
    """One finished frame. Its buffer is used again once every holder has released it."""

    def __init__(self, buffer: Pixels, metadata: Options, free: list[Pixels]) -> None:
        self.buffer = buffer
        self._metadata = metadata
        self._free = free

    def get_metadata(self) -> Options:
        return dict(self._metadata)

    def release(self) -> None:
        self._free.append(self.buffer)


class MappedArray:
    def __init__(self, request: Request, stream: str, write: bool = True) -> None:
        self.array = request.buffer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        del self.array


class Picamera2:
    world: ClassVar[World]  # set on a subclass by `module`

    def __init__(self, camera_num: int = 0, tuning: Options | None = None) -> None:
        try:
            self._claim = self.world.claim("camera")
        except OSError as error:
            raise RuntimeError("Camera __init__ sequence did not complete.") from error
        self._sensor = optics.SENSORS[self._model()]
        self._tuning = tuning or self.load_tuning_file(self._tuning_file())
        self.camera_controls = CONTROLS | ({} if self._sensor.mono else COLOUR_CONTROLS)
        self.post_callback: Callable[[Request], None] | None = None
        self._config: Options = {}
        self._controls: Options = {}
        self._jobs: deque[Future[Request]] = deque()
        self._waiting: Request | None = None
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    @classmethod
    def global_camera_info(cls) -> list[Options]:
        return [{"Model": cls._model(), "Num": 0}] if cls._model() != "none" else []

    @classmethod
    def load_tuning_file(cls, tuning_file: str) -> Options:
        if tuning_file not in (cls._tuning_file(), f"{cls._model()}.json"):
            raise RuntimeError("Tuning file not found")
        stock = [{"rpi.alsc": {"n_iter": 100}}, {"rpi.contrast": {"ce_enable": 1}}]
        return {"version": 2.0, "algorithms": stock}

    @staticmethod
    def find_tuning_algo(tuning: Options, name: str) -> Any:
        return next(algorithm for algorithm in tuning["algorithms"] if name in algorithm)[name]

    def create_video_configuration(self, main: Options, **settings: Any) -> Options:
        preset = {"NoiseReductionMode": 1, "FrameDurationLimits": (33_333, 33_333)}
        return {
            "colour_space": "Rec709",
            "buffer_count": 6,
            "queue": True,
            "sensor": {},
            **settings,
            "main": main | {"size": tuple(side - side % 2 for side in main["size"])},
            "controls": preset | settings.get("controls", {}),
        }

    def configure(self, config: Options) -> None:
        main, alignment = config["main"], ALIGNMENT[self._pi()]
        row_bytes = main["size"][0] * {"YUV420": 1, "BGR888": 3, "RGB888": 3}[main["format"]]
        self._config = config | {"main": main | {"stride": -(-row_bytes // alignment) * alignment}}
        fastest_fps = optics.fastest_fps(self._sensor, config["sensor"])
        self._shortest_us = max(int(1e6 / fastest_fps), CONTROLS["FrameDurationLimits"][0])
        self.camera_controls["FrameDurationLimits"] = (self._shortest_us, 1_000_000, 33_333)
        self._controls = {}
        self.set_controls(config["controls"])
        colour = main["format"] != "YUV420"
        self._belt = optics.belt_in_view(self.world.options, main["size"], colour)
        self._belt.frame(0)  # loads the kernels, so that the first frame is not late

    def camera_configuration(self) -> Options:
        return self._config

    def set_controls(self, controls: Options) -> None:
        for name in controls.keys() - self.camera_controls.keys():
            raise RuntimeError(f"Control {name} is not advertised by libcamera")
        self._controls = self._controls | controls

    def start(self) -> None:
        self._stopping.clear()
        self._thread = threading.Thread(target=self._stream, name="libcamera", daemon=True)
        self._thread.start()

    def capture_request(self, wait: float | None = None) -> Request:
        job: Future[Request] = Future()
        with self._changed:
            self._jobs.append(job)
            self._serve()
        return job.result(wait)  # a job that times out stays in the queue

    def cancel_all_and_flush(self) -> None:
        with self._changed:
            while self._jobs:
                self._jobs.pop().cancel()
            self._changed.notify_all()

    def stop(self) -> None:
        if self._thread:
            with self._changed:
                self._changed.wait_for(lambda: not self._jobs)
            self._stopping.set()
            self._thread.join()
            self._thread = None

    def close(self) -> None:
        self.stop()
        self._claim.release()

    @classmethod
    def _model(cls) -> str:
        return str(cls.world.options.get("sensor", "ideal"))

    @classmethod
    def _pi(cls) -> int:
        return int(cls.world.options.get("pi", 5))

    @classmethod
    def _tuning_file(cls) -> str:
        return cls._model() + ("_mono.json" if optics.SENSORS[cls._model()].mono else ".json")

    def _stream(self) -> None:
        clock, buffer_count = self.world.clock, self._config["buffer_count"]
        period_ns = round(1000 * max(self._controls["FrameDurationLimits"][0], self._shortest_us))
        free = [self._new_buffer() for _ in range(buffer_count)]
        # The sensor starts on its own exposure; the one asked for comes through late.
        exposures = deque([(optics.NOMINAL_EXPOSURE_US // 2, 1.0)] * CONTROL_LAG_FRAMES)
        readout_ns = last_frame_ns = clock()
        picture = None
        while not self._stopping.wait(
            max(0, (readout_ns := readout_ns + period_ns) - clock()) / 1e9
        ):
            timeline = self.world.timeline
            state = timeline.value("camera", readout_ns)
            if state == "hung" or readout_ns - last_frame_ns > SECOND + period_ns:
                return
            if state == "silent":
                continue
            last_frame_ns = readout_ns
            exposures.append(self._exposure(readout_ns, period_ns))
            exposure_us, gain = exposures.popleft()
            overrun = clock() - readout_ns > buffer_count * period_ns
            if overrun or not free or optics.drops(timeline, readout_ns, period_ns):
                continue
            if state != "frozen" or picture is None:
                share = exposure_us * gain / optics.NOMINAL_EXPOSURE_US
                fresh = optics.photograph(
                    self._belt, timeline, readout_ns - 500 * exposure_us, share
                )
                picture = self._pipeline().apply(fresh, picture)
            metadata = {
                "SensorTimestamp": readout_ns,
                "ExposureTime": exposure_us,
                "AnalogueGain": gain,
                "FrameDuration": period_ns // 1000,
            }
            self._complete(Request(self._fill(free.pop(), picture), metadata, free))

    def _exposure(self, time_ns: int, period_ns: int) -> tuple[int, float]:
        """Zero or no exposure time means automatic, which hides every change of the light."""
        gain = min(self._controls.get("AnalogueGain") or 1.0, CONTROLS["AnalogueGain"][1])
        light = max(self.world.timeline.value("brightness", time_ns), 0.01)
        asked_us = self._controls.get("ExposureTime") or optics.NOMINAL_EXPOSURE_US / light / gain
        return round(min(max(asked_us, CONTROLS["ExposureTime"][0]), period_ns / 1000)), gain

    def _pipeline(self) -> optics.Pipeline:
        pi_5 = self._pi() == 5
        return optics.Pipeline(
            denoise=pi_5 and self._controls["NoiseReductionMode"] != 0,
            sharpen=self._controls.get("Sharpness", 1) != 0,
            adapt_contrast=self.find_tuning_algo(self._tuning, "rpi.contrast")["ce_enable"] != 0,
            adapt_shading=pi_5 and self.find_tuning_algo(self._tuning, "rpi.alsc")["n_iter"] != 0,
            limited_range=self._config["main"]["format"] == "YUV420"
            and self._config["colour_space"] != "sYCC",
        )

    def _new_buffer(self) -> Pixels:
        main = self._config["main"]
        width, height = main["size"]
        if main["format"] == "YUV420":
            buffer = np.full((height * 3 // 2, main["stride"]), PADDING_GREY, np.uint8)
            buffer[:height, :width] = 0
            return buffer
        rows = np.zeros((height, main["stride"]), np.uint8)
        return rows[:, : 3 * width].reshape(height, width, 3)

    def _fill(self, buffer: Pixels, picture: Pixels) -> Pixels:
        """A belt with fewer rows than the sensor lies across its middle, as under a line light."""
        main = self._config["main"]
        top = (main["size"][1] - len(picture)) // 2
        # libcamera names its formats from the last byte to the first.
        ordered = picture[..., ::-1] if main["format"] == "RGB888" else picture
        buffer[top : top + len(picture), : main["size"][0]] = ordered
        return buffer

    def _complete(self, request: Request) -> None:
        if self.post_callback:
            self.post_callback(request)
        with self._changed:
            if self._waiting:
                self._waiting.release()
            self._waiting = request
            self._serve()
            if self._waiting and not self._config["queue"]:
                self._waiting.release()
                self._waiting = None

    def _serve(self) -> None:
        if self._jobs and self._waiting:
            self._jobs.popleft().set_result(self._waiting)
            self._waiting = None
            self._changed.notify_all()


def module(world: World) -> SimpleNamespace:
    """What `import picamera2` gives in this world."""
    camera = type("Picamera2", (Picamera2,), {"world": world})
    return SimpleNamespace(Picamera2=camera, MappedArray=MappedArray)


def modules(world: World) -> dict[str, Any]:
    return {"picamera2": module(world), "libcamera": libcamera}
