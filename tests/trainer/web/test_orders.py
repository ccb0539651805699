"""A command lives from the click, is obeyed once, and only on the belt that its sender saw."""

import pytest

from beltgrade_protocol import live
from beltgrade_trainer.store import schema
from tests.trainer.helpers import Belt, rows
from tests.trainer.web.helpers import answer, refusal

pytestmark = pytest.mark.usefixtures("clock")

KEY = {"Idempotency-Key": "one-click"}
PULSE = {"confirm": True}


def click(web):
    """What a page knows of the time."""
    return {"X-Asked-At": web.admin.get("session").headers["X-Trainer-Clock"]}


def order(web, action, body=None, headers=None):
    return web.admin.post(f"belts/belt-1/{action}", json=body, headers=headers)


def test_the_time_on_the_way_is_taken_off_a_commands_life(web, clock):
    belt = web.bench.join(Belt())
    asked, asked_s = click(web), belt.now_s
    clock(7)
    web.bench.hear(belt.health())
    answer(order(web, "test-pulse", PULSE, asked))
    [pulse] = web.bench.step()
    assert pulse.seen_s + pulse.life_s == pytest.approx(asked_s + 10, abs=0.1)

    clock(20)
    web.bench.hear(belt.health())
    assert "took 27 s to arrive" in refusal(order(web, "test-pulse", PULSE, asked), 409)
    clock(10)
    web.bench.hear(belt.health())
    learn = {"board": "belt-1", "recipe": "peas"}
    assert "took 37 s" in refusal(web.admin.post("learnings", json=learn, headers=asked), 409)
    before_a_reboot = {"X-Asked-At": "9e9"}
    refusal(order(web, "arm", {"armed": True}, before_a_reboot), 409)
    assert len(rows(web.store, schema.commands)) == 1


def test_a_repeat_is_the_same_command_and_the_same_bag_however_late(either_web, clock):
    web = either_web
    web.recipe()
    belt = web.bench.join(Belt())
    for action, body in (("test-pulse", PULSE), ("samples", {})):
        headers = {"Idempotency-Key": f"one-{action}"} | click(web)
        first = answer(order(web, action, body, headers))
        clock(30)
        web.bench.hear(belt.health())
        assert answer(order(web, action, body, headers))["id"] == first["id"]
    assert len(rows(web.store, schema.commands)) == 2
    assert "key" in refusal(order(web, "snapshot", None, headers), 409)


def test_a_cancel_that_overtakes_its_command_stops_it(either_web):
    web = either_web
    web.bench.join(Belt())
    for _ in range(2):
        assert answer(web.admin.delete("belts/belt-1/commands/one-click"))["state"] == "cancelled"
    assert "cancelled" in refusal(order(web, "test-pulse", PULSE, KEY), 409)
    assert web.bench.step() == []


def test_a_command_that_has_gone_is_not_sent_again_and_its_answer_still_counts(web, clock):
    belt = web.bench.join(Belt())
    answer(order(web, "test-pulse", PULSE, KEY))
    [pulse] = web.bench.step()
    assert answer(web.admin.delete("belts/belt-1/commands/one-click"))["state"] == "waiting"
    clock(3)
    assert web.bench.step(belt.health()) == []
    web.bench.step(live.Reply(board=belt.name, command=pulse.id, done=True))
    assert web.get("commands/1")["state"] == "done"


def test_a_slow_arm_gives_way_to_a_later_disarm_but_not_the_reverse(web, clock):
    web.bench.join(Belt())
    earlier = click(web)
    clock(2)
    answer(order(web, "arm", {"armed": False}, click(web)))
    assert "later order" in refusal(order(web, "arm", {"armed": True}, earlier), 409)
    clock(1)
    answer(order(web, "arm", {"armed": True}, click(web)))
    answer(order(web, "arm", {"armed": False}, earlier))
    assert [command.action for command in web.bench.step()] == ["disarm"]


def test_a_change_for_a_state_that_has_moved_or_is_moving_is_refused(web):
    belt = Belt()
    belt.change(lot="B", sensitivity=0.6)
    web.bench.join(belt)
    for was, notice in [
        ({"lot": ""}, "the lot of belt-1 is now B, not none"),
        ({"lot": "B", "recipe": "beans"}, "the recipe of belt-1 is now rice, not beans"),
        ({"sensitivity": 0.5}, "is now 0.6, not 0.5"),
    ]:
        assert notice in refusal(order(web, "lot", {"lot": "C", "was": was}), 409)
    seen = {"lot": "B", "recipe": "rice", "sensitivity": 0.6}
    answer(order(web, "lot", {"lot": "C", "was": seen}))
    assert "just now" in refusal(order(web, "lot", {"lot": "D", "was": seen}), 409)
    assert [command.lot for command in web.bench.step()] == ["C"]


def test_only_an_empty_name_ends_a_lot(web):
    web.bench.join(Belt())
    assert "needs a name" in refusal(order(web, "lot", {"lot": "  "}), 400)
    answer(order(web, "lot", {"lot": ""}))
    assert [command.lot for command in web.bench.step()] == [None]
