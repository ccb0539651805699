"""Opening a port, with a plain message when it cannot be had."""

import os
import socket

from beltgrade.errors import BeltgradeError


def listen(host: str, port: int, setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise BeltgradeError(
            f"cannot listen on {host}:{port} ({cause}); change {setting}"
        ) from None
    # Accepted connections inherit this. Without it, small replies wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
