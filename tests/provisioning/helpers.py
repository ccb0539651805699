"""A folder that stands for a Pi, on which the real scripts can run and reach nothing real."""

import shutil
import subprocess
from pathlib import Path

from beltgrade_provisioning import bundle
from beltgrade_provisioning.belts import parse_belt
from beltgrade_provisioning.cards import write_boards
from beltgrade_provisioning.delivery import write_card

STAND_INS = """apt-get chown dpkg groupadd hostname id journalctl nmcli python3 raspi-config runuser
sleep ssh sudo sync systemctl systemd-run useradd"""
HARMLESS = """cat chmod cmp cp cut diff dirname env flock grep install ln mkdir mktemp mv nice
paste readlink rm sed sh sha256sum shred tar touch"""
CMDLINE = "console=tty1 root=PARTUUID=0a1b2c3d-02 rootwait\n"


def add_belt(site, name, common=None, **cells):
    write_boards(site, {name: parse_belt({"belt": name, **cells}, name)}, common)
    return site.board(name)


def small_bundle(folder, behaviour="works", suite="bookworm"):
    (folder / "wheels").mkdir(parents=True)
    (folder / "wheels" / "beltgrade.whl").write_text(behaviour)
    bundle.seal(folder, suite, bundle.DEBIAN_PACKAGES)
    return folder


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "calls")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


class Pi:
    def __init__(self, folder, suite="bookworm"):
        self.root, programs = folder / "root", folder / "bin"
        self.boot = self.root / "boot/firmware"
        self.etc = self.root / "etc/beltgrade"
        self.state = self.root / "var/lib/beltgrade"
        self.opt = self.root / "opt/beltgrade"
        for path in (self.boot, self.root / "etc", programs, folder / "tmp"):
            path.mkdir(parents=True)
        (self.boot / "config.txt").write_text("dtparam=audio=on\n[cm4]\notg_mode=1")
        (self.boot / "cmdline.txt").write_text(CMDLINE)
        if suite == "trixie":
            (self.boot / "user-data").write_text("#cloud-config\n")
        (self.root / "etc/hosts").write_text("127.0.0.1\tlocalhost\n127.0.1.1\t\traspberrypi\n")
        (self.root / "etc/os-release").write_text(f"VERSION_CODENAME={suite}\n")
        for name in STAND_INS.split():
            (programs / name).symlink_to(Path(__file__).with_name("stand_in.sh"))
        for name in HARMLESS.split():
            (programs / name).symlink_to(shutil.which(name, path="/usr/bin:/bin"))
        # With no other folder on the path, a command that has no stand-in is simply not found.
        self.environment = {
            "PATH": str(programs),
            "BELTGRADE_ROOT": str(self.root),
            "TMPDIR": str(folder / "tmp"),
        }

    def run(self, script, *arguments, check=True):
        command = ["sh", script, *arguments]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert not check or (done.returncode, done.stderr) == (0, ""), done.stderr
        return done

    def first_boot(self, board, bundle_folder):
        write_card(board, self.boot, bundle_folder)
        self.run(self.boot / "firstrun.sh")
        return self.install()

    def install(self, check=True):
        return self.run(self.root / "var/lib/beltgrade-setup/install.sh", check=check)

    def calls(self):
        """The stand-ins that were called since the last look."""
        lines = (self.root / "calls").read_text().splitlines()
        (self.root / "calls").write_text("".join(f"{x}\n" for x in lines if "useradd" in x))
        return lines

    @property
    def release(self):
        return (self.opt / "current/wheels").read_text()

    @property
    def sorting(self):
        return (self.root / "active").exists()
