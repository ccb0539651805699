"""Where frames come from: the drivers, and the feed that supervises one of them."""

from typing import NamedTuple


class Source(NamedTuple):
    driver: str | None  # "module:Class" in this package, imported only when a config names it
    live: bool = True  # it looks at the belt, rather than playing a recording
    example_path: str | None = None  # if it needs `camera.path`


# What `camera.source` may be.
SOURCES = {
    "picamera2": Source("picamera:PiCamera"),
    "v4l2": Source("v4l2:V4l2Camera", example_path="/dev/video0"),
    "gige": Source("gige.camera:GigeCamera"),
    "folder": Source("folder:FolderCamera", live=False, example_path="photos"),
    "video": Source("video:VideoCamera", live=False, example_path="belt.mp4"),
    "simulated": Source(None),  # the simulator brings its own
}
