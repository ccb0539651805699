"""The real scripts, on a temporary root with stand-in system commands."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from beltgrade.errors import BeltgradeError
from beltgrade_edge.commissioning.host import boot_settings
from beltgrade_edge.config.schema import read_uncalibrated
from beltgrade_protocol.records import CalibrationRecord
from beltgrade_provisioning import maintenance
from beltgrade_provisioning.delivery import write_card
from beltgrade_trainer.settings import read_settings
from beltgrade_trainer.store.database import Store
from tests.provisioning.helpers import CMDLINE, Pi, add_belt, small_bundle, snapshot
from tests.trainer.helpers import Belt, Bench

STOP = "systemctl stop beltgrade.service"


@pytest.fixture
def pi(site, tmp_path):
    pi = Pi(tmp_path / "pi")
    pi.first_boot(add_belt(site, "a"), small_bundle(tmp_path / "first", "first"))
    pi.calls()
    return pi


@pytest.fixture
def push(site, pi, provision, tmp_path):
    def run(behaviour=None):
        options = ["--bundle", small_bundle(tmp_path / behaviour, behaviour)] if behaviour else []
        provision("push", site.folder, *options, environment=pi.environment)

    return run


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_first_boot_takes_the_keys_off_the_card_and_starts_sorting(site, tmp_path, suite):
    board = add_belt(site, "a", wifi_name="mill", wifi_password="12345678", wifi_country="es")
    pi, bundle = Pi(tmp_path / "pi", suite), small_bundle(tmp_path / "bundle", suite=suite)
    for _ in range(2):
        write_card(board, pi.boot, bundle)
    assert (pi.boot / "cmdline.txt").read_text().count("firstrun.sh") == (suite == "bookworm")
    pi.run(pi.boot / "firstrun.sh", *(["--now"] if suite == "trixie" else []))
    left = b"".join(data for data, _ in snapshot(pi.boot).values())
    assert b"PRIVATE KEY" not in left
    assert b"psk" not in left
    assert (pi.boot / "cmdline.txt").read_text() == CMDLINE

    assert "a is running" in pi.install().stdout
    assert pi.sorting
    config = read_uncalibrated(pi.etc / "board.toml")
    assert config.state_dir.resolve() == pi.state
    assert config.fleet.key_file.stat().st_mode & 0o777 == 0o640
    config.fleet.tls_context()
    assert (pi.boot / "config.txt").read_text().endswith("1\n[all]\ninclude beltgrade-pins.txt\n")
    assert boot_settings(pi.boot / "config.txt").level == "ok"
    hosts = (pi.root / "etc/hosts").read_text().splitlines()
    assert hosts[1:] == ["127.0.1.1 a", "10.0.0.2 trainer.plant # beltgrade"]
    calls = "\n".join(pi.calls())
    for expected in ("do_wifi_country ES", "venv --system-site-packages", "--no-upgrade"):
        assert expected in calls
    with pytest.raises(BeltgradeError, match="booted already"):
        write_card(board, pi.boot, bundle)


def test_the_first_user_wizard_is_stopped_before_cloud_init_waits_for_it(site, tmp_path):
    """Of cloud-init's commands, only bootcmd runs before multi-user.target is reached."""
    pi = Pi(tmp_path / "pi", "trixie")
    write_card(add_belt(site, "a"), pi.boot, small_bundle(tmp_path / "bundle", suite="trixie"))
    for line in yaml.safe_load((pi.boot / "user-data").read_text())["bootcmd"]:
        pi.run("-c", line)
    assert pi.calls() == ["systemctl disable --now --no-block userconfig.service"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can change user")
def test_the_boards_command_keeps_its_limits_as_it_changes_user(site):
    """With the real tools, for a user that exists and a limit that needs no privilege to set."""
    script = (add_belt(site, "a").setup / "system/beltgrade.sh").read_text()
    for pattern, replacement in {
        r"prlimit( --\S+)+": "prlimit --msgqueue=4321:",
        "/opt/beltgrade/current/bin/beltgrade": "sh",
        "/var/lib/beltgrade": "/",
        r"(?<=[ =])beltgrade(?= )": "daemon",
    }.items():
        script = re.sub(pattern, replacement, script)
    asked = "id -un; prlimit --msgqueue --noheadings --output=SOFT"
    said = subprocess.check_output(["sh", "-c", script, "beltgrade", "-c", asked], text=True)
    assert said.split() == ["daemon", "4321"]


def test_new_software_is_not_sent_to_a_board_that_it_would_not_arm(site, pi, push):
    config = site.board("a").config
    config.write_text(config.read_text().replace("pin = 17", "pin = 15"))  # as 0.2.0 allowed
    with pytest.raises(BeltgradeError, match=r"a: nozzles\.0: pin 15 is high"):
        push("second")
    assert not [call for call in pi.calls() if call.startswith("ssh")]


def test_installing_again_changes_nothing_and_does_not_stop_the_belt(pi):
    def files():
        return {path: found for path, found in snapshot(pi.root).items() if path.name != "lock"}

    before = files()
    pi.run(pi.boot / "firstrun.sh")
    assert "up to date" in pi.install().stdout
    assert files() == before
    assert not [call for call in pi.calls() if call == STOP or call.startswith(("apt", "python"))]


def test_an_upgrade_is_built_while_the_old_release_sorts(pi, push):
    push("second")
    calls = pi.calls()
    assert calls.index("python -m beltgrade_provisioning.kernels") < calls.index(STOP)
    push("third")
    assert (pi.release, pi.sorting) == ("third", True)
    assert {path.read_text() for path in pi.opt.glob("releases/*/wheels")} == {"second", "third"}


@pytest.mark.parametrize("fault", ["unloadable", "crashes", "restarts", "offline"])
def test_a_bad_upgrade_goes_back(site, pi, push, fault):
    add_belt(site, "a", recipe="new")
    with pytest.raises(BeltgradeError, match=r"not updated.*: a"):
        push(fault)
    assert (pi.release, pi.sorting) == ("first", True)
    assert read_uncalibrated(pi.etc / "board.toml").recipe is None
    assert (STOP in pi.calls()) == (fault != "unloadable")


def test_a_bad_config_goes_back(site, pi, push):
    add_belt(site, "a", recipe="impossible")
    with pytest.raises(BeltgradeError):
        push()
    assert pi.sorting
    assert read_uncalibrated(pi.etc / "board.toml").recipe is None


def test_an_upgrade_that_was_cut_short_is_undone_by_the_next_run(pi, push):
    with pytest.raises(BeltgradeError):
        push("power-cut")
    assert pi.release == "power-cut"
    push()
    assert (pi.release, pi.sorting) == ("first", True)


def test_a_renewed_certificate_arrives_without_a_stop(site, pi, push):
    board = add_belt(site, "a")
    maintenance.renew(site, everything=True)
    (pi.root / "unplugged").touch()
    with pytest.raises(BeltgradeError):
        push()
    assert board.old_certificate.read_bytes() == (pi.etc / "board.crt").read_bytes()
    (pi.root / "unplugged").unlink()
    push()
    assert (pi.etc / "board.crt").read_bytes() == board.certificate.read_bytes()
    assert not board.old_certificate.exists()
    assert STOP not in pi.calls()


@pytest.mark.parametrize(
    "name",
    [
        "etc/beltgrade/board.toml",
        "etc/beltgrade/own.model",
        "etc/systemd/system/beltgrade.service",
        "boot/firmware/beltgrade-pins.txt",
    ],
)
def test_an_edit_made_on_the_board_is_replaced_only_on_request(site, pi, push, provision, name):
    with (edited := pi.root / name).open("a") as file:
        file.write("# by hand\n")
    add_belt(site, "a", recipe="new")
    with pytest.raises(BeltgradeError, match="not updated"):
        push()
    assert "by hand" in edited.read_text() and STOP not in pi.calls()
    provision("push", site.folder, "--overwrite", environment=pi.environment)
    assert not edited.exists() or "by hand" not in edited.read_text()
    add_belt(site, "a", recipe="newer")
    push()
    assert read_uncalibrated(pi.etc / "board.toml").recipe == "newer"


def test_a_board_without_checksums_is_updated_only_if_its_config_is_the_sites(site, pi, push):
    (pi.etc / ".installed").unlink()
    add_belt(site, "a", recipe="new")
    with pytest.raises(BeltgradeError, match="not updated"):
        push()
    add_belt(site, "a")
    maintenance.renew(site, everything=True)
    push()
    assert (pi.etc / ".installed").exists()


def test_each_card_gets_the_belts_latest_calibration_and_lot(site, tmp_path):
    board, belt, bundle = add_belt(site, "a"), Belt("a"), small_bundle(tmp_path / "bundle")
    maintenance.revoke(site, "viewer")  # makes the store
    bench = Bench(Store(read_settings(site.trainer).database_url))
    for name in ("dead", "spare"):
        belt.change(lot=name)
        files = {"calibration.json": name.encode()}
        bench.hear(*belt.hello(), belt.record(CalibrationRecord, files=files))
        if name == "dead":
            maintenance.replace(board)
        (pi := Pi(tmp_path / name)).first_boot(board, bundle)
        assert (pi.state / "calibration.json").read_text() == name
        assert f'"lot":"{name}"' in (pi.state / "settings.json").read_text()
    bench.store.close()


def test_one_belts_files_are_refused_by_another(site, pi):
    refusal = pi.run(add_belt(site, "b").setup / "install.sh", check=False)
    assert "these files are for b" in refusal.stderr
    assert (pi.root / "etc/hostname").read_text() == "a\n"


@pytest.mark.parametrize("fault", ["damaged", "for trixie"])
def test_a_wrong_bundle_is_named_and_the_board_can_still_be_reached(site, tmp_path, fault):
    pi, bundle = Pi(tmp_path / "pi"), small_bundle(tmp_path / "bundle", suite="trixie")
    write_card(add_belt(site, "a"), pi.boot, bundle)
    if fault == "damaged":
        (pi.boot / "beltgrade/bundle/wheels/beltgrade.whl").write_text("wo")
    assert "firstrun.sh" in (pi.boot / "cmdline.txt").read_text()  # it has no cloud-init
    pi.run(pi.boot / "firstrun.sh")
    assert f"the bundle is {fault}" in pi.install(check=False).stderr
    assert site.ssh_public_key in (pi.root / "home/engineer/.ssh/authorized_keys").read_bytes()


def test_a_damaged_bundle_is_refused_before_the_card_is_touched(site, tmp_path):
    pi, bundle = Pi(tmp_path / "pi"), small_bundle(tmp_path / "bundle")
    (bundle / "wheels/beltgrade.whl").write_text("wo")
    before = snapshot(pi.boot)
    with pytest.raises(BeltgradeError, match=r"beltgrade\.whl is missing or damaged"):
        write_card(add_belt(site, "a"), pi.boot, bundle)
    assert snapshot(pi.boot) == before


def test_a_new_card_forgets_the_old_host_key(site, provision, tmp_path):
    board, pi = add_belt(site, "a"), Pi(tmp_path / "pi")
    board.host_key.write_text("a ssh-ed25519 AAAA")
    bundle = small_bundle(tmp_path / "bundle")
    assert "for a is ready" in provision("card", site.folder, "A", pi.boot, "--bundle", bundle)
    assert not board.host_key.exists()


def test_a_revoked_board_among_those_named_stops_the_push_before_it_begins(site, pi, provision):
    add_belt(site, "b")
    maintenance.revoke(site, "b")
    with pytest.raises(BeltgradeError, match="b is revoked"):
        provision("push", site.folder, "a", "b", environment=pi.environment)
    assert not [call for call in pi.calls() if call.startswith("ssh")]


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("command", [["--", "env", "echo", "a  b"], ["echo 'a  b' | cat"]])
def test_ssh_runs_words_or_a_line_and_passes_a_terminal_on(site, pi, command, terminal):
    (Path(pi.environment["PATH"]) / "echo").symlink_to(shutil.which("echo"))
    ours, theirs = os.openpty() if terminal else os.pipe()
    words = [sys.executable, "-m", "beltgrade", "provision", "ssh", site.folder, "a", *command]
    with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs, "wb") as line:
        subprocess.run(words, env=pi.environment, stdin=line, stdout=line, check=True)
        assert screen.readline().strip() == b"a  b"
    assert pi.calls()[-1].startswith("ssh -t ") == terminal


def test_a_card_that_is_not_a_pis_or_is_too_small_is_refused(site, tmp_path, monkeypatch):
    board, bundle = add_belt(site, "a"), small_bundle(tmp_path / "bundle")
    with pytest.raises(BeltgradeError, match="not a Pi's boot partition"):
        write_card(board, tmp_path, bundle)
    pi, usage = Pi(tmp_path / "pi"), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))
    with pytest.raises(BeltgradeError, match="0 MB free"):
        write_card(board, pi.boot, bundle)
    assert (pi.boot / "cmdline.txt").read_text() == CMDLINE


def test_the_options_for_apt_survive_its_cleaning_of_the_lists_folder(site, tmp_path):
    pi = Pi(tmp_path / "pi")
    pi.first_boot(add_belt(site, "a"), small_bundle(tmp_path / "bundle"))
    update = next(call for call in pi.calls() if call.startswith("apt-get"))
    options = dict(word.split("=") for word in update.split() if "=" in word)
    assert not options["Dir::Etc::sourcelist"].startswith(options["Dir::State::lists"])
