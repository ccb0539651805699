"""Belts with a GigE Vision camera. Nothing here opens a socket."""

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.schema import read_uncalibrated
from beltgrade_provisioning.belts import read_belts
from tests.provisioning.helpers import Pi, add_belt, small_bundle

LINE_SCAN = """
pins.belt_running = 6
[camera]
source = "gige"
line_scan = true
size_px = [2048, 128]
"""


def test_a_camera_gets_its_config_its_port_and_its_library(site, provision, tmp_path):
    (tmp_path / "common.toml").write_text(LINE_SCAN)
    cells = {"camera_address": "192.168.10.2", "camera_port": "ETH1", "mm_per_px": "0.1"}
    pi = Pi(tmp_path / "pi")
    board = add_belt(site, "a", tmp_path / "common.toml", **cells)
    pi.first_boot(board, small_bundle(tmp_path / "bundle"))
    camera = read_uncalibrated(pi.etc / "board.toml").camera
    assert (camera.source, str(camera.address), camera.line_scan) == ("gige", "192.168.10.2", True)
    link = pi.root / "etc/NetworkManager/system-connections/beltgrade-camera.nmconnection"
    assert {"interface-name=eth1", "address1=192.168.10.1/24"} <= set(link.read_text().split())
    assert "rmem_max=4194304" in (pi.root / "etc/systemd/system/beltgrade.service").read_text()
    calls = "\n".join(pi.calls())
    assert "libaravis-0.8-0" in calls and "connection up beltgrade-camera" in calls

    add_belt(site, "a", **cells | {"camera_port": ""})
    provision("push", site.folder, environment=pi.environment)
    assert not link.exists()
    assert "sysctl" not in (add_belt(site, "b").setup / "system/beltgrade.service").read_text()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,,,eth1,", "needs the camera's address"),
        ("a,,camera-7,,", "no IPv4 address"),
        ("a,,10.0.0.9,,ov9281", "a belt has one camera"),
        ("a,,192.168.10.2,usb,", "no Ethernet port"),
        ("a,,192.168.10.2,eth0,", "eth0 carries the plant's network"),
        ("a,,192.168.10.255,eth1,", "an end of 192.168.10.0/24"),
        ("a,10.0.0.21,10.0.0.9,eth1,", "in the plant's network; clear camera_port"),
        ("a,10.0.0.21,192.168.10.2,,", "no cable of the board leads to"),
        ("a,10.0.0.21,10.0.0.21,,", "each need their own address"),
        ("a,10.0.0.21,10.0.0.9,,\nb,10.0.0.22,10.0.0.9,,", "each needs its own"),
    ],
)
def test_a_camera_that_could_not_be_reached_is_refused(tmp_path, rows, message):
    (tmp_path / "belts.csv").write_text(f"belt,address,camera_address,camera_port,camera\n{rows}\n")
    with pytest.raises(BeltgradeError, match=message):
        read_belts(tmp_path / "belts.csv")
