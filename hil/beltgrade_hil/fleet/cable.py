"""A board's network cable: a relay on loopback that can be pulled out and plugged in again."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Cable(socketserver.ThreadingTCPServer):
    """While it is out, bytes go nowhere and neither end is told, as on a real network."""

    daemon_threads = True

    def __init__(self, far_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.far_port = far_port
        self.plugged = threading.Event()
        self.plugged.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def url(self) -> str:
        return f"mqtt://127.0.0.1:{self.server_address[1]}"

    def close(self) -> None:
        self.plugged.set()
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: Cable

    def handle(self) -> None:
        cable = self.server
        if not cable.plugged.is_set():
            return
        with suppress(OSError), socket.create_connection(("127.0.0.1", cable.far_port)) as far:
            other = {self.request: far, far: self.request}
            while True:
                end = select.select(list(other), [], [])[0][0]
                cable.plugged.wait()
                if not (data := end.recv(65_536)):
                    return
                other[end].sendall(data)
