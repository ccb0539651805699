"""`beltgrade serve`."""

import logging
import shlex
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from beltgrade_trainer.commands.options import DEFAULT_FOLDER


def serve(
    folder: Annotated[
        Path,
        typer.Argument(
            envvar="BELTGRADE_DATA",
            help="Holds the store, the signing key and, optionally, trainer.toml.",
        ),
    ] = DEFAULT_FOLDER,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The dashboard's; 0 takes a free one.")
    ] = None,
) -> None:
    """Store what the boards send, train and roll out models, and serve the dashboard."""
    from beltgrade_trainer.runtime.worker import LOG_FORMAT
    from beltgrade_trainer.settings import read_settings

    settings = read_settings(folder)
    if port is not None:
        web = settings.web.model_copy(update={"port": port})
        settings = settings.model_copy(update={"web": web})
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    # The dispatcher holds the store's write lock, so a busy page must yield the GIL to it quickly.
    sys.setswitchinterval(0.0005)
    logging.basicConfig(format=LOG_FORMAT)
    for package in ("beltgrade_protocol", "beltgrade_trainer"):
        logging.getLogger(package).setLevel(logging.INFO)

    from beltgrade_trainer.accounts.users import Accounts
    from beltgrade_trainer.service import Service

    with Service(settings) as service:
        lines = [
            f"Data:       {settings.folder}",
            f"Broker:     {service.broker.broker}" + ("" if settings.mqtt else " (embedded)"),
            f"Public key: {service.public_key_file}",
            f"Dashboard:  {service.url}",
        ]
        accounts = Accounts(service.store)
        if (admin := accounts.first_admin()) and sys.stdout.isatty():
            link = accounts.sign_in_link(admin, service.url)
            lines.append(f"Sign in once, to set the first password: {link}")
        elif admin:  # in a journal or a log file, the link would be anyone's who reads it
            command = ["beltgrade", "users", "link", admin, "--data", str(settings.folder)]
            lines.append(f"Sign in once, with the link that this prints: {shlex.join(command)}")
        print("\n".join(lines), flush=True)
        stop.wait()
