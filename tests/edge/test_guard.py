"""The real nozzle process, its real pin drivers, and the guard, on simulated wires."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_edge.nozzle.gpio import GpiodEdges, GpioPins, claim_lines, use_simulator
from beltgrade_edge.nozzle.guard import NozzleGuard
from beltgrade_edge.nozzle.messages import Order
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_hil.fakes.rpi_gpio import Gpio, LgpioError
from tests.edge.helpers import make_config, wait_for, world_of

# Long pulses and much patience: these tests are about what happens, not how soon.
SLOW = {"max_pulse_ms": 5000, "watchdog_ms": 1000}

HOLD_OPEN = """
import sys, time
from pathlib import Path
from beltgrade_edge.config.schema import read_uncalibrated
from beltgrade_edge.nozzle.guard import NozzleGuard
from beltgrade_edge.nozzle.wiring import plan_for
with NozzleGuard(plan_for(read_uncalibrated(Path(sys.argv[1])))) as guard:
    guard.test_pulse(0, 5000)
    print(guard.pid, flush=True)
    time.sleep(60)
"""

# A job in the background would inherit these signals ignored.
AS_IN_A_TERMINAL = """
import resource, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGTSTP, signal.SIG_DFL)
"""


def open_for_ms(wire):
    rise, fall = wire.edges()
    return (fall.time_ns - rise.time_ns) / 1e6


@pytest.mark.parametrize(
    ("number", "cause"),
    [(signal.SIGKILL, "signal 9"), (signal.SIGTERM, "SIGTERM"), (signal.SIGSTOP, "fell silent")],
)
def test_the_guard_shuts_the_valve_of_a_lost_nozzle_process_and_replaces_it(
    tmp_path, caplog, number, cause
):
    config = make_config(tmp_path, ejection=SLOW)
    wire = world_of(config).wire(17)
    with NozzleGuard(plan_for(config)) as guard:
        guard.test_pulse(0, 5000)
        assert wire.high
        first = guard.pid
        os.kill(first, number)
        wait_for(lambda: guard.restarts and guard.running)
        assert open_for_ms(wire) < 4000 and not Path(f"/proc/{first}").exists()
        assert cause in caplog.text
        [pulse] = guard.outcomes
        assert pulse.end_mm - pulse.start_mm >= open_for_ms(wire) - 500 and pulse.end_mm < 1e6
        guard.test_pulse(0, 5000)
        assert wire.high
    assert not wire.high and not Path(f"/proc/{guard.pid}").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_nozzle_process_shuts_the_valve_when_its_parent_is_lost(tmp_path, number):
    wire = world_of(make_config(tmp_path, ejection=SLOW)).wire(17)
    command = [sys.executable, "-c", HOLD_OPEN, tmp_path / "board.toml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        try:
            parent.stdout.readline()
            parent.send_signal(number)
            wait_for(lambda: not wire.high)
            assert open_for_ms(wire) < 4000
        finally:
            parent.kill()
    wait_for(lambda: not wire.driven)


@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGQUIT])
def test_a_key_that_signals_both_processes_leaves_no_valve_open(tmp_path, number):
    wire = world_of(make_config(tmp_path, ejection=SLOW)).wire(17)
    command = [sys.executable, "-c", AS_IN_A_TERMINAL + HOLD_OPEN, tmp_path / "board.toml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as parent:
        try:
            parent.stdout.readline()
            os.killpg(parent.pid, number)
            wait_for(lambda: not wire.high)
            assert open_for_ms(wire) < 4000
        finally:
            parent.kill()


def test_a_crash_of_the_nozzle_process_is_logged_with_its_cause(tmp_path, caplog):
    with NozzleGuard(plan_for(make_config(tmp_path, ejection=SLOW))) as guard:
        guard.send(Order(0, 99, 0, 10, None, False))
        wait_for(lambda: guard.restarts and guard.running)
    assert "it crashed with IndexError" in caplog.text


def test_valves_off_shuts_what_two_dead_processes_left_open(tmp_path, cli):
    wire = world_of(make_config(tmp_path, ejection=SLOW)).wire(17)
    command = [sys.executable, "-c", HOLD_OPEN, tmp_path / "board.toml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        nozzle = int(parent.stdout.readline())
        parent.send_signal(signal.SIGSTOP)
        os.waitpid(parent.pid, os.WUNTRACED)  # until then its guard could still shut the valve
        os.kill(nozzle, signal.SIGKILL)
        parent.kill()
    assert wire.high
    cli("valves-off", tmp_path / "board.toml")
    assert not wire.high


def test_test_pulses_are_refused_with_the_reason(tmp_path):
    config = make_config(tmp_path, ejection=SLOW, pins={"enable": 5}, simulator={"enable": False})
    with NozzleGuard(plan_for(config)) as guard:
        for arguments, message in [
            ((0, 50), "guard is open"),
            ((1, 50), "no nozzle 1"),
            ((0, 9000), "at most 5000 ms"),
        ]:
            with pytest.raises(BeltgradeError, match=message):
                guard.test_pulse(*arguments)
    assert world_of(config).wire(17).edges() == []


def test_a_pin_that_another_program_holds_is_named(tmp_path):
    config = make_config(tmp_path)
    claim = world_of(config).claim(17)
    with pytest.raises(BeltgradeError, match="pin 17 cannot be claimed"):
        NozzleGuard(plan_for(config)).__enter__()
    claim.release()


def test_a_chip_that_this_user_may_not_open_gets_one_line(tmp_path, monkeypatch):
    def refuse(*_):
        raise LgpioError("can not open gpiochip")

    use_simulator(plan_for(make_config(tmp_path)).simulator)
    monkeypatch.setattr(Gpio, "setmode", refuse)
    with pytest.raises(BeltgradeError, match="add this user to the gpio group"):
        GpioPins([17], {})


@pytest.mark.parametrize("active_low", [[], ["enable", "air_ok", "bin_full", "belt_running"]])
def test_every_cut_input_wire_reads_as_trouble(tmp_path, active_low):
    use_simulator(plan_for(make_config(tmp_path)).simulator)  # with no sensor on any pin
    wired = {"enable": 5, "air_ok": 6, "bin_full": 12, "belt_running": 13}
    plan = plan_for(make_config(tmp_path, pins=wired | {"active_low": active_low}))
    with ExitStack() as claimed:
        pins, _ = claim_lines(plan, claimed)
        assert [name for name, pin in wired.items() if pins.read(pin)] == ["bin_full"]


def test_claiming_a_line_that_was_left_high_drives_it_low(tmp_path):
    config = make_config(tmp_path, pins={"enable": 5, "bin_full": 12, "active_low": "bin_full"})
    wire = world_of(config).wire(17)
    wire.drive(True, 0)
    use_simulator(plan_for(config).simulator)
    with closing(GpioPins([17], {5: False, 12: True, 20: False, 21: True})) as pins:
        assert not wire.high
        # 20 and 21 have nothing on them, like a cut wire.
        assert [pins.read(pin) for pin in (5, 12, 20, 21)] == [True, False, False, False]
        pins.write(17, True)
    assert not wire.high


@pytest.mark.parametrize("pi", [4, 5])
def test_encoder_edges_carry_the_kernels_times_and_numbers(tmp_path, pi):
    config = make_config(
        tmp_path, pins={"encoder": 16}, belt={"encoder_mm_per_pulse": 10}, simulator={"pi": pi}
    )
    use_simulator(plan_for(config).simulator)
    edges = []
    with closing(GpiodEdges(16)) as encoder:
        wait_for(lambda: edges.extend(encoder.edges()) or len(edges) > 5)
    assert edges[5].number - edges[0].number == 5
    assert edges[5].time_ns - edges[0].time_ns == pytest.approx(50e6, rel=0.01)


def test_the_nozzle_process_imports_nothing_heavy():
    check = (
        "import sys, beltgrade_edge.nozzle.__main__\n"
        "print(sorted({'numpy', 'numba', 'pydantic', 'typer'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "[]\n"
