"""The local socket through which `beltgrade control` reaches a running board."""

from __future__ import annotations

import json
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.health.alarms import ALARMS
from beltgrade_edge.health.console import health_json, settings_json
from beltgrade_edge.vision.observer import Health, Observer

if TYPE_CHECKING:
    from beltgrade_edge.config.controls import Controls

SOCKET_FILE = "control.sock"
TIMEOUT_S = 10
MAX_LINE_BYTES = 1 << 16


@contextmanager
def _address(state_dir: Path) -> Iterator[str]:
    """A socket's path is limited to 107 bytes, so go by way of its folder's descriptor."""
    folder = os.open(state_dir, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_FILE}"
    finally:
        os.close(folder)


def ask(state_dir: Path, action: str, value: object = None) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as connection, _address(state_dir) as address:
            connection.settimeout(TIMEOUT_S)
            connection.connect(address)
            connection.sendall(json.dumps([action, value]).encode() + b"\n")
            with connection.makefile("rb") as replies:
                reply = json.loads(replies.readline(MAX_LINE_BYTES))
    except (FileNotFoundError, ConnectionRefusedError) as error:
        raise BeltgradeError("this board is not running; start it with `beltgrade run`") from error
    except PermissionError as error:
        raise BeltgradeError("only the board's own user may control it; use sudo") from error
    except (OSError, ValueError) as error:
        raise BeltgradeError(f"the board does not answer ({error}); restart it") from error
    if "error" in reply:
        raise BeltgradeError(reply["error"])
    return reply["result"]


class ControlServer(Observer):
    def __init__(self, state_dir: Path, controls: Controls) -> None:
        self._path = state_dir / SOCKET_FILE
        self._health: Health | None = None
        self._controls = controls
        self._actions: dict[str, Callable[[Any], None]] = {
            "arm": lambda _: controls.arm(True),
            "disarm": lambda _: controls.arm(False),
            "recipe": lambda name: controls.select_recipe(str(name)),
            "sensitivity": lambda value: controls.set_sensitivity(float(value)),
            "lot": lambda text: controls.set_lot(str(text)),
            "pulse": lambda nozzle: controls.test_pulse(int(nozzle)),
            "baseline": lambda _: controls.reset_baseline(),
        }
        answer = self._answer

        class Handler(socketserver.StreamRequestHandler):
            timeout = TIMEOUT_S

            def handle(self) -> None:
                with suppress(OSError):
                    reply = answer(self.rfile.readline(MAX_LINE_BYTES))
                    self.wfile.write(json.dumps(reply).encode() + b"\n")

        self._path.unlink(missing_ok=True)
        with _address(state_dir) as address:
            self._server = socketserver.ThreadingUnixStreamServer(address, Handler, False)
            self._server.server_bind()
        self._path.chmod(0o600)
        self._server.daemon_threads = True
        self._server.server_activate()
        serve = self._server.serve_forever
        threading.Thread(target=serve, args=(0.2,), name="control", daemon=True).start()

    def health(self, health: Health) -> None:
        self._health = health

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        with suppress(OSError):
            self._path.unlink()

    def _answer(self, line: bytes) -> dict[str, Any]:
        try:
            action, value = json.loads(line)
            if action == "status":
                if self._health is None:
                    raise BeltgradeError("the board is still starting")
                return {"result": health_json(self._health)}
            self._actions[action](value)
        except BeltgradeError as error:
            return {"error": str(error)}
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return {"error": "the board does not understand this request"}
        setup = self._controls.setup
        warning = {"warning": ALARMS["sensitivity"].message} if setup.ejects_good else {}
        return {"result": settings_json(setup.settings) | warning}
