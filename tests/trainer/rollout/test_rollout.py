import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_protocol import live
from beltgrade_protocol.orders import Chunk, Command
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.fleet import control
from beltgrade_trainer.fleet.recipes import change_recipe, create_recipe
from beltgrade_trainer.labels import uploads
from beltgrade_trainer.rollout.decisions import approve, reject, roll_back
from beltgrade_trainer.store import schema
from tests.trainer.helpers import Belt, Bench, model_file, open_alarms, rows

pytestmark = pytest.mark.usefixtures("clock")


def digest(seed):
    return sha256(model_file(seed))


def offer(bench, seed):
    return uploads.add_model(bench.store, "rice", model_file(seed), actor="tester")


def plan(belt):
    order = belt.deployment
    return tuple(file and file.sha256 for file in (order.model, order.shadow))


def states(store):
    return [model.state for model in rows(store, schema.models)]


def rollout(store):
    return rows(store, schema.rollouts)[-1]


def all_answer(bench, belts, state, **details):
    return bench.step(*(message for belt in belts for message in belt.answer(state, **details)))


def running(store):
    """Three belts that sort with model 0."""
    bench = Bench(store)
    bench.do(approve, offer(bench, 0))
    bench.step()
    belts = bench.join(Belt("a"), Belt("b"), Belt("c"))
    bench.step()
    all_answer(bench, belts, "confirmed")
    return bench, belts


def to_one_belt(bench, belts, seed=1):
    bench.do(approve, offer(bench, seed))
    bench.step()
    all_answer(bench, belts[:1], "shadow_passed")


def to_all(bench, belts, seed=1):
    to_one_belt(bench, belts, seed)
    all_answer(bench, belts[:1], "confirmed")
    all_answer(bench, belts[1:], "adopted")


def test_a_candidate_goes_from_shadow_to_one_belt_to_all(store):
    bench, (a, b, c) = running(store)
    candidate = offer(bench, 1)
    bench.step()
    assert {plan(belt) for belt in (a, b, c)} == {(digest(0), digest(1))}
    assert all_answer(bench, [b], "shadow_passed", rejects=(30, 33)) == []
    assert rollout(store).message == "waiting for approval"
    assert rollout(store).evidence == {
        "shadow": {"frames": 150, "live_rejects": 30, "candidate_rejects": 33}
    }

    bench.do(approve, candidate, actor="qa")
    [order] = bench.step()
    assert (order.board, plan(b), order.probation) == ("b", (digest(1), None), True)
    assert all_answer(bench, [b], "adopted") == []
    assert states(store) == ["live", "rolling out"]

    assert {order.board for order in all_answer(bench, [b], "confirmed")} == {"a", "c"}
    all_answer(bench, [a], "adopted")
    assert (rollout(store).stage, rollout(store).message) == ("all", "adopted by 2 of 3 belts")
    assert all_answer(bench, [c], "adopted") == []
    assert (rollout(store).stage, states(store)) == ("done", ["retired", "live"])
    log = [(entry.actor, entry.action) for entry in rows(store, schema.audit)][-3:]
    assert log == [
        ("qa", "approve model"),
        ("trainer", "try on one belt"),
        ("trainer", "make live"),
    ]


def test_a_first_model_needs_approval_but_no_shadow(sqlite_store):
    bench = Bench(sqlite_store)
    a, b = bench.join(Belt("a"), Belt("b"))
    first = offer(bench, 0)
    assert bench.step() == []
    bench.do(approve, first)
    assert [order.board for order in bench.step()] == ["a"]
    all_answer(bench, [a], "confirmed")
    assert plan(b) == (digest(0), None)


