import time

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_protocol import live
from beltgrade_protocol.orders import Command
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.fleet import control
from beltgrade_trainer.fleet.alarms import acknowledge
from beltgrade_trainer.fleet.recipes import create_recipe
from beltgrade_trainer.ingest.intake import Arrival
from beltgrade_trainer.store import schema
from tests.trainer.helpers import Belt, Bench, open_alarms, rows

pytestmark = pytest.mark.usefixtures("clock")


def outcomes(store):
    return [(command.state, command.reason) for command in rows(store, schema.commands)]


def test_a_command_is_tied_to_the_boards_clock_and_repeated_until_answered(store, clock):
    bench = Bench(store)
    belt = bench.join(Belt())
    bench.do(control.set_lot, "belt-1", " =L 7 ", actor="qa")
    [command] = bench.step()
    assert (command.action, command.lot, command.boot) == ("lot", "=L 7", belt.boot)
    assert command.seen_s == rows(store, schema.boards)[0].health["at_s"]
    clock(2.5)
    assert bench.step(belt.health()) == [command]
    bench.step(live.Reply(board="another", command=command.id, done=True))
    assert outcomes(store) == [("waiting", "")]
    bench.step(live.Reply(board="belt-1", command=command.id, done=False, reason="busy"))
    assert outcomes(store) == [("refused", "busy")]
    entry, refusal = rows(store, schema.audit)
    assert (refusal.action, refusal.detail) == ("command refused", "lot by qa: busy")
    assert (entry.actor, entry.board, entry.detail) == ("qa", "belt-1", "=L 7")


def test_an_unanswered_command_expires_and_is_never_sent_again(sqlite_store, clock):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    bench.do(control.arm, "belt-1", True)
    clock(13)
    assert bench.step(belt.health()) == []
    assert outcomes(sqlite_store)[0][0] == "expired"


def test_a_lost_arm_is_not_repeated_after_a_disarm(sqlite_store, clock):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    bench.do(control.arm, "belt-1", True)
    bench.do(control.snapshot, "belt-1")
    bench.step()
    bench.do(control.arm, "belt-1", False)
    clock(2.5)
    assert [command.action for command in bench.step(belt.health())] == ["snapshot", "disarm"]


def test_what_cannot_work_is_refused_at_once(sqlite_store, clock):
    bench = Bench(sqlite_store)
    bench.join(Belt())
    for error, complaint, operation, *arguments in [
        (NotFound, "no board 'b'", control.arm, "b", True),
        (NotFound, "no board", control.arm, "nul\0", True),
        (NotFound, "no recipe 'beans'", control.set_recipe, "belt-1", "beans"),
        (NotFound, "create it first", control.take_sample, "belt-1", 10),
        (NotFound, "no alarm", acknowledge, 10**30),
        (BeltgradeError, "from 0 to 1", control.set_sensitivity, "belt-1", float("nan")),
        (BeltgradeError, "lane", control.test_pulse, "belt-1", -1),
        (BeltgradeError, "at most 100", control.set_lot, "belt-1", "x" * 101),
        (BeltgradeError, "switch it off", control.retire, "belt-1"),
    ]:
        with pytest.raises(error, match=complaint):
            bench.do(operation, *arguments)
    clock(5)
    with pytest.raises(BeltgradeError, match="offline"):
        bench.do(control.arm, "belt-1", True)
    assert not outcomes(sqlite_store) and not rows(sqlite_store, schema.audit)


def test_the_trainers_recipes_are_deployed_and_a_boards_own_are_commanded(sqlite_store):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt(recipe="own"))
    bench.do(create_recipe, "beans")
    for answer in ("refused", "confirmed", "confirmed"):
        bench.do(control.set_recipe, "belt-1", "beans")
        [order] = bench.step()
        assert (order.recipe, order.model, order.switch) == ("beans", None, True)
        bench.step(*belt.answer(answer, reason="no"))
        belt.change(recipe="own")
        bench.step(belt.status(recipes=["own"]))
    assert outcomes(sqlite_store) == [("refused", "no"), ("done", ""), ("done", "")]
    bench.do(control.set_recipe, "belt-1", "own")
    assert [type(order) for order in bench.step()] == [Command]


@pytest.mark.parametrize("board_is", ["cut off", "still fetching", "refusing"])
def test_a_switch_that_did_not_happen_is_withdrawn(sqlite_store, clock, board_is):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt(recipe="own"))
    bench.do(create_recipe, "beans")
    bench.do(control.set_recipe, "belt-1", "beans")
    bench.step()
    clock(40)
    belt.counter = int(board_is != "cut off")
    if board_is == "refusing":
        bench.hear(*belt.answer("refused"))
    bench.step(*(belt.hello() if belt.counter else ()))
    if board_is == "still fetching":  # or compiling, which takes a board minutes
        assert outcomes(sqlite_store) == [("waiting", "")]
        clock(control.LONGEST_SWITCH_S)
        bench.step(*belt.hello())
    assert (belt.deployment.recipe, belt.deployment.counter) == ("own", 2)


def test_acknowledging_closes_an_event_but_not_a_condition(store):
    bench = Bench(store)
    bench.step()
    belt = bench.join(Belt())
    bench.intake([Arrival(belt.health().topic, b"?", time.time())])
    bench.step(belt.status(online=False))
    for alarm in open_alarms(store).values():
        bench.do(acknowledge, alarm.id, actor="night shift")
    assert [(a.kind, a.acknowledged_by) for a in open_alarms(store).values()] == [
        ("offline", "night shift")
    ]
    bench.do(control.retire, "belt-1")
    bench.step()
    assert not open_alarms(store)


def test_a_lost_broker_is_one_alarm_and_not_one_for_each_board(sqlite_store, clock):
    bench = Bench(sqlite_store)
    a, _ = bench.join(Belt("a"), Belt("b"))
    bench.step()
    bench.problem = "cannot reach it"
    bench.step()
    clock(7)
    bench.step()
    assert open_alarms(sqlite_store).keys() == {"broker_down"}
    bench.problem = None
    bench.step()
    assert not open_alarms(sqlite_store)
    clock(7)
    bench.step(a.health())
    assert [alarm.board for alarm in rows(sqlite_store, schema.alarms)] == [None, "b"]
