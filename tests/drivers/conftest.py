import os
import sys

import pytest

from tests.drivers.libraries import PI_LIBRARIES


@pytest.fixture(autouse=True)
def pi_libraries(monkeypatch):
    """Make the libraries in requirements.txt importable, for this test alone."""
    if sys.platform != "linux":
        pytest.skip("these libraries are for Linux")
    if not PI_LIBRARIES.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test` installs what it needs")
    monkeypatch.setattr(sys, "path", [*sys.path, str(PI_LIBRARIES)])
    # The stand-in may compile kernels inside a call, and a missed deadline would kill the tests.
    monkeypatch.setattr("beltgrade_edge.cameras.picamera.HANG_S", 3600)
