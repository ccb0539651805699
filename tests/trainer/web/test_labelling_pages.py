"""Labelling in a real browser, with two people or a slow link. Scripted belts send the frames."""

import pytest
from playwright.sync_api import expect

from tests.trainer.helpers import Belt, texture
from tests.trainer.web.helpers import PASSWORD
from tests.trainer.web.plant import Person, chromium


@pytest.fixture(scope="module")
def browser(program):
    with chromium(program("chromium")) as opened:
        yield opened


@pytest.fixture
def signed_in(web, browser):
    people = []

    def sign_in(name, role="operator", **options):
        web.person(name, role)
        people.append(person := Person(browser, web.url, **options))
        person.page.set_default_timeout(30_000)
        person.page.request.post(
            f"{web.url}/api/session", data={"name": name, "password": PASSWORD}
        )
        return person

    yield sign_in
    for person in people:
        assert person.mishaps == []
        person.page.context.close()


def send_frames(web, seeds):
    belt = web.bench.belts.get("belt-1") or web.bench.join(Belt())
    web.bench.hear(*(belt.frame(texture("good", seed)) for seed in seeds))


def test_a_picture_that_arrives_after_its_frame_was_labelled_does_no_harm(web, signed_in):
    web.recipe()
    send_frames(web, [0])
    day, held = signed_in("day"), []
    day.page.route("**/frames/1.png", lambda route: held.append(route))
    day.page.goto(f"{web.url}/#/label", wait_until="commit")
    picture = day.page.get_by_alt_text("The frame to label").element_handle()
    day.page.keyboard.press("2")
    expect(day.page.get_by_text("Nothing to label")).to_be_visible()
    held[0].continue_()
    picture.evaluate("image => image.decode()")
    send_frames(web, [1])
    assert day.frame_on_show() == "api/frames/2.png"
