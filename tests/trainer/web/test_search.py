from beltgrade_trainer.store import audit
from tests.trainer.helpers import Belt

LOTS = ["Müller 7", "line-2", "line-1 at 2", "Straße (5%)", "ΟΔΟΣ", "0.7", "007"]


def test_search_ignores_case_and_separators_and_takes_everything_else_literally(either_web):
    web = either_web
    belt = web.bench.join(Belt())
    for lot in LOTS:
        belt.change(lot=lot)
        web.bench.hear(belt.status())
    for typed, found in {
        "MÜLLER": ["Müller 7"],
        "mu\N{COMBINING DIAERESIS}ller7": ["Müller 7"],
        "Line 2": ["line-2"],
        "straße (5%": ["Straße (5%)"],
        "οδος": ["ΟΔΟΣ"],
        "0.7": ["0.7"],
        "_": [],
        "[\\": [],
    }.items():
        assert [lot["lot"] for lot in web.get("lots", search=typed)] == found

    with web.store.write() as db:
        audit.record(db, "müller", "arm", board="line-2")
    assert [one["actor"] for one in web.get("audit", search="MÜLLER Line 2")] == ["müller"]
    assert not web.get("audit", search="müllerarm")  # a word lies in one column
