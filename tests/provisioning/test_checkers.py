"""Every generated file, judged by the program that will read it."""

import shutil
import subprocess

import pytest
import yaml

from beltgrade_provisioning.server import set_up_site
from tests.provisioning.checkers import FOLDER
from tests.provisioning.helpers import add_belt

SSID = " mill; \\s\"$(x)' ñ"
# Not `cloud-init schema`, which first looks for a cloud to be running in.
SCHEMA_CHECK = """
import sys, yaml
from cloudinit.config.schema import SchemaType, validate_cloudconfig_schema
for path in sys.argv[1:]:
    kind = SchemaType.CLOUD_CONFIG if path.endswith("user-data") else SchemaType.NETWORK_CONFIG
    assert validate_cloudconfig_schema(yaml.safe_load(open(path)), schema_type=kind, strict=True)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checked") / "the plant"
    site = set_up_site(folder, host="trainer.plant", address="10.0.0.2")[0]
    fixed = {"gateway": "10.0.0.1", "dns": "10.0.0.3"}
    wifi = {"wifi_name": SSID, "wifi_password": "a'b\"c $(d)\n#", "wifi_country": "no"}
    add_belt(site, "no", camera_address="192.168.10.1", camera_port="eth1")
    add_belt(site, "fixed", address="10.0.0.21/16", **fixed)
    add_belt(site, "wifi", address="10.0.0.22", **fixed, **wifi)
    return site


def check(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def test_scripts_pass_shellcheck(site, program):
    scripts = [*site.folder.glob("system/*.sh"), *(site.cards / "wifi").rglob("*.sh")]
    assert len(scripts) == 4
    check(program("shellcheck"), *scripts)


def test_the_sites_units_pass_systemd_analyze(site, program):
    program("mosquitto")
    units = list(site.folder.glob("system/beltgrade-*"))
    assert len(units) == 6
    check(program("systemd-analyze"), "verify", "--recursive-errors=no", *units)


def test_the_boards_units_pass_systemd_analyze_and_are_hardened(site, program, tmp_path):
    units = tmp_path / "etc/systemd/system"
    units.mkdir(parents=True)
    for unit in (site.cards / "no").rglob("*.service"):
        shutil.copy(unit, units)
    for name in ("opt/beltgrade/current/bin/beltgrade", "bin/sh", "bin/rm", "usr/sbin/sysctl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    analyze = (program("systemd-analyze"), f"--root={tmp_path}")
    check(*analyze, "verify", "--recursive-errors=no", *units.iterdir())
    # On systemd's scale of 0 to 100, where a plain unit has 96.
    check(*analyze[:1], "security", "--offline=yes", "--threshold=35", units / "beltgrade.service")


def test_cloud_init_files_pass_its_schema_check(site, program, tmp_path):
    command = (program("cloud-init-python", FOLDER), "-I", "-c", SCHEMA_CHECK)
    check(*command, *site.cards.glob("*/user-data"), *site.cards.glob("*/network-config"))
    for name in ("user-data", "meta-data"):
        assert "no" in yaml.safe_load((site.cards / "no" / name).read_text()).values()

    bad = tmp_path / "network-config"
    bad.write_text((site.cards / "fixed" / bad.name).read_text().replace("false", "maybe"))
    assert "maybe" in subprocess.run([*command, bad], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("no", ["type=ethernet", "method=auto"]),
        ("fixed", ["address1=10.0.0.21/16", "gateway=10.0.0.1", "dns=10.0.0.3;"]),
        ("wifi", ["address1=10.0.0.22/24", f"ssid={''.join(f'{b};' for b in SSID.encode())}"]),
    ],
)
def test_network_manager_reads_the_connection(site, program, name, lines):
    profile = (site.cards / name / "beltgrade/system/beltgrade.nmconnection").read_text()
    nmcli = (program("unpacked-nmcli", FOLDER), "--offline", "connection", "modify")
    assert set(lines) <= set(check(*nmcli, "connection.id", "x", input=profile).splitlines())


def test_network_manager_reads_the_cameras_connection(site, program):
    profile = (site.cards / "no/beltgrade/system/beltgrade-camera.nmconnection").read_text()
    nmcli = (program("unpacked-nmcli", FOLDER), "--offline", "connection", "modify")
    lines = check(*nmcli, "connection.id", "x", input=profile).splitlines()
    assert {"interface-name=eth1", "address1=192.168.10.2/24", "never-default=true"} <= set(lines)


def test_chrony_reads_its_config(site, program):
    config = site.folder / "system/chrony.conf"
    assert "local stratum 10" in check(program("unpacked-chronyd", FOLDER), "-p", "-f", config)
