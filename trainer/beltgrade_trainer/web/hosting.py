"""Serving the dashboard and the metrics over HTTP, or HTTPS."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from prometheus_client import CollectorRegistry

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.runtime.listening import listen
from beltgrade_trainer.settings import TrainerSettings
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.web.app import create_app


@contextmanager
def hosted(store: Store, settings: TrainerSettings, registry: CollectorRegistry) -> Iterator[str]:
    """Serve on a thread, and yield the dashboard's address once it answers."""
    web = settings.web
    config = uvicorn.Config(
        create_app(store, settings, registry),
        ssl_certfile=web.cert_file,
        ssl_keyfile=web.key_file,
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,  # sign-in links must never reach a log
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    try:
        config.load()
    except OSError as error:
        raise BeltgradeError(f"cannot use web.cert_file and key_file: {error.strerror}") from None
    server = uvicorn.Server(config)
    with listen(web.host, web.port, "web.port, or give --port") as listener:
        url = web.url(listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        thread.start()
        while not server.started:
            thread.join(0.01)
            if not thread.is_alive():
                raise RuntimeError("the web server did not start")
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(10)
