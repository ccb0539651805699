"""The `simulated` source: a linear camera with a fixed exposure, over the simulated belt."""

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.threaded import ThreadedCamera
from beltgrade_edge.config.schema import CameraConfig
from beltgrade_edge.hardware import SECOND, Sink
from beltgrade_hil.fakes import sensor as optics
from beltgrade_hil.fakes.wires import LineLock
from beltgrade_hil.fakes.world import World

BUFFERS = 8


class SimulatedCamera(ThreadedCamera):
    def __init__(self, config: CameraConfig, world: World) -> None:
        super().__init__(config)
        self._world = world
        self._claim: LineLock | None = None

    def open(self) -> tuple[int, ...]:
        config = self._config
        self._refuse_what_the_sensor_cannot_do()
        try:
            self._claim = self._world.claim("camera")
        except OSError as error:
            raise BeltgradeError(
                "the camera cannot be opened (it is busy); stop any program that uses it"
            ) from error
        width, height = (side - side % 2 for side in config.size_px)  # as on a Pi
        self._exposer = optics.Exposer(self._world, (width, height), config.colour)
        return self._exposer.shape

    def _refuse_what_the_sensor_cannot_do(self) -> None:
        config = self._config
        if not (sensor := optics.SENSORS.get(self._world.options.get("sensor", "ideal"))):
            raise BeltgradeError(
                "the camera cannot be opened (none is connected); check its cable, which here is "
                "simulator.sensor"
            )
        if sensor.mono and config.colour:
            raise BeltgradeError("this camera is monochrome; remove camera.colour")
        if config.gain > optics.HIGHEST_GAIN:
            raise BeltgradeError(f"set camera.gain from 1 to {optics.HIGHEST_GAIN:g}")
        if (fps := optics.fastest_fps(sensor, config.size_px, config.bit_depth)) < 0.98 * self.fps:
            raise BeltgradeError(
                f"the camera gives at most {fps:.0f} frames/s like this; lower camera.fps, or "
                "choose a faster sensor mode with camera.size_px and camera.bit_depth"
            )

    def _play(self, sink: Sink) -> None:
        config, period_ns = self._config, round(SECOND / self.fps)
        for readout_ns in optics.readouts(self._world, period_ns, BUFFERS, self._closing):
            picture = self._exposer.expose(readout_ns, config.exposure_us, config.gain)
            sink.deliver(picture, readout_ns - 500 * config.exposure_us)
        self._closing.wait()  # a camera that hangs does not say so

    def _release(self) -> None:
        if self._claim:
            self._claim.release()
            self._claim = None
