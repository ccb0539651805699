import os

import pytest

from beltgrade_trainer.fleet import control
from tests.trainer.web.helpers import running
from tests.trainer.web.plant import BELT, BROWSER, Person, chromium


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A scripted belt speaks only when told to, and a slow machine must not make it seem dead."""
    monkeypatch.setattr(control, "SILENCE_S", 3600)


@pytest.fixture(scope="module")
def plant_database(request):
    """SQLite, unless `make journeys` asks for what a real plant has."""
    if os.environ.get("JOURNEYS") == "tls-postgresql":
        return request.getfixturevalue("new_postgresql_database")()
    return None


@pytest.fixture
def web(sqlite_store, tmp_path):
    with running(sqlite_store, tmp_path) as dashboard:
        yield dashboard


@pytest.fixture
def either_web(store, tmp_path):
    """The dashboard on SQLite, and again on PostgreSQL."""
    with running(store, tmp_path) as dashboard:
        yield dashboard


@pytest.fixture(scope="module")
def browser(program):
    with chromium(program(BROWSER)) as opened:
        yield opened


@pytest.fixture
def visitor(browser, web):
    people = []

    def sign_in(name, route=BELT, role="operator", **options):
        people.append(person := Person(browser, web.url, **options))
        secret = web.accounts.start_session(web.person(name, role))
        cookie = {"name": "beltgrade_session", "value": secret, "url": web.url}
        person.page.context.add_cookies([cookie])
        person.visit(route)
        return person

    yield sign_in
    for person in people:
        person.page.context.close()
        assert person.mishaps == []
