"""The disk queue that holds records until the trainer has stored them.

It spares the SD card: files are only appended to and deleted whole, and nothing is synced unless
it has gone unacknowledged for a few seconds.
"""

import contextlib
import errno
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

from beltgrade_edge.outbox.segments import Entry, Segment
from beltgrade_protocol.orders import seq_ranges
from beltgrade_protocol.records import Loss, SeqRange

VERSION = 1
# In the order of sending. A full spool drops them in the opposite order.
TIERS = ("events", "verdicts", "vectors", "frames", "rejects")
SEGMENT_BYTES = 1_000_000
MEMORY_BYTES = 8_000_000  # held while the disk takes nothing
SYNC_AFTER_S = 3.0
RETIRE_AFTER_S = 20.0  # sooner than Linux writes a file back by itself
_INDEXED = 3  # segments at the new end of a tier that stay indexed for late acknowledgements
_FILE = re.compile(rf"v(\d+)-(\d+)\.({'|'.join(TIERS)})")


def tier_of(kind: str) -> str:
    # A calibration holds images, and is sent again at every start.
    return kind if kind in TIERS else "frames" if kind == "calibration" else "events"


class Spool:
    def __init__(self, folder: Path, capacity_bytes: int) -> None:
        self.size = 0
        self.losses: list[tuple[str, Loss]] = []  # with their reasons, for the owner to report
        self.damaged: Counter[str] = Counter()  # likewise: unreadable records, by tier
        self.disk_problem: str | None = None
        self.newer_files = False
        self._folder = folder
        self._capacity = capacity_bytes
        self._segment_bytes = min(SEGMENT_BYTES, capacity_bytes // 16)
        self._tiers: dict[str, deque[Segment]] = {tier: deque() for tier in TIERS}
        self._indexed: dict[Segment, str] = {}  # and their tiers
        self._number = 0
        self._synced_s = 0.0
        with contextlib.suppress(OSError):  # the first append will report it
            self._find_files()

    def _find_files(self) -> None:
        for path in sorted(self._folder.iterdir()):
            if not (name := _FILE.fullmatch(path.name)):
                continue
            if int(name[1]) > VERSION:
                self.newer_files = True
                continue
            self._number = int(name[2])
            segment = Segment(path, path.stat().st_size)
            self._tiers[name[3]].append(segment)
            self.size += segment.size

    @property
    def empty(self) -> bool:
        return all(s.pending == {} for segments in self._tiers.values() for s in segments)

    def append(self, entry: Entry, payload: bytes, now_s: float) -> None:
        # If the disk is back, a kill must not find this record and those before it in memory.
        for held in [segment for segment in self._indexed if not segment.on_disk]:
            self._sync(held)
            if not held.on_disk:
                break
        tier = tier_of(entry.kind)
        on_disk = True
        while True:
            segment = self._open_segment(tier, now_s, on_disk)
            before = segment.size
            try:
                if segment.on_disk and not before:
                    self._folder.mkdir(parents=True, exist_ok=True)
                segment.append(entry, payload)
                break
            except OSError as error:
                segment.opened_s = None  # its last record may be torn
                if not segment.pending:
                    self._remove(segment)
                lesser = TIERS[max(TIERS.index(tier) + 1, TIERS.index("vectors")) :]
                full = error.errno == errno.ENOSPC
                if not (full and self._evict(lesser, "the disk is full", on_disk=True)):
                    self.disk_problem = error.strerror or str(error)
                    on_disk = False
        self.size += segment.size - before
        if self.disk_problem and not self._in_memory_bytes():
            self.disk_problem = None
        while self.size > self._capacity:
            self._evict(TIERS, "the spool is full")
        while not segment.on_disk and self._in_memory_bytes() > MEMORY_BYTES:
            self._evict(TIERS, f"the disk cannot be written: {self.disk_problem}", on_disk=False)

    def waiting(self, tier: str) -> Iterator[tuple[Segment, Entry]]:
        """Unacknowledged records, oldest first. Files are read only as the iteration gets there."""
        segments, position = self._tiers[tier], 0
        while position < len(segments):
            segment = segments[position]
            pending = self._load(segment, tier)
            if not pending and segment.opened_s is None:
                self._remove(segment)
                continue
            for entry in pending.values():
                yield segment, entry
            position += 1

    def acknowledge(self, boot: str, ranges: Sequence[SeqRange]) -> list[Entry]:
        """Forget these records, and return those that were still waiting."""
        done: list[Entry] = []
        named = sum(max(0, last - first + 1) for first, last in ranges)
        for segment in list(self._indexed):
            pending = segment.pending or {}
            if named <= len(pending):
                seqs = [seq for first, last in ranges for seq in range(first, last + 1)]
            else:
                seqs = [seq for _, seq in pending if any(a <= seq <= b for a, b in ranges)]
            done += [pending.pop((boot, seq)) for seq in seqs if (boot, seq) in pending]
            if not pending and segment.opened_s is None:
                self._remove(segment)
        return done

    def unreadable(self, segment: Segment) -> None:
        self._drop(segment, self._indexed[segment], "the spool cannot be read")

    def maintain(self, now_s: float) -> None:
        """Delete what is delivered, and sync what has waited too long or is only in memory."""
        for segment in list(self._indexed):
            old = segment.opened_s is not None and now_s - segment.opened_s > RETIRE_AFTER_S
            if old and not segment.pending:
                self._remove(segment)
        if now_s - self._synced_s >= SYNC_AFTER_S:
            self._synced_s = now_s
            for segment in self._indexed:
                oldest = next(iter((segment.pending or {}).values()), None)
                if not segment.on_disk or (oldest and now_s - oldest.end_s >= SYNC_AFTER_S):
                    self._sync(segment)

    def close(self) -> None:
        for segment in list(self._indexed):
            if segment.pending:
                self._sync(segment)
            else:
                self._remove(segment)

    def _open_segment(self, tier: str, now_s: float, on_disk: bool) -> Segment:
        segments = self._tiers[tier]
        if segments and (last := segments[-1]).opened_s is not None:
            if last.size < self._segment_bytes:
                return last
            last.opened_s = None
            if not last.pending:
                self._remove(last)
        for older in islice(reversed(segments), _INDEXED - 1, _INDEXED):
            if older is not segments[0] and older.on_disk and older in self._indexed:
                self._sync(older)
                older.pending = None
                del self._indexed[older]
        self._number += 1
        path = self._folder / f"v{VERSION}-{self._number:012d}.{tier}"
        segment = Segment(path, opened_s=now_s, on_disk=on_disk)
        segments.append(segment)
        self._indexed[segment] = tier
        return segment

    def _load(self, segment: Segment, tier: str) -> dict[tuple[str, int], Entry]:
        pending = segment.load()
        self._indexed[segment] = tier
        if segment.damaged:
            self.damaged[tier] += segment.damaged
            segment.damaged = 0
        return pending

    def _evict(self, tiers: Sequence[str], reason: str, on_disk: bool | None = None) -> bool:
        """Drop the oldest segment of the least valuable tier that has one."""
        for tier in reversed(tiers):
            for segment in self._tiers[tier]:
                if on_disk is None or segment.on_disk == on_disk:
                    self._drop(segment, tier, reason)
                    return True
        return False

    def _drop(self, segment: Segment, tier: str, reason: str) -> None:
        entries = sorted(self._load(segment, tier).values(), key=_origin)
        for (kind, boot), group in groupby(entries, _origin):
            lost = list(group)
            last = max(lost, key=lambda entry: entry.end_s)
            loss = Loss(
                kind=kind,
                boot=boot,
                records=len(lost),
                seqs=seq_ranges([entry.seq for entry in lost]),
                clock=last.clock,
                start_s=min(entry.start_s for entry in lost),
                end_s=last.end_s,
                wall_s=last.wall_s,
            )
            self.losses.append((reason, loss))
        self._remove(segment)

    def _remove(self, segment: Segment) -> None:
        self._tiers[self._indexed.pop(segment)].remove(segment)
        self.size -= segment.size
        segment.delete()

    def _sync(self, segment: Segment) -> None:
        try:
            segment.sync()
        except OSError as error:
            self.disk_problem = error.strerror or str(error)

    def _in_memory_bytes(self) -> int:
        return sum(segment.size for segment in self._indexed if not segment.on_disk)


def _origin(entry: Entry) -> tuple[str, str]:
    return entry.kind, entry.boot
