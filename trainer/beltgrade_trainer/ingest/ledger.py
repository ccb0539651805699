"""Which records are stored already, and which never arrived."""

from bisect import bisect_left
from collections.abc import Collection

from sqlalchemy import Connection, bindparam, func, select

from beltgrade_protocol.intervals import union
from beltgrade_protocol.records import SeqRange
from beltgrade_trainer.store.schema import received

_touching = (
    received.c.board == bindparam("board"),
    received.c.boot == bindparam("boot"),
    received.c.last >= bindparam("low"),
    received.c.first <= bindparam("high"),
)
_TAKE_OUT = received.delete().where(*_touching).returning(received.c.first, received.c.last)
_PUT_BACK = received.insert()


def claim(db: Connection, board: str, boot: str, seqs: Collection[int]) -> set[int]:
    """Enter these records, and return those that are new. Store them in the same transaction."""
    key = {"board": board, "boot": boot}
    rows = db.execute(_TAKE_OUT, key | {"low": min(seqs) - 1, "high": max(seqs) + 1})
    known = sorted((first, last) for first, last in rows)
    new = {seq for seq in seqs if not _within(known, seq)}
    merged = union([*known, *((seq, seq) for seq in new)], gap=1)
    db.execute(_PUT_BACK, [key | {"first": first, "last": last} for first, last in merged])
    return new


def missing_records(db: Connection) -> dict[str, int]:
    """For each board with holes in its sequences, how many records are on their way, or lost."""
    stored = func.sum(received.c.last - received.c.first + 1)
    holes = func.max(received.c.last) + 1 - stored
    boots = select(received.c.board, holes).group_by(received.c.board, received.c.boot)
    missing: dict[str, int] = {}
    for board, count in db.execute(boots.having(holes > 0)):
        missing[board] = missing.get(board, 0) + int(count)
    return missing


def _within(ranges: list[SeqRange], seq: int) -> bool:
    index = bisect_left(ranges, seq, key=lambda span: span[1])
    return index < len(ranges) and ranges[index][0] <= seq