@pytest.mark.parametrize("stage", ["shadow", "one belt", "all", "done"])
def test_a_failure_at_any_stage_rolls_every_belt_back(sqlite_store, stage):
    bench, belts = running(sqlite_store)
    counters = [belt.counter for belt in belts]
    if stage == "shadow":
        bench.do(approve, offer(bench, 1))
        bench.step()
    else:
        (to_all if stage == "done" else to_one_belt)(bench, belts)
    if stage == "all":
        all_answer(bench, belts[:1], "confirmed")
    assert rollout(sqlite_store).stage == stage
    failing = belts[0 if stage == "one belt" else 1]
    state = "shadow_failed" if stage == "shadow" else "rolled_back"
    all_answer(bench, [failing], state, reason="it overran the frame budget")
    assert states(sqlite_store) == ["live", "rolled back"]
    assert "overran" in open_alarms(sqlite_store)["rolled_back"].message
    for belt, counter in zip(belts, counters, strict=True):
        assert plan(belt) == (digest(0), None) and belt.deployment.counter > counter + 1
        assert belt.settings.model == digest(0) or not belt.deployment.probation
    assert all_answer(bench, belts, "confirmed") == []


def test_a_person_can_accept_a_new_reject_rate(sqlite_store):
    bench, belts = running(sqlite_store)
    candidate = offer(bench, 1)
    bench.step()
    all_answer(bench, belts, "shadow_failed", reason="it rejects 3%, not 40%")
    assert "not 40%" in rollout(sqlite_store).message and not open_alarms(sqlite_store)
    bench.do(approve, candidate, accept_rate_change=True)
    assert [order.guard.max_reject_shift for order in bench.step()] == [1, 1, 1]
    [order] = all_answer(bench, belts[:1], "shadow_passed")
    assert (order.model.sha256, order.guard.max_reject_shift) == (digest(1), 1)


def test_rolling_back_by_hand_walks_back_through_the_live_models(store):
    bench, belts = running(store)
    for seed in (1, 2):
        to_all(bench, belts, seed)
    for seed in (1, 0):
        bench.do(roll_back, "rice")
        orders = bench.step()
        assert [(order.model.sha256, order.probation) for order in orders] == [
            (digest(seed), False)
        ] * 3
        all_answer(bench, belts, "confirmed")
    with pytest.raises(BeltgradeError, match="no earlier model"):
        bench.do(roll_back, "rice")
    bench.do(approve, 3)
    assert len(bench.step()) == 3


def test_an_offline_board_catches_up(sqlite_store):
    bench, (a, b, c) = running(sqlite_store)
    bench.step(c.status(online=False))
    to_all(bench, [a, b])
    assert rollout(sqlite_store).stage == "done" and plan(c) == (digest(0), None)
    [order] = bench.step(*c.hello())
    assert (order.board, order.model.sha256, order.probation) == ("c", digest(1), True)


def test_a_withdrawn_model_is_not_left_waiting_for_an_offline_board(sqlite_store):
    bench, belts = running(sqlite_store)
    to_one_belt(bench, belts)
    bench.step(*(belt.status(online=False) for belt in belts))
    bench.do(roll_back, "rice")
    bench.step()
    assert {plan(belt) for belt in belts} == {(digest(0), None)}


def test_the_trial_moves_to_another_belt_when_its_own_goes_offline(sqlite_store):
    bench, (a, b, c) = running(sqlite_store)
    to_one_belt(bench, [a, b, c])
    all_answer(bench, [c], "shadow_passed")
    bench.step(a.status(online=False))
    assert (plan(b), plan(c)) == ((digest(0), digest(1)), (digest(1), None))


def test_the_trial_goes_to_the_busiest_belt_and_leaves_it_when_it_stops(store, clock):
    bench, belts = running(store)
    a, b, c = belts
    candidate = offer(bench, 1)
    bench.step()
    all_answer(bench, belts, "shadow_passed")
    bench.do(approve, candidate)
    bench.step(b.verdicts(passed=5), c.verdicts(passed=9))
    assert rollout(store).first_board == "c"
    clock(40)
    bench.step(*(belt.health() for belt in belts))
    assert rollout(store).first_board == "c"
    bench.step(a.verdicts(passed=0, ejected=0), b.verdicts())
    assert (plan(b), plan(c)) == ((digest(1), None), (digest(0), digest(1)))


def test_one_belt_that_refuses_does_not_stop_the_rest_and_retries_on_restart(sqlite_store):
    bench, (a, b, c) = running(sqlite_store)
    to_one_belt(bench, [a, b, c])
    all_answer(bench, [a], "confirmed")
    all_answer(bench, [b], "adopted")
    assert all_answer(bench, [c], "refused", reason="wrong tile size") == []
    assert rollout(sqlite_store).message == "live, but refused by c"
    assert "wrong tile size" in open_alarms(sqlite_store)["deployment_refused"].message
    c.boot = "ab" * 4
    assert [order.board for order in bench.step(*c.hello())] == ["c"]
    all_answer(bench, [c], "adopted")
    assert not open_alarms(sqlite_store)


