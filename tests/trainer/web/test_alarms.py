"""A belt in trouble has one alarm for each cause, and no state that is a guess."""

import pytest

from beltgrade_edge.health.alarms import ALARMS
from beltgrade_protocol import live, records
from beltgrade_trainer.store import schema
from tests.trainer.helpers import Belt, Bench, rows, texture
from tests.trainer.web.helpers import answer, refusal

pytestmark = pytest.mark.usefixtures("clock")


def alarm(code):
    return records.Alarm(code=code, severity=ALARMS[code].severity, text=ALARMS[code].message)


def suffering(belt, *codes):
    return belt.status().model_copy(update={"alarms": tuple(map(alarm, codes))})


def states(web):
    return [belt["state"] for belt in web.get("belts")]


@pytest.fixture(autouse=True)
def patient():
    """Time stands still here, so belts may fall silent as soon as they really would."""


@pytest.mark.parametrize("is_online", [True, False])
def test_an_alarm_that_keeps_coming_back_is_one_alarm(sqlite_store, clock, is_online):
    bench, spool = Bench(sqlite_store), []
    belt = bench.join(Belt())

    def play(*steps):
        for active, seconds in steps:
            told = belt.record(records.AlarmRecord, alarm=alarm("camera_frozen"), active=active)
            spool.append(told)
            if is_online:
                bench.hear(told, suffering(belt, *["camera_frozen"] * active))
            clock(seconds)

    play(*[(True, 0.7), (False, 0.3)] * 24, (True, 30), (False, 60), (True, 2), (False, 60))
    bench.hear(*spool)
    lasted_s = [one.cleared_s - one.raised_s for one in rows(sqlite_store, schema.alarms)]
    assert lasted_s == pytest.approx([54, 2], abs=0.5)


def test_causes_come_first_and_their_consequences_give_no_advice_of_their_own(web):
    web.bench.step()
    blind, slow, gone = web.bench.join(Belt(), Belt("belt-2"), Belt("belt-3"))
    web.bench.step(gone.status(online=False))
    answer(web.admin.post("alarms/acknowledge", json={"ids": [1]}))
    web.bench.hear(suffering(blind, "camera_hung"))
    web.bench.hear(suffering(blind, "camera_hung", "uninspected", "frames_lost"))
    web.bench.hear(suffering(slow, "frames_lost"))

    camera, offline, warning, *consequences = web.get("alarms/open")
    assert (camera["kind"], offline["kind"], warning["board"]) == (
        "camera_hung",
        "offline",
        "belt-2",
    )
    assert "Stop other programs" in warning["message"]
    assert [(one["caused_by"], one["message"], one["advice"]) for one in consequences] == [
        (camera["id"], "Too much belt went by uninspected.", "Re-sort what passed."),
        (camera["id"], "Frames are late or missing.", ""),
    ]


def test_a_board_that_was_stopped_is_not_said_to_sort(web):
    web.bench.step()
    stopped, cut_off = web.bench.join(Belt(), Belt("belt-2"))
    web.bench.hear(stopped.health().model_copy(update={"state": "stopped"}))
    web.bench.step(stopped.status(online=False), cut_off.status(online=False))
    said = {one["message"]: one["advice"] for one in web.get("alarms/open")}
    assert "ejects nothing until it is started" in said["belt-1 was stopped."]
    assert "If only the network is down, it goes on" in said["belt-2 is offline."]


def test_a_belt_is_not_called_offline_while_it_is_the_trainer_that_cannot_hear(web, clock):
    sorting, _ = web.bench.join(Belt(), Belt("belt-2"))
    clock(20)
    restarted = Bench(web.store)
    restarted.step()
    assert states(web) == ["unknown", "unknown"]
    clock(7)
    restarted.step(sorting.health())
    assert states(web) == ["sorting", "offline"]
    restarted.problem = "the broker is down"
    clock(7)
    restarted.step()
    assert states(web) == ["unknown", "offline"]


def test_a_picture_is_live_only_while_the_camera_gives_new_ones(web, clock):
    belt = web.bench.join(Belt())

    def is_live(*messages):
        web.bench.hear(belt.health(), *messages)
        return web.get("belts/belt-1")["preview_is_live"]

    assert is_live(belt.preview())
    assert not is_live(suffering(belt, "camera_hung"))
    assert is_live(suffering(belt, "bin_full"))
    clock(7)
    assert not is_live()


@pytest.mark.parametrize("fault", ["camera_hung", "camera_frozen", "no_light"])
def test_a_belt_without_a_picture_refuses_a_snapshot_and_a_sample(web, fault):
    web.recipe()
    belt = web.bench.join(Belt())
    web.bench.hear(suffering(belt, fault))
    for action in ("snapshot", "samples"):
        reason = refusal(web.admin.post(f"belts/belt-1/{action}", json={}), 400)
        assert reason.endswith(ALARMS[fault].message.partition(".")[0])
    assert not web.get("bags") and not web.bench.step()


def test_a_bag_fails_once_no_frames_can_come_and_only_then_can_be_removed(either_web, clock):
    web = either_web
    web.recipe()
    belt = web.bench.join(Belt())
    bags = [answer(web.admin.post("belts/belt-1/samples", json={}))["id"] for _ in range(3)]
    refused, empty, full = bags

    def failed():
        return {bag["id"] for bag in web.get("bags") if bag["failed"]}

    web.bench.hear(live.Reply(board=belt.name, command=web.bench.step()[0].id, done=False))
    clock(100)
    web.bench.step(belt.health().model_copy(update={"backlog_s": 99}))
    assert failed() == {refused}
    assert "may still get some" in refusal(web.admin.delete(f"bags/{empty}"), 400)
    web.bench.hear(belt.frame(texture("good", 0), "sample", bag=full), belt.health())
    assert failed() == {refused, empty}

    [row] = answer(web.admin.post("lab/import", content=f"bag,grade\n{empty},good"))
    assert "labels nothing" in row["note"]
    assert [web.admin.delete(f"bags/{bag}").status_code for bag in bags] == [204, 204, 400]
    assert [bag["id"] for bag in web.get("bags")] == [full]
