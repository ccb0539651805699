"""Switching off a USB camera's automatics, which FFmpeg has no options for."""

import fcntl
import logging
import os
import struct
from pathlib import Path

from beltgrade.errors import BeltgradeError

log = logging.getLogger(__name__)

# From linux/videodev2.h and linux/v4l2-controls.h.
VIDIOC_S_CTRL = 0xC008561C
AUTO_WHITE_BALANCE = 0x0098090C
AUTOGAIN = 0x00980912
EXPOSURE_AUTO = 0x009A0901
EXPOSURE_ABSOLUTE = 0x009A0902  # in units of 100 us
EXPOSURE_AUTO_PRIORITY = 0x009A0903  # lets the camera lower its frame rate
FOCUS_AUTO = 0x009A090C
EXPOSURE_MANUAL = 1


def lock(device: Path, exposure_us: int) -> None:
    try:
        descriptor = os.open(device, os.O_RDWR | os.O_NONBLOCK)
    except OSError as error:
        raise BeltgradeError(
            f"{device} cannot be opened ({error.strerror}); check camera.path, the cable, and "
            "that this user is in the video group"
        ) from error
    try:
        for control in (AUTO_WHITE_BALANCE, AUTOGAIN, EXPOSURE_AUTO_PRIORITY, FOCUS_AUTO):
            _set(descriptor, control, 0)
        manual = _set(descriptor, EXPOSURE_AUTO, EXPOSURE_MANUAL)
        if not (manual and _set(descriptor, EXPOSURE_ABSOLUTE, max(1, round(exposure_us / 100)))):
            log.warning("%s does not let its exposure be fixed; grades may drift with it", device)
    finally:
        os.close(descriptor)


def _set(descriptor: int, control: int, value: int) -> bool:
    """Returns False for a control that the camera lacks."""
    try:
        fcntl.ioctl(descriptor, VIDIOC_S_CTRL, struct.pack("Ii", control, value))
    except OSError:
        return False
    return True