def test_a_model_that_every_belt_refuses_is_rolled_back(sqlite_store):
    bench, belts = running(sqlite_store)
    bench.do(approve, offer(bench, 1))
    bench.step()
    all_answer(bench, belts, "refused", reason="it reads colour")
    assert states(sqlite_store) == ["live", "rolled back"]


def test_deployments_are_repeated_until_seen_and_after_a_reconnection(sqlite_store, clock):
    bench, (a, b, c) = running(sqlite_store)
    offer(bench, 1)
    bench.step()
    all_answer(bench, [a, b], "shadowing")
    clock(3)
    assert bench.step() == [c.deployment]
    bench.dispatcher.reconnected()
    assert bench.step() == [a.deployment, b.deployment, c.deployment]


def test_counters_jump_past_a_board_that_is_ahead_of_a_restored_store(sqlite_store):
    bench, (a, *_) = running(sqlite_store)
    a.counter = 41
    assert [order.counter for order in bench.step(*a.hello())] == [42]


def test_a_newer_candidate_replaces_one_that_waits_but_not_one_that_is_approved(sqlite_store):
    bench, belts = running(sqlite_store)
    offer(bench, 1)
    bench.step()
    second = offer(bench, 2)
    bench.step()
    assert plan(belts[0]) == (digest(0), digest(2))
    bench.do(approve, second)
    third = offer(bench, 3)
    assert bench.step() == []
    assert states(sqlite_store) == ["live", "superseded", "rolling out", "candidate"]
    with pytest.raises(BeltgradeError, match="still rolling out"):
        bench.do(approve, third)
    bench.do(roll_back, "rice")
    bench.step()
    assert plan(belts[0]) == (digest(0), digest(3))
    bench.do(reject, third)
    bench.step()
    assert plan(belts[0]) == (digest(0), None)


def test_a_board_with_an_impossible_counter_holds_up_nothing(store):
    bench, (a, b, _) = running(store)
    sent, a.counter = a.counter, 2**53 - 1
    offer(bench, 1)
    bench.do(control.arm, "b", False)
    orders = bench.step(*a.hello())
    assert [order.action for order in orders if isinstance(order, Command)] == ["disarm"]
    assert plan(b) == (digest(0), digest(1)) and a.deployment.counter == sent + 1
    assert open_alarms(store)["bad_message"].board == "a"


def test_commands_go_out_even_while_deploying_fails(sqlite_store, clock, caplog):
    bench, _ = running(sqlite_store)
    with sqlite_store.write() as db:
        db.execute(schema.boards.update().values(counter_sent=2**53 - 1))
    bench.do(control.arm, "b", False)
    assert [order.action for order in bench.step()] == ["disarm"]
    assert caplog.text.count("deploying failed") == 1


def test_the_belts_shadows_add_up_and_any_of_them_can_still_fail(sqlite_store):
    bench, (a, b, c) = running(sqlite_store)
    bench.do(approve, offer(bench, 1))
    bench.step()
    assert all_answer(bench, [a, b], "shadowing", rejects=(5, 6), tiles=50) == []
    assert all_answer(bench, [c], "shadowing", rejects=(5, 19), tiles=50) == []
    [order] = all_answer(bench, [c], "shadowing", rejects=(5, 19), tiles=60)
    assert (order.model.sha256, order.probation, order.guard.tiles) == (digest(1), True, 150)
    all_answer(bench, [c], "shadow_failed", reason="it rejects too much")
    assert states(sqlite_store) == ["live", "rolled back"]


