import pytest
from typer.testing import CliRunner

from beltgrade_provisioning.commands import provision as app
from beltgrade_provisioning.server import set_up_site


@pytest.fixture
def site(tmp_path):
    return set_up_site(tmp_path / "the plant", host="trainer.plant", address="10.0.0.2")[0]


@pytest.fixture(scope="session")
def provision():
    """Run `beltgrade provision` in this process, which saves its start-up. Returns its output."""

    def run(*arguments, environment=None):
        words = list(map(str, arguments))
        result = CliRunner().invoke(app, words, env=environment, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run
