"""The installer's package step with real apt and dpkg, on a root folder of the test's own.

The packages are empty, and depend on each other as those of Raspberry Pi's archive do.
"""

import shutil

import pytest

from beltgrade_provisioning import bundle, debian
from beltgrade_provisioning.delivery import write_card
from beltgrade_provisioning.programs import run
from tests.provisioning.helpers import Pi, add_belt

BINDINGS = {"python3-picamera2", "python3-libcamera"}


def libcamera(abi):
    return {
        f"libcamera{abi}_{abi}": f"libcamera-ipa (= {abi})",
        f"libcamera-ipa_{abi}": "",
    }


def lite_image(abi):
    tools = {f"{name}_{abi}": f"libcamera{abi}" for name in ("rpicam-apps-lite", "libcamera-tools")}
    return libcamera(abi) | tools | {"python3-numpy_1": ""}


ARCHIVE = libcamera("0.5") | {
    "python3-libcamera_0.5": "libcamera0.5",
    "python3-picamera2_1": "python3-libcamera, python3-numpy",
    "python3-numpy_2": "",
    "rpicam-apps-lite_0.5": "libcamera0.5",
}


def build(packages, folder):
    """Each is NAME_VERSION, with what it depends on."""
    folder.mkdir(parents=True)
    for package, depends in packages.items():
        name, version = package.split("_")
        control = folder / package / "DEBIAN/control"
        control.parent.mkdir(parents=True)
        control.parent.chmod(0o755)
        control.write_text(
            f"Package: {name}\nVersion: {version}\nArchitecture: all\nDepends: {depends}\n"
            "Maintainer: nobody\nDescription: a test\n"
        )
        run("dpkg-deb", "-Znone", "--build", folder / package, folder / f"{package}.deb")
        shutil.rmtree(folder / package)
    return sorted(folder.glob("*.deb"))


class AptPi(Pi):
    def __init__(self, folder, image):
        super().__init__(folder)
        root, self.programs = self.root, folder / "bin"
        for name in ("lib/dpkg/updates", "lib/apt", "cache/apt/archives/partial", "log/apt"):
            (root / "var" / name).mkdir(parents=True)
        for name in ("apt.conf.d", "preferences.d"):
            (root / "etc/apt" / name).mkdir(parents=True)
        (root / "var/lib/dpkg/status").touch()
        # Read first, so that apt seeks all other settings, hooks and state under this root.
        (folder / "apt.conf").write_text(
            f'Dir "{root}/";\nDir::State::status "{root}/var/lib/dpkg/status";\n'
            f'Dir::Bin::dpkg "{self.programs}/dpkg";\nAPT::Architecture "arm64";\n'
        )
        self._replace("apt-get", f'APT_CONFIG="{folder}/apt.conf" exec /usr/bin/apt-get "$@"')
        self._replace(
            "dpkg",
            '[ "$1" != --print-architecture ] || exec echo arm64\n'
            f'exec /usr/bin/dpkg --root="{root}" --log="{root}/var/log/dpkg.log" '
            '--force-not-root,unsafe-io "$@"',
        )
        self.dpkg("--install", *build(image, folder / "image"))

    def _replace(self, name, lines):
        (self.programs / name).unlink()
        (self.programs / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/usr/sbin:/sbin\n{lines}\n")
        (self.programs / name).chmod(0o755)

    def dpkg(self, *words):
        return run(self.programs / "dpkg", *words)

    @property
    def packages(self):
        rows = [line.split() for line in self.dpkg("--list").splitlines()]
        return {row[1]: row[2] for row in rows if row[0] == "ii"}


@pytest.fixture(scope="module")
def camera_bundle(tmp_path_factory, program):
    program("apt-get")
    folder = tmp_path_factory.mktemp("bundle")
    build(ARCHIVE, folder / "debs")
    debian.write_index(folder / "debs")
    (folder / "wheels").mkdir()
    (folder / "wheels/beltgrade.whl").write_text("works")
    bundle.seal(folder, "bookworm", ("python3-numpy", "python3-picamera2"))
    return folder


@pytest.fixture
def first_boot(site, camera_bundle):
    def boot(pi):
        write_card(add_belt(site, "a"), pi.boot, camera_bundle)
        pi.run(pi.boot / "firstrun.sh")
        return pi.install(check=False)

    return boot


@pytest.mark.parametrize("abi", ["0.3", "0.5", "0.6"])
def test_the_camera_installs_whatever_libcamera_the_image_has(tmp_path, first_boot, abi):
    pi = AptPi(tmp_path / "pi", lite_image(abi))
    done = first_boot(pi)
    assert (done.returncode, pi.sorting) == (0, True), done.stderr
    packages = pi.packages
    assert packages.keys() >= BINDINGS
    assert packages["libcamera-ipa"] == packages["rpicam-apps-lite"] == "0.5"
    assert packages["python3-numpy"] == "1"
    assert ("libcamera-tools" in packages) == (abi == "0.5")


def test_an_image_with_its_own_picamera2_is_left_as_it_is(tmp_path, first_boot):
    own = {"python3-libcamera_0.6": "libcamera0.6", "python3-picamera2_0": "python3-libcamera"}
    pi = AptPi(tmp_path / "pi", lite_image("0.6") | own)
    before = pi.packages
    assert (first_boot(pi).returncode, pi.packages) == (0, before)


def test_no_other_package_is_removed_to_make_room(tmp_path, first_boot):
    pi = AptPi(tmp_path / "pi", lite_image("0.3") | {"plant-viewer_1": "libcamera0.3"})
    before = pi.packages
    assert "would remove plant-viewer;" in first_boot(pi).stderr
    assert (pi.packages, pi.sorting) == (before, False)


def test_an_installation_that_lost_its_power_is_finished(tmp_path, first_boot, camera_bundle):
    pi = AptPi(tmp_path / "pi", lite_image("0.3"))
    pi.dpkg("--unpack", *(camera_bundle / "debs").glob("python3-picamera2_*"))
    done = first_boot(pi)
    assert (done.returncode, pi.sorting) == (0, True), done.stderr
    assert pi.packages.keys() >= BINDINGS
