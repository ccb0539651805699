"""The fleet's scenarios at a small size. Checks that rest on wall time are left to the rig."""

from pkgutil import resolve_name

import pytest

from beltgrade_hil.fleet import cases, kills, scale


@pytest.fixture(autouse=True)
def brief(program, monkeypatch):
    program("mosquitto")
    monkeypatch.setattr(kills, "OUTAGE_S", 0.5)
    monkeypatch.setattr(scale, "SETTLE_S", 0)


@pytest.mark.parametrize(
    ("target", "sizes", "fewest_checks"),
    [
        ("refusals:refusals", {}, 16),
        ("kills:kill_and_count", {"kills": 5, "belts": 1}, 7),
        ("soak:soak", {"seconds": 8, "belts": 3}, 30),
        ("scale:load", {"belts": 10, "seconds": 1, "labels": 4}, 1),
        ("scale:rollout", {"belts": 4, "real_boards": 0}, 1),
        ("outage:outage", {"seconds": 0.5}, 1),
    ],
)
def test_scenario(tmp_path, target, sizes, fewest_checks):
    result = resolve_name(f"beltgrade_hil.fleet.{target}")(tmp_path, **sizes)
    checks = [check for check in result.checks if not check.timed]
    assert [check for check in checks if not check.passed] == [], result.log
    assert len(checks) >= fewest_checks


def test_without_mosquitto_they_are_skipped_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "find_mosquitto", lambda: None)
    assert all("apt install mosquitto" in case.run(tmp_path).skipped for case in cases.CASES)