def compared(bench, model_id, error=0.1, confusion=((9, 1), (0, 10)), origin="labels", **changes):
    comparison = {
        "by_lot": True,
        "live_model_id": 1,
        "classes": ["broken", "good"],
        "candidate": {
            "balanced_error": error,
            "confusion": confusion,
            "interval": [0, error + 0.2],
        },
        "live": {"balanced_error": 0.2},
    }
    with bench.store.write() as db:
        this = schema.models.update().where(schema.models.c.id == model_id)
        db.execute(this.values(comparison=comparison | changes, origin=origin))
    bench.step()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "in shadow"),
        ({"error": 0.3}, "scored worse"),
        ({"by_lot": False}, "lots seen in training"),
        ({"live_model_id": 9}, "another model"),
        ({"confusion": ((0, 0), (0, 50))}, "0 labels of broken"),
        ({"confusion": ((9, 0), (0, 50))}, "9 labels of broken, and each class needs 10"),
        ({"origin": "file"}, "not known what a model file was trained on"),
    ],
)
def test_automatic_approval_needs_a_fair_win(sqlite_store, changes, message):
    bench, _ = running(sqlite_store)
    bench.do(change_recipe, "rice", automatic=True)
    candidate = offer(bench, 1)
    bench.step()
    assert rollout(sqlite_store).approved_by is None
    compared(bench, candidate, **changes)
    assert rollout(sqlite_store).approved_by == (None if changes else "trainer")
    assert message in rollout(sqlite_store).message


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({"by_lot": False}, "live"),
        ({"error": 0.4}, "candidate"),
        ({"confusion": ((2, 0), (0, 2))}, "candidate"),
        ({"confusion": ((2, 0), (0, 2)), "origin": "file"}, "live"),
    ],
)
def test_a_trained_first_model_must_beat_guessing(sqlite_store, changes, state):
    bench = Bench(sqlite_store)
    first = offer(bench, 0)
    bench.do(change_recipe, "rice", automatic=True)
    compared(bench, first, **changes)
    assert states(sqlite_store) == [state]


def test_a_model_that_was_rolled_back_is_not_approved_automatically_again(sqlite_store):
    bench, _ = running(sqlite_store)
    bench.do(change_recipe, "rice", automatic=True)
    compared(bench, offer(bench, 1))
    bench.do(roll_back, "rice")
    compared(bench, offer(bench, 1))
    assert states(sqlite_store) == ["live", "rolled back", "candidate"]


def test_a_model_that_ejects_other_classes_is_not_approved_automatically(sqlite_store):
    bench, _ = running(sqlite_store)
    bench.do(change_recipe, "rice", automatic=True, reject_classes=["good"])
    compared(bench, 2)
    assert states(sqlite_store) == ["live", "candidate"]


def crash_back_to(belt, seed):
    """The model brought the board down, and a new boot has gone back to the one before."""
    belt.boot = "ab" * 4
    belt.change(model=digest(seed))
    return belt.answer("rolled_back", reason="the board stopped 3 times")


def test_a_crash_on_trial_counts_even_if_the_status_overtakes_its_report(sqlite_store):
    bench, (a, b, c) = running(sqlite_store)
    to_one_belt(bench, [a, b, c])
    all_answer(bench, [a], "adopted")
    report, *hello = crash_back_to(a, 0)
    bench.step(*hello)
    bench.step(report)
    assert states(sqlite_store) == ["live", "rolled back"]
    assert plan(a) == (digest(0), None)


def test_a_late_board_is_not_sent_the_model_that_crashed_it_until_it_is_restarted(sqlite_store):
    bench, (a, b, c) = running(sqlite_store)
    bench.step(c.status(online=False))
    to_all(bench, [a, b])
    bench.step(*c.hello())
    all_answer(bench, [c], "adopted")
    assert bench.step(*crash_back_to(c, 0)) == []
    c.boot = "cd" * 4
    assert [order.board for order in bench.step(*c.hello())] == ["c"]


def test_new_reject_classes_reach_boards_only_through_a_rollout(sqlite_store):
    bench, belts = running(sqlite_store)
    bench.do(change_recipe, "rice", reject_classes=["GOOD"])
    bench.step()
    candidate = rows(sqlite_store, schema.models)[-1]
    assert (candidate.state, candidate.summary["reject_classes"]) == ("candidate", ["good"])
    assert plan(belts[0]) == (digest(0), candidate.sha256)


