"""The books of a real plant balance, and each way of spoiling its history is seen."""

import time
from copy import copy, deepcopy

import pytest

from beltgrade_hil.fleet.belts import PATIENT, running
from beltgrade_hil.fleet.site import open_site
from beltgrade_hil.fleet.store_check import StoreCheck
from beltgrade_trainer.store.schema import received


def failed(books):
    return {check.name for check in books.balance({}) if not check.passed}


@pytest.fixture
def site(program, tmp_path):
    program("mosquitto")
    with open_site(tmp_path) as site:
        with running([site.add_belt("belt", PATIENT)]):
            time.sleep(4)
            site.wind_down()
        yield site


def test_a_spoilt_history_is_seen(site):
    [belt] = site.belts
    health = [line for line in belt.heard if line.record.get("ready")][-1]
    sound = StoreCheck(site.store, site.belts)
    assert [c for c in sound.balance({}) if not (c.passed or c.timed)] == []

    def spoilt():
        books = copy(sound)
        books.said, books.stored, books.batches = deepcopy(
            [sound.said, sound.stored, sound.batches]
        )
        return books, books.stored["belt"], books.batches["belt"]

    books, stored, _ = spoilt()
    stored[next(iter(stored))] += 1
    assert failed(books) >= {"verdicts stored twice", "verdicts in the totals"}

    books, stored, batches = spoilt()
    first, last = batches[1], batches[-2]
    del batches[1:-1]
    for piece in [p for p in stored if first.from_mm <= p.from_mm < last.to_mm]:
        del stored[piece]
    assert failed(books) >= {
        "most that one kill lost",
        "losses, of 1, not shown as the gap of an unclean stop",
        "belt with no verdict and no gap",
    }

    books, stored, _ = spoilt()
    for piece in list(stored)[::2]:
        del stored[piece]
    assert "belt with a verdict, and in gaps" in failed(books)

    books, *_ = spoilt()
    books.said.clear()
    assert "verdicts printed" in failed(books), "with no witness, no loss could show"

    # The board went on saying that it was ready, long after its last verdict.
    later = health.record | {"time_ns": health.record["time_ns"] + 60 * 10**9}
    belt.heard.append(health._replace(record=later))
    assert "longest time ready before the first verdict, or after the last" in failed(sound)

    with site.store.write() as db:
        db.execute(received.update().values(first=1))
    (belt.link_folder / "spool/forgotten").touch()
    assert failed(sound) >= {"spooled records missing", "files left in the spools"}
