"""The spool's files: records appended one after another, each with a checksum."""

import contextlib
import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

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

    def __init__(self, path: Path | None, size: int = 0, opened_s: float | None = None) -> None:
        self.path = path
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
        if self.path is None:
            self._memory += data
        else:
            # Once written it survives a kill; `sync` is for power cuts.
            with self.path.open("ab") as file:
                file.write(data)
        entry.offset = self.size + HEADER_BYTES
        self.size += len(data)
        self.pending[entry.boot, entry.seq] = entry

    def read(self, entry: Entry) -> bytes:
        if self.path is None:
            return bytes(self._memory[entry.offset : entry.offset + entry.size])
        with self.path.open("rb") as file:
            file.seek(entry.offset)
            return file.read(entry.size)

    def load(self) -> dict[tuple[str, int], Entry]:
        """Index the file, stepping over damage. A torn last record is what a power cut leaves."""
        if self.pending is not None:
            return self.pending
        assert self.path is not None
        self.pending = {}
        try:
            data = self.path.read_bytes()
        except OSError:
            self.damaged += 1
            return self.pending
        start = expected = 0
        while 0 <= (start := data.find(_MAGIC, start)) <= len(data) - HEADER_BYTES:
            fields = _HEAD.unpack_from(data, start + _CHECK.size)
            size, kind, boot, seq, clock, start_s, end_s, wall_s = fields
            end = start + HEADER_BYTES + size
            if zlib.crc32(data[start + _CHECK.size : end]) != _CHECK.unpack_from(data, start)[1]:
                start += 1
                continue
            self.damaged += start != expected
            name = kind.rstrip(b"\0").decode()
            entry = Entry(name, boot.hex(), seq, clock.hex(), start_s, end_s, wall_s, size)
            entry.offset = start + HEADER_BYTES
            self.pending[entry.boot, seq] = entry
            start = expected = end
        return self.pending

    def sync(self) -> None:
        if self.path is not None and self._synced != self.size:
            sync_path(self.path)
            if not self._synced:
                sync_path(self.path.parent)
            self._synced = self.size

    def delete(self) -> None:
        if self.path is not None:
            # On a disk gone read-only the records come again after a restart, which is harmless.
            with contextlib.suppress(OSError):
                self.path.unlink()


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
