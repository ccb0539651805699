import csv
from contextlib import closing
from xml.etree import ElementTree

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.images import read_image
from beltgrade.io.dataset import read_dataset
from beltgrade_hil.commands.hil import set_conditions
from beltgrade_hil.commands.simulate import simulate
from beltgrade_hil.rig import bench, runner
from beltgrade_hil.rig.actions import ActionRunner
from beltgrade_hil.rig.board import BoardProcess, Host
from beltgrade_hil.rig.scenario import Scenario, built_in
from tests.edge.helpers import make_config, world_of

TOO_FAST = """
summary = "The belt is <b>faster</b> than the board thinks."
seconds = 3
board.simulator.speed_mm_s = 1000
"""


def test_a_run_reports_passes_failures_and_skips(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(TOO_FAST)
    names = ["steady", "mine.toml", "sigkill-nozzle"]
    result = cli("hil", "run", "--simulated-clock", *names, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert "1 passed, 1 failed, 1 skipped on a simulated clock" in result.stdout

    suite = ElementTree.parse(tmp_path / "hil-report/junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "bad product hit" in suite.find("testcase[@name='mine']/failure").get("message")
    page = (tmp_path / "hil-report/report.html").read_text()
    assert "&lt;b&gt;faster" in page
    diagram = ElementTree.fromstring(page[page.index("<svg") : page.index("</svg>") + 6])
    assert "valve on pin 17" in diagram.itertext()
    assert page.count("<svg") == 2


def test_the_default_is_every_short_scenario():
    chosen = {case.name for case in runner.choose([], runner.SIMULATED_HARDWARE)}
    assert built_in().keys() - chosen == {"foreign-76", "line-scan-76", "ov9281-144"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 2", "upgrade"),
        ("seconds = ", "not valid TOML"),
        (TOO_FAST + "[[events]]\nat_s = 1\nspeed = 3", "did you mean 'speed_mm_s'"),
        (TOO_FAST + "[[events]]\nat_s = 9\nair_ok = false", "after the end"),
        (TOO_FAST + "expect.alarms = [{code = 'fire', after_s = 1}]", "no alarm 'fire'"),
        (TOO_FAST + "expect.shut_s = [[4, 5]]", "holds no part of the scenario"),
    ],
)
def test_a_wrong_scenario_file_is_refused_before_anything_runs(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(BeltgradeError, match=cause):
        runner.choose(["steady", str(tmp_path / "mine.toml")], runner.SIMULATED_CLOCK)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(BeltgradeError, match="did you mean 'air-loss'"):
        runner.choose(["air_los"], runner.SIMULATED_CLOCK)


@pytest.mark.parametrize(
    ("line", "cause"),
    [("board.pins.ready = 17", "pin 17 is both"), ("board.simulator.lamp = 1", "unknown key")],
)
def test_a_board_that_cannot_start_fails_its_scenario_with_the_cause(tmp_path, line, cause):
    (tmp_path / "mine.toml").write_text(TOO_FAST + line)
    [case] = runner.choose([str(tmp_path / "mine.toml")], runner.SIMULATED_HARDWARE)
    assert cause in runner.run_case(case).failures[0].measured


def test_a_bench_plays_all_that_needs_no_camera_or_kernel_fault():
    left_out = {name for name, s in built_in().items() if bench.unplayable(s) and not s.long}
    camera = {"camera-hang", "frozen-frames", "dropped-frames"}
    assert left_out == camera | {"encoder-dead", "encoder-overflow", "wall-clock-step"}


def test_set_changes_the_world_of_a_simulated_board(tmp_path, capsys):
    world, path = world_of(make_config(tmp_path)), tmp_path / "board.toml"
    set_conditions(path, ["camera=hung", "air_ok=false", "speed_mm_s=300"])
    now = [world.timeline.value(key, world.clock()) for key in ("camera", "air_ok", "speed_mm_s")]
    assert now == ["hung", False, 300]
    capsys.readouterr()
    set_conditions(path, ["bin_full=true", "camera=ok"])
    assert (
        capsys.readouterr().err == f"{path} has no pins.bin_full, so the board will not notice.\n"
    )
    with pytest.raises(BeltgradeError, match="did you mean 'air_ok'"):
        set_conditions(path, ["air=false"])


def test_an_action_that_cannot_be_carried_out_is_an_error(tmp_path):
    scenario = Scenario(summary="", seconds=1, events=[{"at_s": 0, "action": "damage_cache"}])
    with (
        BoardProcess(Host(tmp_path)) as board,
        closing(ActionRunner(board, bool)) as runner,
        pytest.raises(BeltgradeError, match="the rig could not run"),
    ):
        runner.run(scenario, 0)


def test_simulate_saves_a_data_set_and_never_overwrites(tmp_path):
    simulate(tmp_path, each=2, unlabelled=3, foreign=2, width_px=100, height_px=40)
    dataset = read_dataset(tmp_path / "labelled")
    assert dataset.labels == ["good", "good", "reject", "reject"]
    assert [read_image(path).shape for path in tmp_path.glob("unlabelled/*")] == [(40, 100)] * 3
    rows = list(csv.DictReader((tmp_path / "foreign.csv").read_text().splitlines()))
    assert [read_image(tmp_path / "foreign" / row["file"]).shape for row in rows] == [(40, 100)] * 2
    assert all(0 <= int(row["top"]) < int(row["bottom"]) <= 40 for row in rows)
    with pytest.raises(BeltgradeError, match="already holds files"):
        simulate(tmp_path)
