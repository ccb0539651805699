import ssl
import subprocess
from datetime import timedelta

import pytest
from sqlalchemy import select

from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.controls import Remembered
from beltgrade_provisioning import authority, maintenance
from beltgrade_provisioning.delivery import ssh_command, write_card
from beltgrade_provisioning.server import set_up_site
from beltgrade_provisioning.site import Site
from beltgrade_trainer.commands.options import reading, writing
from beltgrade_trainer.settings import read_settings
from beltgrade_trainer.store.schema import alarms, boards
from tests.provisioning.helpers import Pi, add_belt, small_bundle, snapshot


def keys(site):
    return {path: path.read_bytes() for path in site.folder.rglob("*.key")}


def test_a_second_run_changes_nothing_and_no_secret_is_shown(tmp_path, provision):
    said = provision("site", tmp_path, "--host", "Trainer.Plant", "--web-port", 9443)
    before = snapshot(tmp_path)
    assert "up to date" in provision("site", tmp_path, "--host", "trainer.plant")
    assert "up to date" in provision("site", tmp_path)
    assert snapshot(tmp_path) == before
    secrets = keys(Site(tmp_path))
    assert len(secrets) == 7
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}
    assert tmp_path.stat().st_mode & 0o777 == 0o700
    assert not any(key.decode().splitlines()[1] in said for key in secrets.values())


def test_a_new_host_keeps_the_keys_and_the_users_settings(site):
    path, before = site.trainer / "trainer.toml", keys(site)
    path.write_text(f'timezone = "Europe/Madrid"  # ours\n{path.read_text()}')
    set_up_site(site.folder, host="10.9.8.7")
    settings = read_settings(site.trainer)
    assert (settings.timezone, settings.web.url()) == ("Europe/Madrid", "https://10.9.8.7:8443")
    assert "# ours" in path.read_text()
    assert keys(site) == before
    names = ssl._ssl._test_decode_cert(str(site.certificates["broker"]))["subjectAltName"]
    assert ("IP Address", "10.9.8.7") in names
    assert ("DNS", "trainer.plant") not in names


@pytest.mark.parametrize("lost", ["authority", "authority/ca.key", "trainer/signing.key"])
@pytest.mark.parametrize("command", [["site"], ["boards", "--belt", "a"]])
def test_a_key_that_boards_trust_is_never_made_anew(site, provision, tmp_path, lost, command):
    (site.folder / lost).rename(tmp_path / "lost")
    with pytest.raises(BeltgradeError, match="restore it from a backup"):
        provision(*command, site.folder)
    assert not (site.folder / lost).exists()


@pytest.mark.parametrize("command", [["site"], ["boards", "--belt", "b"], ["push"]])
def test_the_ssh_key_is_not_made_anew_once_a_board_has_it(site, provision, tmp_path, command):
    add_belt(site, "a")
    site.ssh_key.unlink()
    before = snapshot(site.folder)
    with pytest.raises(BeltgradeError, match=r"ssh\.key is missing; restore it"):
        provision(*command, site.folder, environment=Pi(tmp_path / "pi").environment)
    assert snapshot(site.folder) == before


def test_no_lost_file_lets_a_revoked_board_back_in(site):
    add_belt(site, "a")
    maintenance.revoke(site, "a")
    (site.folder / "authority/ca.crt").unlink()
    assert set_up_site(site.folder)[0].board("a").revoked
    (site.folder / "broker/revoked.crl").write_text("")
    with pytest.raises(BeltgradeError, match=r"revoked\.crl is missing or damaged"):
        maintenance.expiries(Site(site.folder))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("new", {}, "give --host"),
        ("new", {"host": "https://trainer"}, "no host name"),
        ("new", {"host": "a\nallow_anonymous true"}, "no host name"),
        ("new", {"host": "10.0.0.256"}, "256"),
        ("new", {"host": "a", "web_port": 8883}, "a port each"),
        ("100%", {"host": "a"}, "cannot have '%'"),
        (".", {"host": "a"}, "holds other files"),
    ],
)
def test_a_bad_site_is_refused_before_anything_is_written(tmp_path, name, options, message):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(BeltgradeError, match=message):
        set_up_site(tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]


def test_a_newer_site_is_refused(site):
    (site.folder / "site.toml").write_text('version = 2\nhost = "a"\nnovelty = 1')
    with pytest.raises(BeltgradeError, match="version 2"):
        Site(site.folder)


