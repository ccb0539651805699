"""`run`'s own copy of the verdicts that it has sent on, in case they never reach the spool.

A network process that is stalled, or still starting, loses them when it is killed. The next one
finds them here. The files are never synced and are deleted within seconds, so as a rule they stay
in memory; they are meant to outlast a kill, and not a power cut.
"""

import contextlib
import json
import time
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from beltgrade_protocol.verdict import OUTCOME_FIELDS, BeltVerdict
from beltgrade_protocol.wire import Count, Payload, Seconds, name

VERSION = 2
FILE_S = 5.0
MAX_FILES = 24
# Only what a record is made from is written. A verdict's regions would be many times as long.
_PLACE = ("lane", "start_mm", "end_mm", "time_ns")
_RECORDED = {*OUTCOME_FIELDS, *_PLACE, "settings", "score", "measurements"}
_WRITTEN: Any = {"first": ..., "at_s": ..., "speed_mm_s": ..., "verdicts": {"__all__": _RECORDED}}


class NumberedVerdicts(Payload):
    """Some of the loop's verdicts, on their way to the network process."""

    first: Count  # the number of the first; numbers rise for as long as the clock runs
    at_s: Seconds
    speed_mm_s: float
    verdicts: Annotated[list[BeltVerdict], Field(min_length=1)]

    @property
    def last(self) -> int:
        return self.first + len(self.verdicts) - 1


class Journal:
    """`run` appends, and the network process reads and deletes. Disk errors are ignored."""

    def __init__(self, folder: Path, clock: str) -> None:
        self._folder = folder
        self._clock = clock
        self._next = time.monotonic_ns() // 1000  # above any number of an earlier run
        self._file = Path()
        self._opened_s = -FILE_S

    def append(self, verdicts: list[BeltVerdict], speed_mm_s: float) -> NumberedVerdicts:
        numbered = NumberedVerdicts.model_construct(
            first=self._next, at_s=time.monotonic(), speed_mm_s=speed_mm_s, verdicts=verdicts
        )
        self._next += len(verdicts)
        with contextlib.suppress(OSError, ValueError):
            if numbered.at_s - self._opened_s >= FILE_S:
                self._opened_s = numbered.at_s
                self._file = self._folder / f"v{VERSION}-{self._clock}-{numbered.first:016d}"
                self._folder.mkdir(parents=True, exist_ok=True)
                _delete(self._files()[: 1 - MAX_FILES])
            text = numbered.model_dump_json(include=_WRITTEN, exclude_none=True).encode()
            with self._file.open("ab") as file:
                # The newline comes first, to end a line that a full disk cut short.
                file.write(b"\n%s %s" % (_checksum(text), text))
        return numbered

    def since(self, number: int) -> Iterator[NumberedVerdicts]:
        """Those that hold a verdict with a higher number."""
        for path in self._files():
            with contextlib.suppress(OSError, ValueError):
                for line in path.read_bytes().splitlines():
                    checksum, _, text = line.partition(b" ")
                    if checksum == _checksum(text):
                        is_old = path.name.startswith("v1-")
                        numbered = (
                            _from_version_1(text)
                            if is_old
                            else NumberedVerdicts.model_validate_json(text)
                        )
                        if numbered.last > number:
                            yield numbered

    def delete_through(self, number: int) -> None:
        """Delete the files whose verdicts go no further than this, and any from before a reboot."""
        files, after = self._files(), f"{number + 1:016d}"
        _delete([path for path, following in pairwise(files) if _first_number(following) <= after])
        _delete([path for path in self._folder.glob("*") if self._clock not in path.name])

    def clear(self) -> None:
        _delete(self._files())

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob(f"v[1-{VERSION}]-{self._clock}-*"), key=_first_number)


def _from_version_1(text: bytes) -> NumberedVerdicts:
    fields = json.loads(text)
    for verdict in fields["verdicts"]:
        settings = verdict["settings"]
        settings["model"] = settings["model_id"]
        settings["recipe"] = name(settings["recipe"])
        settings["reject_classes"] = [name(label) for label in settings["reject_classes"]]
        settings["lot"] = name(settings["lot"]) if settings["lot"] else None
        verdict["suppressed_by"] = verdict["suppressed_reason"]
        if verdict["judgement"] == "class":
            verdict.update(judgement="graded", reason="class" if verdict["reject"] else None)
        else:
            reason = verdict["uninspected_reason"]
            verdict.update(label=verdict["judgement"], score=1.0, reason=reason)
    return NumberedVerdicts.model_validate(fields)


def _first_number(path: Path) -> str:
    return path.name.rpartition("-")[2]


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


def _delete(paths: Sequence[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
