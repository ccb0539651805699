"""The pages with two people and a poor network. The belt is scripted, so it can be slow at will."""

import re

import pytest
from playwright.sync_api import expect

from beltgrade_protocol import live
from beltgrade_protocol.orders import Command
from beltgrade_trainer.fleet import control
from beltgrade_trainer.fleet.alarms import Kind, raise_alarm
from beltgrade_trainer.rollout import dispatcher
from beltgrade_trainer.store import schema
from beltgrade_trainer.training.learning import advance_learnings
from tests.trainer.helpers import BROKEN, Belt, rows
from tests.trainer.web.helpers import PASSWORD
from tests.trainer.web.plant import BELT, PHONE


@pytest.fixture
def belt(web, monkeypatch):
    monkeypatch.setattr(dispatcher, "SILENCE_S", control.SILENCE_S)
    web.bench.step()
    web.recipe()
    belt = Belt()
    belt.change(lot="A", armed=False)
    return web.bench.join(belt)


def arrives(web, person):
    """The next command that reaches the board."""
    orders = []

    def has_one():
        orders.extend(order for order in web.bench.step() if isinstance(order, Command))
        return orders

    return person.wait_for(has_one)[-1]


def obey(web, belt, command, **settings):
    belt.change(**settings)
    web.bench.hear(*belt.hello(), live.Reply(board=belt.name, command=command.id, done=True))


def hold(person, route):
    """Keep these requests on the way, in the list that is returned."""
    held = []
    person.page.route(f"**/api/{route}", lambda request: held.append(request))
    return held


def lose_the_answer(request):
    request.fetch()
    request.abort()


def fire(person):
    person.press("Test pulse")
    person.page.get_by_label("Nobody is near").check()
    person.press("Fire")


def test_cancel_stops_a_pulse_that_is_held_up_and_says_if_an_order_has_gone(web, belt, visitor):
    night = visitor("night")
    held = hold(night, "belts/belt-1/test-pulse")
    fire(night)
    [pulse] = night.wait_for(lambda: held)
    night.press("Cancel")
    expect(night.toasts).to_contain_text("Cancelled. Nothing was changed")
    assert pulse.fetch().status == 409
    assert web.bench.step() == []

    night.press("Arm")
    night.dialog.get_by_role("button", name="Arm").click()
    arm = arrives(web, night)
    night.page.keyboard.press("Escape")
    expect(night.dialog).to_contain_text("The order has gone")
    night.press("Close")
    expect(night.card("In force")).to_contain_text(re.compile("Disarmed.*not yet confirmed.*night"))
    obey(web, belt, arm, armed=True)
    expect(night.toasts).to_contain_text("too late to cancel")


def test_learning_good_product_is_an_order_like_any_other(web, belt, visitor):
    qa = visitor("qa", role="admin")

    def learn():
        qa.press("Learn good product")
        qa.dialog.get_by_label("Name of the new recipe").fill("peas")
        qa.dialog.get_by_label("is running good product").check()
        qa.press("Learn it")

    held = hold(qa, "learnings")
    learn()
    late = qa.wait_for(lambda: held)[0]
    qa.press("Cancel")
    expect(qa.toasts).to_contain_text("Cancelled. Nothing was changed")
    assert late.fetch().status == 409
    assert [recipe["name"] for recipe in web.get("recipes")] == ["rice"]

    qa.page.unroute("**/api/learnings")
    qa.page.route("**/api/learnings", lose_the_answer, times=1)
    learn()
    expect(qa.card("Learning good product")).to_contain_text("Putting belt-1 on this recipe")
    qa.wait_for(lambda: any(getattr(one, "recipe", "") == "peas" for one in web.bench.step()))
    web.bench.step(*belt.answer("confirmed"))
    advance_learnings(web.store)
    expect(qa.card("Learning good product")).to_contain_text("0 of 100 frames")
    assert len(rows(web.store, schema.learnings)) == 1


def test_an_order_is_dated_at_the_click_whatever_the_browsers_clock_says(web, belt, visitor, clock):
    night = visitor("night")
    night.page.add_init_script("Date.now = () => 4e12")
    clock(1000)
    night.page.reload()
    held = hold(night, "belts/belt-1/test-pulse")
    fire(night)
    [pulse] = night.wait_for(lambda: held)
    clock(27)
    web.bench.hear(belt.health())
    pulse.continue_()
    expect(night.dialog).to_contain_text(
        re.compile(r"took [12]\d s to arrive, so nothing was done")
    )
    assert web.bench.step() == []


def test_a_pulse_fires_once_and_says_so_though_answers_are_lost(web, belt, visitor):
    night = visitor("night")
    for route in ("belts/belt-1/test-pulse", "commands/*"):
        night.page.route(f"**/api/{route}", lose_the_answer, times=1)
    fire(night)
    obey(web, belt, arrives(web, night))
    expect(night.toasts).to_contain_text("Pulse fired")
    assert len(rows(web.store, schema.commands)) == 1

    night.page.route("**/api/belts/belt-1/throughput", lose_the_answer)
    night.press("Change throughput")
    night.page.get_by_label("kg/h").fill("1e9")
    night.press("Save")
    expect(night.dialog).to_contain_text("it is not known whether this was done")
    night.page.unroute("**/api/belts/belt-1/throughput")
    night.press("Save")
    expect(night.dialog).to_contain_text("“kg/h” should be less than or equal to 10000000.")


