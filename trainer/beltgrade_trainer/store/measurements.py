"""The summaries of measurements that are kept for each period of a run, and adding them up.

A row's `data` is a zlib-compressed JSON list: the format's version, and then each `Entry`.
"""

import json
import operator
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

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
    for entry in binned:
        own = slice(entry.first_bin - first, entry.first_bin - first + len(entry.bins))
        bins[own] = map(operator.add, bins[own], entry.bins)
    verdicts, weight, total = map(sum, zip(*(entry[3:6] for entry in entries), strict=True))
    return Entry(*entries[0][:3], verdicts, weight, total, first, bins)


def pack(entries: Sequence[Entry]) -> bytes:
    text = json.dumps([VERSION, *entries[:MAX_ENTRIES]], separators=(",", ":"))
    return zlib.compress(text.encode(), 1)


def unpack(data: bytes) -> list[Entry]:
    return list(map(Entry._make, json.loads(zlib.decompress(data))[1:]))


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
