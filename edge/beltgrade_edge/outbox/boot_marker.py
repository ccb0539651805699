"""Where a boot's records end and whether it stopped cleanly, for the next boot to report."""

import contextlib
import fcntl
import os
import secrets
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from beltgrade.io.files import sync_path
from beltgrade_edge.outbox.segments import Entry
from beltgrade_protocol.wire import Count, Payload, Seconds, Token

_BYTES = 256  # always rewritten whole and in place, within one sector


class Mark(Payload):
    version: Literal[1] = 1
    boot: Token
    clock: Token
    seq: Count | None = None
    end_s: Seconds | None = None  # of its last verdict, or with none, of its start
    wall_s: float | None = None
    verdict: Count = 0  # the journal's number of the last that was spooled
    clean: bool = False


def clock_token() -> str:
    """Names the monotonic clock, which starts again only when the kernel does."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", "")[:16]
    except OSError:
        return secrets.token_hex(8)


class BootMarker:
    """Also the lock on the spool: a new boot waits here until the old one has written its last.

    A disk that cannot be written leaves the next boot knowing less, and does no other harm.
    """

    def __init__(self, path: Path, boot: str, clock: str) -> None:
        self.previous: Mark | None = None
        self.unclean = False
        self._mark = Mark(boot=boot, clock=clock)
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            if text := os.pread(self._descriptor, _BYTES, 0):
                with contextlib.suppress(ValidationError):
                    self.previous = Mark.model_validate_json(text)
                self.unclean = not (self.previous and self.previous.clean)
            verdict = self.previous.verdict if self.previous and self.previous.clock == clock else 0
            self._write({"verdict": verdict}, sync=True)
            sync_path(path.parent)

    def claim(self, verdict: int) -> None:
        """Before the batch is spooled, so that a kill in between cannot have it counted twice."""
        self._write({"verdict": verdict})

    def advance(self, entry: Entry) -> None:
        """Not synced, so after a power cut the mark may be some seconds behind the records."""
        covers = entry.kind in ("boot", "verdicts")
        times = {"end_s": entry.end_s, "wall_s": entry.wall_s} if covers else {}
        self._write({"seq": entry.seq, **times})

    def close(self, clean: bool) -> None:
        self._write({"clean": clean}, sync=True)
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _write(self, changes: dict[str, object], sync: bool = False) -> None:
        self._mark = self._mark.model_copy(update=changes)
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.pwrite(self._descriptor, self._mark.model_dump_json().encode().ljust(_BYTES), 0)
                if sync:
                    os.fsync(self._descriptor)
