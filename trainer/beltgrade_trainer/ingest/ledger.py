"""Which records are stored already, and which never arrived."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from beltgrade_protocol.intervals import merge
from beltgrade_trainer.store.schema import received


class _Range(NamedTuple):
    first: int
    last: int
    first_s: float | None
    last_s: float | None


_TAKE_OUT = (
    received.delete()
    .where(received.c.board == bindparam("board"), received.c.boot == bindparam("boot"))
    .where(received.c.last >= bindparam("low"), received.c.first <= bindparam("high"))
    .returning(*received.c[_Range._fields])
)
_PUT_BACK = received.insert()


class IncomingSeqs:
    """Records of one boot that have just come. Call `enter`, and store the `new` ones."""

    def __init__(self, db: Connection, board: str, boot: str, seqs: Collection[int]) -> None:
        self._db, self._key = db, {"board": board, "boot": boot}
        rows = db.execute(_TAKE_OUT, self._key | {"low": min(seqs) - 1, "high": max(seqs) + 1})
        self._known = sorted(_Range(*row) for row in rows)
        self.new = sorted(seq for seq in seqs if not self._is_known(seq))

    def enter(self, times_s: Mapping[int, float]) -> list[tuple[float, float]]:
        """Take the times of new records by number. Return the times in which none is missing."""
        new = (_Range(seq, seq, times_s.get(seq), times_s.get(seq)) for seq in self.new)
        rows, complete = [], []
        for first, last, parts in merge([*self._known, *new], lambda r: (r.first, r.last), gap=1):
            known_s = [s for part in parts for s in (part.first_s, part.last_s) if s is not None]
            first_s, last_s = (known_s[0], known_s[-1]) if known_s else (None, None)
            rows.append(self._key | _Range(first, last, first_s, last_s)._asdict())
            if known_s and known_s[0] < known_s[-1]:
                complete.append((known_s[0], known_s[-1]))
        self._db.execute(_PUT_BACK, rows)
        return complete

    def _is_known(self, seq: int) -> bool:
        index = bisect_left(self._known, seq, key=attrgetter("last"))
        return index < len(self._known) and self._known[index].first <= seq


def missing_records(db: Connection) -> dict[str, int]:
    """For each board with holes in its sequences, how many records are on their way, or lost."""
    stored = func.sum(received.c.last - received.c.first + 1)
    holes = func.max(received.c.last) + 1 - stored
    boots = select(received.c.board, holes).group_by(received.c.board, received.c.boot)
    missing: dict[str, int] = {}
    for board, count in db.execute(boots.having(holes > 0)):
        missing[board] = missing.get(board, 0) + int(count)
    return missing
