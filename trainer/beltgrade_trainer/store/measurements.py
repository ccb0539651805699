"""The summaries of measurements that are kept for each period of a run, and adding them up.

A row's `data` is a zlib-compressed JSON list: the format's version, and then each `Entry`.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import Connection, Executable, bindparam, select

from beltgrade_protocol.verdict import Outcome
from beltgrade_trainer.store.database import upsert
from beltgrade_trainer.store.schema import measurements
from beltgrade_trainer.store.totals import GRADED

VERSION = 1
MAX_ENTRIES = 1000  # in a row. It takes over 80 classes, or a board that makes up names.


class Period(NamedTuple):
    span_s: int
    board: str
    start_s: int
    run_id: int


class Entry(NamedTuple):
    """The protocol's `Summary` of one measurement, for one class and outcome."""

    name: str
    label: str | None  # None for unfamiliar product, whose class is only a guess
    outcome: str  # one of `GRADED`
    verdicts: int
    weight: float
    sum: float
    first_bin: int
    bins: Sequence[int]


_STORED = select(measurements.c.data).filter_by(**{key: bindparam(key) for key in Period._fields})


def entries_of(outcomes: Iterable[Outcome]) -> list[Entry]:
    return [
        Entry(
            name,
            label,
            kind,
            outcome.count,
            one.weight,
            one.sum,
            one.first_bin or 0,
            one.bins or (),
        )
        for outcome in outcomes
        if outcome.measurements
        for label in [None if outcome.unfamiliar else outcome.label]
        for kind, total in GRADED.items()
        if total.includes(outcome)
        for name, one in outcome.measurements.items()
    ]


def merged(entries: Iterable[Entry]) -> list[Entry]:
    """One entry for each name, label and outcome."""
    alike: dict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        alike[entry[:3]].append(entry)
    return [added(group) for group in alike.values()]


def added(entries: Sequence[Entry]) -> Entry:
    """The sum of some entries, with the name, label and outcome of the first."""
    if len(entries) == 1:
        return entries[0]
    binned = [entry for entry in entries if entry.bins]
    first = min((entry.first_bin for entry in binned), default=0)
    bins = [0] * (max((entry.first_bin + len(entry.bins) for entry in binned), default=0) - first)
    alike: dict[int, list[Sequence[int]]] = defaultdict(list)
    for entry in binned:
        alike[entry.first_bin - first].append(entry.bins)
    for start, rows in alike.items():
        for place, count in enumerate(map(sum, zip_longest(*rows, fillvalue=0)), start):
            bins[place] += count
    verdicts, weight, total = map(sum, zip(*(entry[3:6] for entry in entries), strict=True))
    return Entry(*entries[0][:3], verdicts, weight, total, first, bins)


class Sum:
    """Of any number of rows. It merges as they come, so that a month of them is never held."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._room = MAX_ENTRIES

    def add(self, entries: Iterable[Entry]) -> None:
        self._entries += entries
        if len(self._entries) > self._room:
            self._entries = self.entries
            self._room = MAX_ENTRIES + 2 * len(self._entries)

    @property
    def entries(self) -> list[Entry]:
        return merged(self._entries)


def pack(entries: Sequence[Entry]) -> bytes:
    text = json.dumps([VERSION, *entries[:MAX_ENTRIES]], separators=(",", ":"))
    return zlib.compress(text.encode(), 1)


def unpack(data: bytes) -> list[Entry]:
    return list(map(Entry._make, from_json(zlib.decompress(data))[1:]))


def add_entries(db: Connection, new: Mapping[Period, list[Entry]]) -> None:
    """A board's records all go through one ingest worker, so nobody else writes these rows."""
    rows = []
    for period, entries in new.items():
        stored = db.scalar(_STORED, period._asdict())
        data = pack(merged([*unpack(stored), *entries] if stored else entries))
        rows.append(period._asdict() | {"data": data})
    if rows:
        db.execute(_replacement(db.dialect.name), rows)


@cache
def _replacement(dialect: str) -> Executable:
    insert = upsert(dialect, measurements)
    changed = {"data": insert.excluded.data}
    return insert.on_conflict_do_update(index_elements=Period._fields, set_=changed).inline()