def test_a_double_click_or_tap_is_one_action_with_a_sign_of_work(web, belt, visitor):
    belt.change(armed=True)
    web.bench.hear(belt.status())
    night = visitor("night", **PHONE)
    disarm = night.page.get_by_role("button", name="Disarm")
    disarm.dblclick()
    expect(disarm).to_have_attribute("aria-busy", "true")
    obey(web, belt, arrives(web, night), armed=False)
    expect(night.toasts).to_have_text("Disarmed")
    assert len(rows(web.store, schema.commands)) == 1

    with web.store.write() as db:
        for recipe in ("a", "b"):
            raise_alarm(db, Kind.DRIFT, "It has drifted.", board="belt-1", recipe=recipe)
    buttons = night.page.get_by_role("button", name="Acknowledge")
    expect(buttons).to_have_count(2)
    # A quick network has moved the second alarm up by the time that the finger lands again.
    box = buttons.first.bounding_box()
    tap = {"detail": 1, "clientX": box["x"] + 9, "clientY": box["y"] + 9}
    buttons.first.evaluate(
        """async (first, tap) => {
            const taps = [0, 1].map(() => new MouseEvent("click", tap));
            first.dispatchEvent(taps[0]);
            while (first.isConnected) await new Promise(requestAnimationFrame);
            document.elementFromPoint(tap.clientX, tap.clientY).dispatchEvent(taps[1]);
        }""",
        tap,
    )
    night.page.reload()
    expect(night.card("In force")).to_be_visible()
    assert len(web.get("alarms/open")) == 1


def test_a_lot_goes_on_until_it_is_ended_and_a_stale_dialog_gets_a_notice(web, belt, visitor):
    day, night = visitor("day"), visitor("night")
    for typed in (None, "   "):
        day.press("Change lot")
        if typed:
            day.dialog.get_by_label("Lot").fill(typed)
        day.dialog.get_by_role("button", name="Change lot").click()
        command = arrives(web, day)
        assert command.lot == "A"
        obey(web, belt, command)
        expect(day.dialog).to_have_count(0)
        expect(day.toasts).to_contain_text("Lot A goes on")

    web.recipe("beans")
    for person in (day, night):
        person.press("Change recipe")
    night.dialog.get_by_label("Recipe").select_option("beans")
    night.dialog.get_by_role("button", name="Change recipe").click()
    night.wait_for(lambda: any(getattr(one, "recipe", "") == "beans" for one in web.bench.step()))
    web.bench.step(*belt.answer("confirmed"))
    expect(night.toasts).to_contain_text("Recipe changed")
    day.dialog.get_by_role("button", name="Change recipe").click()
    expect(day.dialog).to_contain_text("The recipe of belt-1 is now beans, not rice")
    expect(day.dialog.get_by_role("button")).to_have_text(["Close"])

    night.press("End lot")
    night.dialog.get_by_role("button", name="End lot").click()
    assert arrives(web, night).lot is None


def test_the_fleet_on_a_phone_shows_what_is_true_and_what_matters_first(web, belt, visitor):
    gone = web.bench.join(Belt("line-2"))
    web.bench.step(gone.status(online=False), belt.verdicts(), belt.preview(BROKEN))
    night = visitor("night", "fleet", **PHONE)
    night.press("Acknowledge")
    web.bench.hear(belt.status(alarms=["camera_hung", "uninspected", "disk", "a", "b", "c"]))
    listed = night.card("Alarms").locator(".alarm")
    expect(listed).to_have_count(5)
    expect(listed.first).to_contain_text("line-2 · Offline")
    night.press("Show 2 more alarms")
    expect(listed.filter(has_text="uninspected")).to_have_text(re.compile("hung.*Because of this"))
    expect(night.page.locator(".tile").first).to_contain_text("rejects, not ejected")

    night.page.get_by_label("Search belts").fill("Line 2")
    expect(night.page.locator(".tile h2")).to_have_text(["line-2"])
    night.visit(BELT)
    expect(night.card("Last frame")).to_be_visible()
    expect(night.page.locator(".lane")).to_have_count(0)

    night.card("Image health").scroll_into_view_if_needed()
    night.page.context.set_offline(True)
    expect(night.page.get_by_text("What you see is from")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("tab", ["the same", "another"])
def test_nothing_of_an_admins_page_is_left_for_the_next_person(web, visitor, tab):
    web.person("guest", "viewer")
    boss = visitor("boss", "settings/webhooks", "admin")
    boss.press("Add a webhook")
    boss.confirm("Add", url=f"{web.url}/private")
    expect(boss.card("Webhooks")).to_contain_text("private")
    if tab == "another":
        boss.page.request.post(
            f"{web.url}/api/session", data={"name": "guest", "password": PASSWORD}
        )
    else:
        boss.page.context.clear_cookies()
        expect(boss.page.get_by_label("Copy it now")).to_have_count(0)
        boss.page.get_by_label("Name").fill("guest")
        boss.page.get_by_label("Password").fill(PASSWORD)
        boss.press("Sign in")
    expect(boss.page.get_by_role("main")).to_contain_text("This needs the admin role")
    expect(boss.page.locator("html")).not_to_contain_text("private")
    expect(boss.page.locator("dialog")).to_have_count(0)


def test_a_link_for_a_forgotten_password_asks_for_a_new_one(web, visitor):
    night = visitor("night", "fleet")
    expect(night.page.get_by_role("heading", name="Fleet")).to_be_visible()
    night.page.goto(web.accounts.sign_in_link("night", web.url))
    for label in ("New password", "Repeat it"):
        night.card("Choose a password").get_by_label(label).fill("a new password")
    night.press("Save password")
    expect(night.toasts).to_contain_text("Password saved")
    assert web.accounts.check_password("night", "a new password")
