"""Putting a GenICam camera into a fixed, linear state, by the standard's feature names."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.gige.aravis import AravisError, Device
from beltgrade_edge.config.schema import CameraConfig

# A lost packet costs its whole block of lines, and a frame waits for its last block.
BLOCKS_PER_FRAME, LEAST_BLOCK_LINES = 4, 16
RATE_SHARE = 0.98  # of the rate that is asked for
# Whatever the last program left in the camera, as far as the camera has these features.
NEUTRAL = {
    "AcquisitionMode": "Continuous",
    "ExposureMode": "Timed",
    "ExposureAuto": "Off",
    "GainAuto": "Off",
    "BalanceWhiteAuto": "Off",
    "BlackLevelAuto": "Off",
    "Gamma": "1",
    "GammaEnable": "false",
    "LUTEnable": "false",
    "ChunkModeActive": "false",
    "AcquisitionFrameRateEnable": "false",
    "AcquisitionLineRateEnable": "false",
}
# GenICam's names, best first, with FFmpeg's.
GREY_FORMATS = {"Mono8": "gray"}
COLOUR_FORMATS = {"RGB8": "rgb24", "RGB8Packed": "rgb24", "BGR8": "bgr24", "BGR8Packed": "bgr24"}
MOSAIC_FORMATS = {
    "BayerRG8": "bayer_rggb8",
    "BayerBG8": "bayer_bggr8",
    "BayerGR8": "bayer_grbg8",
    "BayerGB8": "bayer_gbrg8",
}


class Mode(NamedTuple):
    """What the camera has agreed to send."""

    layout: str  # FFmpeg's name
    rows: int  # of one buffer
    exposure_ns: int
    rate_hz: float  # lines or frames; when triggered, at the belt's top speed


def configure(device: Device, config: CameraConfig) -> Mode:
    _check_kind(device, config)
    for feature, value in NEUTRAL.items():
        if device.has(feature) and not _same(device.get(feature), value):
            _put(device, feature, value, "change it with the maker's own tool")
    device.clear_triggers()
    if not device.has("Gain") and device.has("GainRaw"):
        device.set("GainRaw", device.choices("GainRaw")[0])
    _apply_features(device, config.features)
    layout, rows = _set_format(device, config), _set_size(device, config)
    _set_gain(device, config.gain)
    # Exposure and rate limit each other, so the exposure gets out of the way first.
    exposure = _first(device, "ExposureTime", "ExposureTimeAbs")
    device.set(exposure, device.bounds(exposure)[0])
    rate_hz = _set_rate(device, config)
    _put_within(device, exposure, config.exposure_us, "exposure_us")
    resulting = "ResultingLineRate" if config.line_scan else "ResultingFrameRate"
    for feature in filter(device.has, (resulting, f"{resulting}Abs")):
        rate_hz = min(rate_hz, _check_rate(config, float(device.get(feature))))
    if config.trigger:
        _set_trigger(device, config.trigger, "LineStart" if config.line_scan else "FrameStart")
    return Mode(layout, rows, round(1000 * float(device.get(exposure))), rate_hz)


def _check_kind(device: Device, config: CameraConfig) -> None:
    if not device.has("DeviceScanType"):
        return
    line_scan = device.get("DeviceScanType").lower().startswith("linescan")
    if line_scan and not config.line_scan:
        raise BeltgradeError("this is a line-scan camera; set camera.line_scan = true")
    if config.line_scan and not line_scan:
        raise BeltgradeError("this is an area camera; remove camera.line_scan")


def _apply_features(device: Device, features: Iterable[str]) -> None:
    for entry in features:
        feature, equals, value = (part.strip() for part in entry.partition("="))
        try:
            if equals:
                _put(device, feature, value, "correct camera.features")
            else:
                device.execute(feature)
        except AravisError as error:
            raise BeltgradeError(
                f"the camera refuses {entry} ({error}); correct camera.features"
            ) from error


def _set_format(device: Device, config: CameraConfig) -> str:
    formats = GREY_FORMATS
    if config.colour:
        formats = COLOUR_FORMATS if config.line_scan else COLOUR_FORMATS | MOSAIC_FORMATS
    for name, layout in formats.items():
        if device.offers("PixelFormat", name):
            device.set("PixelFormat", name)
            return layout
    cure = "remove camera.colour" if config.colour else "set camera.colour = true"
    raise BeltgradeError(f"the camera offers none of {', '.join(formats)}; {cure}")


def _set_size(device: Device, config: CameraConfig) -> int:
    """From the middle of the sensor. Returns the rows of a buffer."""
    width, rows = config.size_px
    axes = [("Width", "OffsetX", width)]
    if config.line_scan:
        wanted, heights = max(rows // BLOCKS_PER_FRAME, LEAST_BLOCK_LINES), device.choices("Height")
        rows = heights[min(max(wanted - heights.start, 0) // heights.step, len(heights) - 1)]
        device.set("Height", rows)
    else:
        axes.append(("Height", "OffsetY", rows))
    for feature, offset, size in axes:
        if movable := device.has(offset):
            device.set(offset, 0)
        if size not in (sizes := device.choices(feature)):
            raise BeltgradeError(
                f"the camera has no {feature.lower()} of {size}; in camera.size_px, give one from "
                f"{sizes[0]} to {sizes[-1]} in steps of {sizes.step}"
            )
        device.set(feature, size)
        if movable:
            margin = (sizes[-1] - size) // 2
            device.set(offset, margin - margin % math.lcm(2, device.choices(offset).step))
    return rows


def _set_gain(device: Device, gain: float) -> None:
    if not device.has("Gain"):
        if gain != 1:
            raise BeltgradeError(
                "this camera's gain is in its maker's own units; leave camera.gain at 1, and add "
                'light or a line such as features = ["GainRaw=400"]'
            )
        return
    low, high = device.bounds("Gain")
    # The standard leaves the unit open. A gain that starts at 1 is a factor.
    if device.unit("Gain") != "dB" and low >= 1:
        _put_within(device, "Gain", gain, "gain")
    elif (decibels := max(low, 0) + 20 * math.log10(gain)) <= high:
        device.set("Gain", decibels)
    else:
        most = 10 ** ((high - max(low, 0)) / 20)
        raise BeltgradeError(f"set camera.gain from 1 to {most:.3g} for this camera")


def _set_rate(device: Device, config: CameraConfig) -> float:
    rate_hz = config.exposures_per_s
    if not config.line_scan:
        return rate_hz if config.trigger else _check_rate(config, device.set_frame_rate(rate_hz))
    feature = _first(device, "AcquisitionLineRate", "AcquisitionLineRateAbs")
    if not config.trigger and device.has("AcquisitionLineRateEnable"):
        device.set("AcquisitionLineRateEnable", "true")
    low, high = device.bounds(feature)
    _check_rate(config, high)
    if not config.trigger:
        device.set(feature, min(max(rate_hz, low), high))  # spare lines are left out later
        return _check_rate(config, float(device.get(feature)))
    if not device.has("AcquisitionLineRateEnable"):
        device.set(feature, high)  # or an old rate might make it skip triggers
    return rate_hz


def _check_rate(config: CameraConfig, rate_hz: float) -> float:
    if rate_hz < RATE_SHARE * config.exposures_per_s:
        cure = "lower belt.speed_mm_s" if config.follows_belt else "lower camera.fps"
        raise BeltgradeError(
            f"the camera gives at most {rate_hz:.0f} {'lines' if config.line_scan else 'frames'}/s "
            f"like this, and {config.exposures_per_s:.0f} are needed; {cure}, or use a shorter "
            "camera.exposure_us or a smaller camera.size_px"
        )
    return rate_hz


def _set_trigger(device: Device, source: str, event: str) -> None:
    _put(device, "TriggerSelector", event, "remove camera.trigger")
    _put(device, "TriggerSource", source, "set camera.trigger to one of its inputs, such as Line1")
    _put(device, "TriggerMode", "On", "remove camera.trigger")


def _first(device: Device, *names: str) -> str:
    """Cameras from before the standard's second version use the later name."""
    for name in filter(device.has, names):
        return name
    raise BeltgradeError(f"the camera has no {names[0]}, so it cannot be used as it is configured")


def _put_within(device: Device, feature: str, value: float, key: str) -> None:
    low, high = device.bounds(feature)
    if not low <= value <= high:
        raise BeltgradeError(f"set camera.{key} from {low:g} to {high:g} for this camera")
    device.set(feature, value)


def _put(device: Device, feature: str, value: str, cure: str) -> None:
    """It is read back, since a camera may round or clamp a number without a word."""
    try:
        device.set(feature, value)
        taken = device.get(feature)
    except AravisError as error:
        raise BeltgradeError(f"the camera refuses {feature}={value} ({error}); {cure}") from error
    if not _same(taken, value):
        raise BeltgradeError(f"the camera takes {feature}={value} as {taken}; {cure}")


def _same(taken: str, value: str) -> bool:
    try:
        return math.isclose(float(taken), float(value), rel_tol=0.02)
    except ValueError:
        return taken == value