def test_openssl_accepts_each_certificate_for_its_one_purpose(site, program):
    def valid(path, purpose, *options):
        broker = site.folder / "broker"
        trust = ["-CAfile", broker / "ca.crt", "-CRLfile", broker / "revoked.crl", "-crl_check"]
        verify = [program("openssl"), "verify", "-x509_strict", "-purpose", purpose]
        return not subprocess.run([*verify, *trust, *options, path], capture_output=True).returncode

    board, server = add_belt(site, "a").certificate, site.certificates["broker"]
    last_month = str(int((authority.now() - timedelta(days=30)).timestamp()))
    assert valid(board, "sslclient", "-attime", last_month)
    assert valid(server, "sslserver", "-verify_hostname", "trainer.plant", "-verify_ip", "10.0.0.2")
    assert not valid(board, "sslserver")
    assert not valid(server, "sslclient")

    stolen = site.folder / "stolen.crt"
    stolen.write_bytes(board.read_bytes())
    maintenance.renew(site, everything=True)
    assert valid(stolen, "sslclient")
    maintenance.revoke(site, "a")
    assert not valid(stolen, "sslclient")
    assert not valid(board, "sslclient")


def test_openssh_reads_the_sites_key(site, program):
    command = [program("ssh-keygen"), "-y", "-f", site.ssh_key]
    assert subprocess.check_output(command).strip() == site.ssh_public_key


def test_the_warning_lasts_until_the_board_has_its_new_certificate(
    site, provision, monkeypatch, tmp_path
):
    def open_alarms():
        with reading(site.trainer) as db:
            return db.scalars(select(alarms.c.message).where(alarms.c.cleared_s.is_(None))).all()

    board, today = add_belt(site, "a"), authority.now()
    add_belt(site, "stolen")
    provision("revoke", site.folder, "stolen")
    before = keys(site)
    monkeypatch.setattr(authority, "now", lambda: today + timedelta(days=635))
    assert "stolen" not in provision("check", site.folder)
    assert "No certificate is due" in provision("renew", site.folder)

    monkeypatch.setattr(authority, "now", lambda: today + timedelta(days=645))
    with pytest.raises(BeltgradeError, match="provision renew"):
        provision("check", site.folder)
    assert "broker" in open_alarms()[0]
    assert "Renewed broker, dashboard, trainer, viewer, a." in provision("renew", site.folder)
    assert open_alarms()[0].endswith(": a.")

    write_card(board, Pi(tmp_path / "pi").boot, small_bundle(tmp_path / "bundle"))
    provision("check", site.folder)
    assert open_alarms() == []
    assert keys(site) == before


def test_a_revoked_board_stays_revoked_when_the_spreadsheet_is_run_again(site, provision, tmp_path):
    board = add_belt(site, "a")
    provision("revoke", site.folder, "A")
    assert "revoked" in provision("boards", site.folder, "--belt", "a")
    with pytest.raises(BeltgradeError, match="a is revoked"):
        write_card(board, Pi(tmp_path / "pi").boot, small_bundle(tmp_path / "bundle"))
    with pytest.raises(BeltgradeError, match="no belt 'b'; it has a"):
        provision("revoke", site.folder, "b")


def test_activation_installs_and_starts_every_unit(site, tmp_path):
    server = Pi(tmp_path / "server")
    script = site.folder / "system/activate.sh"
    assert "apt install mosquitto chrony" in server.run(script, check=False).stderr
    for folder in ("etc/chrony/conf.d", "etc/systemd/system", "usr/sbin"):
        (server.root / folder).mkdir(parents=True)
    (server.root / "usr/sbin/mosquitto").touch(0o755)
    assert "https://trainer.plant:8443" in server.run(script).stdout
    units = list((server.root / "etc/systemd/system").iterdir())
    enabled = {call.split()[-1] for call in server.calls() if call.startswith("systemctl enable")}
    assert enabled == {"chrony.service", *(u.name for u in units if "[Install]" in u.read_text())}
    assert len(enabled) == 5


@pytest.mark.parametrize(("in_force", "carried"), [(0.6, {}), (0.8, {"rice": 0.8})])
def test_a_spare_takes_an_operators_sensitivity_and_no_other(site, tmp_path, in_force, carried):
    (tmp_path / "common.toml").write_text("sensitivity = 0.6")
    board = add_belt(site, "a", tmp_path / "common.toml", recipe="rice")
    with writing(site.trainer) as db:
        db.execute(boards.insert().values(name="a", recipe="rice", lot="L7", sensitivity=in_force))
    taken = Remembered.model_validate_json(maintenance.last_state(board)[0]["settings.json"])
    assert (taken.recipe, taken.lot) == ("rice", "L7")
    assert {name: change.sensitivity for name, change in taken.adjustments.items()} == carried


def test_openssh_reads_the_options_for_a_board(site, program):
    _, *words = ssh_command(add_belt(site, "a", address="10.0.0.21"))
    said = subprocess.check_output([program("ssh"), "-G", "-T", *words], text=True).splitlines()
    assert {"hostname 10.0.0.21", "user engineer", f"identityfile {site.ssh_key}"} <= set(said)
