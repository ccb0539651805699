"""The spool's files: records appended one after another, each with a checksum."""

import contextlib
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from beltgrade.io.files import sync_path
from beltgrade_protocol.wire import MAX_COUNT, MAX_S

_MAGIC = b"\xbe\x17"  # never part of the JSON between headers, which is valid UTF-8
_CHECK = struct.Struct("<2sI")  # magic, CRC-32 of the rest
_HEAD = struct.Struct("<I12s8sQ8sddd")  # the payload's size, then an Entry's first fields
HEADER_BYTES = _CHECK.size + _HEAD.size


@dataclass(slots=True, eq=False)
class Entry:
    """A spooled record, without its payload."""

    kind: str
    boot: str
    seq: int
    clock: str
    start_s: float
    end_s: float
    wall_s: float
    size: int
    offset: int = 0
    sent_s: float | None = None
    failures: int = 0  # times it went unacknowledged while other records got through


class Segment:
    """One file of the spool or, while the disk takes nothing, the same bytes in memory."""

    def __init__(
        self, path: Path, size: int = 0, opened_s: float | None = None, on_disk: bool = True
    ) -> None:
        self.path = path
        self.on_disk = on_disk
        self.size = size
        self.opened_s = opened_s  # None once it takes no more records
        self.damaged = 0  # places where `load` found something other than a record
        # The unacknowledged records by (boot, seq). None: not indexed, which keeps memory flat.
        self.pending: dict[tuple[str, int], Entry] | None = None if opened_s is None else {}
        self._memory = bytearray()
        self._synced = size

    def append(self, entry: Entry, payload: bytes) -> None:
        assert self.pending is not None
        boot, clock = bytes.fromhex(entry.boot), bytes.fromhex(entry.clock)
        times_s = (entry.start_s, entry.end_s, entry.wall_s)
        head = _HEAD.pack(len(payload), entry.kind.encode(), boot, entry.seq, clock, *times_s)
        data = _CHECK.pack(_MAGIC, zlib.crc32(head + payload)) + head + payload
        if not self.on_disk:
            self._memory += data
        else:
            # Once written it survives a kill; `sync` is for power cuts.
            with self.path.open("ab") as file:
                file.write(data)
        entry.offset = self.size + HEADER_BYTES
        self.size += len(data)
        self.pending[entry.boot, entry.seq] = entry

    def read(self, entry: Entry) -> bytes:
        if not self.on_disk:
            return bytes(self._memory[entry.offset : entry.offset + entry.size])
        with self.path.open("rb") as file:
            file.seek(entry.offset)
            return file.read(entry.size)

    def load(self) -> dict[tuple[str, int], Entry]:
        """Index the file, stepping over damage. A torn last record is what a power cut leaves."""
        if self.pending is not None:
            return self.pending
        self.pending = {}
        try:
            data = self.path.read_bytes()
        except OSError:
            self.damaged += 1
            return self.pending
        start = expected = 0
        while 0 <= (start := data.find(_MAGIC, start)) <= len(data) - HEADER_BYTES:
            if (entry := _entry_at(data, start)) is None:
                start += 1
                continue
            self.damaged += start != expected
            self.pending[entry.boot, entry.seq] = entry
            start = expected = entry.offset + entry.size
        return self.pending

    def _move_to_disk(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(self._memory)
        except OSError:
            self.path.unlink(missing_ok=True)
            raise
        self.on_disk = True
        self._memory.clear()

    def sync(self) -> None:
        if not self.on_disk:
            self._move_to_disk()
        if self._synced != self.size:
            sync_path(self.path)
            if not self._synced:
                sync_path(self.path.parent)
            self._synced = self.size

    def delete(self) -> None:
        if self.on_disk:
            # On a disk gone read-only the records come again after a restart, which is harmless.
            with contextlib.suppress(OSError):
                self.path.unlink()


def _entry_at(data: bytes, start: int) -> Entry | None:
    size, kind, boot, seq, clock, *times_s = _HEAD.unpack_from(data, start + _CHECK.size)
    name, offset = kind.rstrip(b"\0"), start + HEADER_BYTES
    start_s, end_s, wall_s = times_s
    is_whole = (
        offset + size <= len(data)
        # Before the checksum, or each false start would cost one over the rest of the file.
        and data.find(_MAGIC, offset, offset + size) < 0
        and zlib.crc32(data[start + _CHECK.size : offset + size])
        == _CHECK.unpack_from(data, start)[1]
    )
    # Its header must be fit to go into a report of its loss.
    in_range = 0 <= start_s < MAX_S and 0 <= end_s < MAX_S and math.isfinite(wall_s)
    if not (is_whole and in_range and name.isalpha() and seq < MAX_COUNT):
        return None
    return Entry(name.decode(), boot.hex(), seq, clock.hex(), start_s, end_s, wall_s, size, offset)
