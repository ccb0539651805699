import pytest

from tests.trainer.web.helpers import running


@pytest.fixture
def web(sqlite_store, tmp_path):
    with running(sqlite_store, tmp_path) as dashboard:
        yield dashboard


@pytest.fixture
def either_web(store, tmp_path):
    """The dashboard on SQLite, and again on PostgreSQL."""
    with running(store, tmp_path) as dashboard:
        yield dashboard
