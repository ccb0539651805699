"""A deadline for library calls that can hang while they hold the GIL.

No thread of this process could notice that, nor would it obey Ctrl-C. So another process watches.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Its input ends only if the watched process dies first.
_WATCHER = """
import os, select, signal, sys
pid, seconds, last_words = sys.argv[1:]
if not select.select([sys.stdin], [], [], float(seconds))[0]:
    try:
        if select.select([], [sys.stderr], [], 1)[1]:
            print(last_words, file=sys.stderr, flush=True)
    finally:
        os.kill(int(pid), signal.SIGKILL)
"""


@contextmanager
def killed_after(seconds: float, problem: Exception) -> Iterator[None]:
    """Report the problem and end this process, unless the block is left in time."""
    arguments = str(os.getpid()), str(seconds), f"beltgrade: {problem}"
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHER, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of the Ctrl-C that a hang invites
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()
