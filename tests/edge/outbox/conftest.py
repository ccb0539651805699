import pytest

from beltgrade_hil.fleet.mosquitto import Mosquitto


@pytest.fixture
def broker(program, tmp_path):
    program("mosquitto")
    with Mosquitto(tmp_path / "broker") as running:
        yield running
