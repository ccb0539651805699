"""Modbus comes up when it can, and never stands in the way of sorting."""

import re
import socket
import subprocess
import sys
from contextlib import closing

import pytest
from pymodbus.client import ModbusTcpClient

from beltgrade_edge.config.schema import ModbusConfig
from beltgrade_edge.health import modbus
from beltgrade_provisioning import writing
from tests.edge.helpers import wait_for

LATE = "192.0.2.7"  # only ever inside a network namespace that the test makes
BOARD = f"""
import logging.handlers, queue
from pymodbus.client import ModbusTcpClient
from beltgrade_edge.config.schema import ModbusConfig
from beltgrade_edge.health import modbus

modbus.log.addHandler(logging.handlers.QueueHandler(said := queue.Queue()))
modbus.log.setLevel("INFO")
modbus.RETRY_S = 0.01
server = modbus.ModbusServer(ModbusConfig(host="{LATE}", port=502))
for _ in range(2):
    print(said.get(timeout=30).message, flush=True)
print(ModbusTcpClient("{LATE}", port=502, timeout=60).read_input_registers(0).registers)
server.close()
"""


def test_a_port_that_is_taken_is_had_once_it_is_free(monkeypatch, caplog):
    monkeypatch.setattr(modbus, "RETRY_S", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with closing(modbus.ModbusServer(ModbusConfig(port=port))):
            wait_for(lambda: "keeps trying" in caplog.text)
        server = modbus.ModbusServer(ModbusConfig(port=port))
        wait_for(lambda: caplog.text.count("keeps trying") == 2)
    with closing(server), closing(ModbusTcpClient("127.0.0.1", port=port, timeout=60)) as plc:
        wait_for(plc.connect)
        assert plc.read_input_registers(0).registers == [modbus.MAP_VERSION]
    assert caplog.text.count("keeps trying") == 2


def unit_capabilities():
    """setpriv's options for what systemd leaves the board's service."""
    template = writing._templates.get_template("card/beltgrade/system/beltgrade.service")
    unit = template.render(packet_buffer_bytes=0)

    def listed(key):
        names = []
        for line in re.findall(f"^{key}=(.*)", unit, re.MULTILINE):
            names = [*names, *line.split()] if line else []  # an empty line starts afresh
        return ",".join(["-all", *(f"+{name[4:].lower()}" for name in names)])

    bounding, ambient = listed("CapabilityBoundingSet"), listed("AmbientCapabilities")
    return [f"--bounding-set={bounding}", f"--inh-caps={ambient}", f"--ambient-caps={ambient}"]


def test_the_service_gets_port_502_on_an_address_that_comes_up_late(program):
    unshare, setpriv, ip = map(program, ("unshare", "setpriv", "ip"))
    own_network = [unshare, "--map-root-user", "--net"]
    if subprocess.run([*own_network, "true"], check=False).returncode:
        pytest.skip("this user may not make a network namespace")
    board = [setpriv, "--securebits=+noroot", *unit_capabilities(), sys.executable, "-c", BOARD]
    network = f'read -r line; echo "$line"; {ip} address add {LATE}/32 dev lo; cat'
    script = f'{ip} link set lo up && "$@" | ({network})'
    said = subprocess.check_output([*own_network, "sh", "-c", script, "sh", *board], text=True)
    waiting, listening, registers = said.splitlines()
    assert "keeps trying" in waiting and "now listens" in listening and registers == "[1]"
