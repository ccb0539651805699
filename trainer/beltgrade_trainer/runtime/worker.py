"""A child process that answers calls, is replaced if it dies, and never outlives its parent."""

import atexit
import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Generic, TypeVar

Request = TypeVar("Request")
Response = TypeVar("Response")

LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"


class WorkerDied(Exception):
    """The call has no answer. The next one starts a new process."""


class Worker(Generic[Request, Response]):
    """`build()` runs in the child, when it is first called, and gives what answers the calls."""

    def __init__(
        self, name: str, build: Callable[[], Callable[[Request], Response]], niceness: int = 0
    ) -> None:
        self._name, self._build, self._niceness = name, build, niceness
        self._child: tuple[BaseProcess, Connection[Any, Any]] | None = None
        self._lock = threading.Lock()
        self._closed = False
        self._scratch: str | None = None  # the child's temporary files, which a kill would leave
        # At exit, multiprocessing would send the child SIGTERM and wait for it for ever.
        atexit.register(self.close)

    def __call__(self, request: Request) -> Response:
        process, pipe = self._running()
        try:
            pipe.send(request)
            response: Response = pipe.recv()
        except (EOFError, OSError):
            process.kill()
            process.join()
            raise WorkerDied(f"the {self._name} process ended ({process.exitcode})") from None
        return response

    def close(self) -> None:
        """Stop at once, from any thread. Whatever the child had not committed is undone."""
        atexit.unregister(self.close)
        with self._lock:
            self._closed = True
            if self._child:
                self._child[0].kill()
                self._child[0].join()
            _remove(self._scratch)

    def _running(self) -> "tuple[BaseProcess, Connection[Any, Any]]":
        with self._lock:
            if self._closed:
                raise WorkerDied(f"the {self._name} process was stopped")
            if self._child is None or not self._child[0].is_alive():
                _remove(self._scratch)
                self._scratch = None
                with suppress(OSError):  # a full disk must not stop work that needs none
                    self._scratch = tempfile.mkdtemp(prefix=f"beltgrade-{self._name}-")
                # Forking would copy other threads' locks, and the database's open files.
                context = multiprocessing.get_context("spawn")
                ours, theirs = context.Pipe()
                process = context.Process(
                    target=_answer,
                    args=(theirs, self._build, self._niceness, self._scratch),
                    name=self._name,
                    daemon=True,
                )
                process.start()
                theirs.close()
                self._child = (process, ours)
            return self._child


def _answer(
    pipe: "Connection[Any, Any]",
    build: Callable[[], Callable[[Any], Any]],
    niceness: int,
    scratch: str | None,
) -> None:
    # Ctrl-C and systemd signal the whole process group. The parent stops us, between two batches.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format=LOG_FORMAT)
    os.nice(niceness)
    tempfile.tempdir = scratch
    threading.Thread(target=_follow_parent, args=[scratch], daemon=True).start()
    handle = build()
    try:
        while True:
            try:
                request = pipe.recv()
            except EOFError:
                return
            pipe.send(handle(request))
    finally:  # the pipe may tell of the parent's death before that thread has woken
        _remove(scratch)


def _remove(folder: str | None) -> None:
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


def _follow_parent(scratch: str | None) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _remove(scratch)
    os._exit(1)
