from itertools import count
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from beltgrade_edge.updates.command_handler import CommandHandler
from beltgrade_protocol import signing
from beltgrade_protocol.orders import Command
from tests.edge.outbox.helpers import BOOT, make_controls

KEY = Ed25519PrivateKey.generate()
IDS = count()


def command(action, **fields):
    defaults = {"board": "b1", "id": str(next(IDS)), "boot": BOOT, "seen_s": 100.0}
    return signing.sign(Command(action=action, **defaults | fields), KEY)


@pytest.fixture
def board(tmp_path):
    board = SimpleNamespace(now_s=100.5, pulses=[])
    board.controls = make_controls(tmp_path, pulse=lambda nozzle, ms: board.pulses.append(nozzle))
    handler = CommandHandler("b1", KEY.public_key(), board.controls, None, lambda: board.now_s)
    board.handle = lambda payload: handler.handle(payload, BOOT)
    return board


def test_commands_change_the_settings(board):
    for payload in (
        command("arm"),
        command("lot", lot="L 7"),
        command("sensitivity", sensitivity=1),
    ):
        assert board.handle(payload).done
    settings = board.controls.settings
    assert (settings.armed, settings.lot, settings.sensitivity) == (True, "L 7", 1)
    assert board.handle(command("lot")).done
    assert board.controls.settings.lot is None


def test_a_repeated_command_is_answered_again_but_never_done_again(board):
    pulse = command("test_pulse")
    for board.now_s in (100.5, 101, 150):
        assert board.handle(pulse).done
    board.now_s = 1000
    assert "expired" in board.handle(pulse).reason
    assert board.pulses == [0]


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (command("arm", seen_s=90), "expired"),
        (command("arm", seen_s=200), "restarted"),
        (command("arm", boot="ee" * 8), "restarted"),
        (command("arm", board="b2"), "signature"),
        (command("disarm").replace(b"disarm", b"arm"), "signature"),
        (command("recipe", recipe="beans"), "no recipe"),
        (command("test_pulse", lane=3), "no lane"),
        (b"arm", "unsigned"),
    ],
    ids=range(8),
)
def test_a_bad_command_does_nothing_and_says_why(board, payload, reason):
    before = board.controls.settings
    reply = board.handle(payload)
    assert not reply.done and reason in reply.reason
    assert board.controls.settings == before and not board.pulses


def test_an_arm_that_was_overtaken_by_a_disarm_does_nothing(board):
    arm = command("arm", seen_s=99)
    assert board.handle(command("disarm")).done
    assert "later command" in board.handle(arm).reason
    assert not board.controls.settings.armed
