import pytest

from beltgrade_trainer.fleet import control
from tests.trainer.web.helpers import running


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A scripted belt speaks only when told to, and a slow machine must not make it seem dead."""
    monkeypatch.setattr(control, "SILENCE_S", 3600)


@pytest.fixture
def web(sqlite_store, tmp_path):
    with running(sqlite_store, tmp_path) as dashboard:
        yield dashboard


@pytest.fixture
def either_web(store, tmp_path):
    """The dashboard on SQLite, and again on PostgreSQL."""
    with running(store, tmp_path) as dashboard:
        yield dashboard
