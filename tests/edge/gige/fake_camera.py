"""Aravis's own fake camera, on the loopback interface of a network of our own."""

import ctypes
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.edge.helpers import wait_for

PROGRAM = "arv-fake-gv-camera-0.8"
ADDRESS, CONTROL_PORT = "127.0.0.1", 3956
CLONE_NEWNET = 0x40000000


@contextmanager
def own_network(ip):
    """Moves this thread, and all that it starts, to where there is nothing but loopback. Yields
    whether that was allowed: without root it stays on the machine's loopback."""
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as home:
        if libc.unshare(CLONE_NEWNET):
            with socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.bind((ADDRESS, CONTROL_PORT))  # fails if a camera that is not ours is there
            yield False
            return
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield True
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


class FakeCamera:
    def __init__(self, program, folder):
        self._program, self._description = program, folder / "camera.xml"
        self._process = None

    def plug_in(self, description=None, lost_per_thousand=0):
        options = [f"--interface={ADDRESS}", f"--gvsp-lost-ratio={lost_per_thousand}"]
        if description:
            self._description.write_text(description)
            options.append(f"--genicam={self._description}")
        self._process = subprocess.Popen([self._program, *options], stdout=subprocess.DEVNULL)
        sockets = Path(f"/proc/{self._process.pid}/net/udp")
        wait_for(lambda: f"0100007F:{CONTROL_PORT:04X}" in sockets.read_text())

    def unplug(self):
        if self._process:
            self._process.kill()
            self._process.wait()


def ramp(number, rows, width):
    """What the fake draws in a buffer, at 10 ms and no gain."""
    y, x = np.mgrid[:rows, :width]
    return ((x + y + number) % 255).astype(np.uint8)


def _register(name, address, index=""):
    return (
        f'<IntReg Name="{name}"><Address>{address:#x}</Address>{index}<Length>4</Length>'
        "<AccessMode>RW</AccessMode><pPort>Device</pPort><Cachable>NoCache</Cachable>"
        "<Sign>Unsigned</Sign><Endianess>BigEndian</Endianess></IntReg>"
    )


def _integer(name, address, low, high, step=1):
    limits = f"<Min>{low}</Min><Max>{high}</Max><Inc>{step}</Inc>"
    node = f'<Integer Name="{name}"><pValue>{name}Reg</pValue>{limits}</Integer>'
    return node + _register(f"{name}Reg", address)


def _float(name, address, low, high, to="FROM", back="TO", unit=""):
    return (
        f'<Float Name="{name}"><pValue>{name}Formula</pValue><Min>{low}</Min><Max>{high}</Max>'
        f'<Unit>{unit}</Unit></Float><Converter Name="{name}Formula">'
        f'<pVariable Name="H">Height</pVariable><FormulaTo>{to}</FormulaTo>'
        f"<FormulaFrom>{back}</FormulaFrom><pValue>{name}Reg</pValue></Converter>"
    ) + _register(f"{name}Reg", address)


def _choice(name, address, entries, index=""):
    values = "".join(
        f'<EnumEntry Name="{entry}"><Value>{value}</Value></EnumEntry>'
        for entry, value in entries.items()
    )
    node = f'<Enumeration Name="{name}">{values}<pValue>{name}Reg</pValue></Enumeration>'
    return node + _register(f"{name}Reg", address, index)


def _command(name, address, value):
    node = f"<pValue>{name}Reg</pValue><CommandValue>{value}</CommandValue>"
    return f'<Command Name="{name}">{node}</Command>' + _register(f"{name}Reg", address)


def line_scan_description(encoder_wired=True):
    """A line-scan camera's features, on the fake's registers; those from 0x400 it ignores.

    The fake has no trigger input. With `encoder_wired` it ignores the line trigger, and sends a
    block every BlockPeriod microseconds, as under a steady encoder. Without, it waits for ever.
    """
    selectors = {"FrameStart": 0, "LineStart": 1}
    if not encoder_wired:
        selectors = {"LineStart": 0, "FrameStart": 1}
    by_selector = '<pIndex Offset="0x20">TriggerSelectorReg</pIndex>'
    nodes = [
        _choice("DeviceScanType", 0x400, {"Linescan": 0}),
        _integer("SensorWidth", 0x11C, 1, 2048),
        _integer("Width", 0x100, 16, 2048, 16),
        _integer("Height", 0x104, 2, 2048, 2),
        _integer("OffsetX", 0x130, 0, 2032, 16),
        _choice("PixelFormat", 0x128, {"Mono8": 0x01080001}),
        _choice("ExposureAuto", 0x404, {"Continuous": 0, "Off": 1}),
        _float("Gamma", 0x408, 0.1, 4, "FROM * 100 - 45", "(TO + 45) / 100"),
        _float("Gain", 0x40C, 0, 12, "FROM * 100", "TO / 100", "dB"),
        # The fake's ramp is whole at 10 ms, which is longer than a line.
        _float("ExposureTime", 0x120, 2, 10000, "FROM * 50", "TO / 50"),
        _float("AcquisitionLineRate", 0x138, 100, 20000, "H * 1000000 / FROM", "H * 1000000 / TO"),
        _choice("AcquisitionLineRateEnable", 0x410, {"false": 0, "true": 1}),
        _integer("BlockPeriod", 0x138, 1000, 10**7),
        _choice("TriggerSelector", 0x414, selectors),
        _choice("TriggerMode", 0x300, {"Off": 0, "On": 1}, by_selector),
        _choice("TriggerSource", 0x304, {"Line1": 0}, by_selector),
        _command("AcquisitionStart", 0x124, 1),
        _command("AcquisitionStop", 0x124, 0),
        '<IntSwissKnife Name="PayloadSize"><pVariable Name="W">Width</pVariable>'
        '<pVariable Name="H">Height</pVariable><Formula>W * H</Formula></IntSwissKnife>',
    ]
    return (
        '<?xml version="1.0"?><RegisterDescription ModelName="Line" VendorName="Aravis" '
        'SchemaMajorVersion="1" SchemaMinorVersion="0" SchemaSubMinorVersion="1">'
        f'{"".join(nodes)}<Port Name="Device"/></RegisterDescription>'
    )