def test_a_board_can_fetch_only_what_was_deployed_to_it(store):
    bench, _ = running(store)
    offer(bench, 1)

    def fetch(board, seed):
        receipt = bench.hear(live.ChunkRequest(board=board, model=digest(seed), indices=range(16)))
        return b"".join(Chunk.decode(one.payload, board).data for one in receipt.outgoing)

    assert fetch("a", 0) == model_file(0)
    assert fetch("a", 1) == fetch("unknown", 0) == b""


def switch_states(store):
    return [command.state for command in rows(store, schema.commands)]


@pytest.mark.parametrize("first", ["rice", "own"])
def test_a_quick_switch_there_and_back_is_done_only_once_the_board_is_back(sqlite_store, first):
    bench, _ = running(sqlite_store)
    bench.do(create_recipe, "beans")
    belt = bench.join(Belt("d", recipe=first))
    bench.step(belt.status(recipes=["own"]))
    bench.do(control.set_recipe, "d", "beans")
    bench.step()
    late = belt.answer("confirmed")  # it has switched, and the trainer has not heard yet
    bench.do(control.set_recipe, "d", first)
    bench.step()
    assert switch_states(sqlite_store) == ["expired", "waiting"]
    bench.step(*late)
    assert switch_states(sqlite_store) == ["expired", "waiting"]
    all_answer(bench, [belt], "confirmed")
    assert (belt.settings.recipe, switch_states(sqlite_store)[-1]) == (first, "done")


def after_a_restore(bench, belts, clock, seed, **status):
    """Start the trainer again, on a store that lacks the deployments that brought this model."""
    clock(1)
    bench = Bench(bench.store)
    for belt in belts:
        belt.counter += 5
        belt.change(model=digest(seed))
        bench.belts[belt.name] = belt
    return bench, bench.step(*(m for belt in belts for m in (belt.status(**status), belt.health())))


@pytest.mark.parametrize("backup_at", ["one belt", "live", "live twice"])
def test_a_restore_does_not_bring_back_a_model_that_was_rolled_back(store, clock, backup_at):
    bench, belts = running(store)
    (to_one_belt if backup_at == "one belt" else to_all)(bench, belts)
    if backup_at == "live twice":
        to_all(bench, belts, 2)
    _, orders = after_a_restore(bench, belts, clock, seed=0)
    assert [(order.model.sha256, order.shadow) for order in orders] == [(digest(0), None)] * 3
    assert states(store)[0] == "live" and set(states(store)[1:]) == {"rolled back"}
    assert "restored" in open_alarms(store)["rolled_back"].message


def test_a_restore_learns_of_a_rollback_in_a_recipe_that_no_belt_runs(sqlite_store, clock):
    bench, belts = running(sqlite_store)
    to_all(bench, belts)
    for belt in belts:
        belt.change(recipe="own")
    after_a_restore(bench, belts, clock, seed=3, models={"rice": digest(0)})
    assert states(sqlite_store) == ["live", "rolled back"]


@pytest.mark.parametrize("choice", ["approve", "switch"])
def test_a_model_newer_than_the_backup_stays_until_a_person_chooses(sqlite_store, clock, choice):
    bench, (a, *_) = running(sqlite_store)
    bench, orders = after_a_restore(bench, [a], clock, seed=3)
    assert not [order for order in orders if order.board == "a"]
    assert open_alarms(sqlite_store)["ahead_of_store"].board == "a"
    if choice == "approve":
        clock(10)  # the other belts fall silent
        bench.step(*a.hello())
        bench.do(approve, offer(bench, 1))
    else:
        bench.do(control.set_recipe, "a", "rice")
    bench.step()
    assert plan(a) == (digest(1 if choice == "approve" else 0), None)
    assert a.deployment.counter > a.counter and "ahead_of_store" not in open_alarms(sqlite_store)


def test_a_board_that_restarts_without_its_settings_raises_an_alarm(sqlite_store):
    bench = Bench(sqlite_store)
    belt = bench.join(Belt())
    belt.change(lot="L7", sensitivity=0.8)
    bench.hear(*belt.hello())
    belt.boot = "ab" * 4
    bench.hear(*belt.hello())
    assert not open_alarms(sqlite_store)
    bench.join(Belt())
    message = open_alarms(sqlite_store)["settings_changed"].message
    assert "lot none in place of L7; sensitivity 0.5 in place of 0.8" in message
