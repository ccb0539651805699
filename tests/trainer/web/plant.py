"""A real `beltgrade serve` on HTTPS, real boards on simulated belts, and Chromium."""

import re
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from functools import cache

import tomlkit
from playwright.sync_api import expect, sync_playwright

from beltgrade.images import decode_image
from beltgrade.training import train_frames
from beltgrade_hil.fleet.cable import Cable
from beltgrade_hil.fleet.mosquitto import Mosquitto
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_hil.rig.board import BoardProcess, Host, world_of, write_config
from beltgrade_hil.simulator.belt import OBVIOUS, Belt, BeltSpec
from tests.trainer.test_service import self_signed

BROWSER = "chromium-headless-shell"  # the whole Chromium takes three times the processor time
PATIENCE_MS = 90_000
TRAINING_MS = 600_000  # it runs at low priority, so a busy machine slows it most
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True}
BELT = "fleet/belt?name=belt-1"
WIDTH_PX, HEIGHT_PX, FPS = 384, 96, 10
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# A toast leaves after a few seconds, so a slow test reads a hidden record of them.
KEEP_TOASTS = """addEventListener("DOMContentLoaded", () => {
    const kept = Object.assign(document.createElement("div"), { id: "toasted", hidden: true });
    const added = changes => changes.flatMap(change => [...change.addedNodes]);
    const keep = changes => kept.append(...added(changes).map(node => node.textContent));
    new MutationObserver(keep).observe(document.getElementById("toasts"), { childList: true });
    document.body.append(kept);
})"""
IS_DRAWN = '() => document.querySelector("main")?.dataset.shows === location.hash'
SHORTEN_TRIALS = """async recipe =>
    (await import("/static/api.js")).put("recipes", { trial_frames: 40 }, { recipe })"""
# A busy machine can stall a board or the service for seconds, which must not seem a dead belt.
PATIENT_SILENCE_S = 15.0
SERVE = """
import runpy
from beltgrade_trainer.fleet import control
control.SILENCE_S = {}
runpy.run_module("beltgrade", run_name="__main__")
"""
TLS = "cafile {0}\ncertfile {0}\nkeyfile {1}\nrequire_certificate true"


@cache
def eye():
    """Stands in for the judgement of whoever labels."""
    belt = Belt(BeltSpec(width_px=WIDTH_PX, height_px=HEIGHT_PX, products=OBVIOUS, seed=99))
    return train_frames(*belt.labelled(8), reject_classes=["reject"])


def board_table(name, mqtt, key_file):
    return {
        "recipe": "unset",
        "camera": {
            "source": "simulated",
            "size_px": [WIDTH_PX, HEIGHT_PX],
            "fps": FPS,
            "mm_per_px": 0.2,
        },
        "belt": {"speed_mm_s": FPS * HEIGHT_PX * 0.2, "encoder_mm_per_pulse": 2},
        "nozzles": [{"pin": 17, "distance_mm": 250}],
        "ejection": {"watchdog_ms": 2000, "max_pulse_ms": 2000, "max_duty": 0.9},
        "pins": {"driver": "simulated", "encoder": 25, "air_ok": 27},
        "simulator": {
            "belt": {
                "lot_frames": 10,
                "products": {
                    label: product.model_dump() | {"weight": 1}
                    for label, product in OBVIOUS.items()
                },
            }
        },
        "fleet": {
            "board": name,
            **mqtt,
            "signing_key_file": str(key_file),
            "frames_per_hour": 9000,
        },
    }


class Plant:
    """With the URL of a PostgreSQL `database`, the broker has TLS too, as in a real plant."""

    def __init__(self, folder, stack, database, silence_s):
        self.folder, self._stack = folder, stack
        certificate, key = map(str, self_signed(folder))
        files = {"cert_file": certificate, "key_file": key}
        self._tls = database and {"ca_file": certificate, **files}
        broker = Mosquitto(folder / "broker", TLS.format(certificate, key) if database else "")
        self._port = stack.enter_context(broker).port
        settings = {
            **({"database": database} if database else {}),
            "mqtt": self._mqtt(self._port),
            "web": files,
            "training": {"new_labels": 1000},  # only when somebody asks
        }
        (folder / "trainer.toml").write_text(tomlkit.dumps(settings))
        command = [sys.executable, "-c", SERVE.format(silence_s), "serve", folder, "--port", "0"]
        service = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(service.terminate)
        printed = ""
        while "beltgrade users link" not in printed:
            printed += (line := service.stdout.readline())
            assert line, "the service stopped"
        assert "/welcome/" not in printed  # its output is no terminal, so may well be a log
        self.url = re.search(r"Dashboard: +(\S+)", printed)[1]
        link = ["users", "link", "admin", "--data", folder, "--url", self.url]
        command = [sys.executable, "-m", "beltgrade", *link]
        self.link = subprocess.check_output(command, text=True).strip()

    def _mqtt(self, port):
        return {"broker": f"mqtt{'s' if self._tls else ''}://127.0.0.1:{port}", **(self._tls or {})}

    def board(self, name, **belt):
        """`belt` changes what the simulator lays on it."""
        cable = self._stack.enter_context(closing(Cable(self._port)))
        table = board_table(name, self._mqtt(cable.server_address[1]), self.folder / "signing.pub")
        table["simulator"]["belt"] |= belt
        config = write_config(self.folder / name, table)
        board = self._stack.enter_context(BoardProcess(Host(self.folder / name)))
        board.world, board.cable = world_of(config), cable
        board.start("--arm")
        return board


@contextmanager
def running_plant(folder, database=None, silence_s=PATIENT_SILENCE_S):
    with ExitStack() as stack:
        yield Plant(folder, stack, database, silence_s)


@contextmanager
def chromium(path):
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # A context's `ignore_https_errors` does not cover a download on a new connection.
        options = [*QUIET, "--ignore-certificate-errors"]
        browser = playwright.chromium.launch(executable_path=path, args=options)
        yield browser
        browser.close()


class Person:
    """One browser window. It notes every script error, and every request that leaves the site."""

    def __init__(self, browser, url, **options):
        self.url, self.mishaps = url, []
        usual = {"timezone_id": "Asia/Kolkata", "ignore_https_errors": True}  # it is self-signed
        self.page = browser.new_context(**usual | options).new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.on("pageerror", lambda error: self.mishaps.append(str(error)))
        self.page.on("console", self._heed)
        self.page.on("request", self._watch)
        self.page.add_init_script(KEEP_TOASTS)
        self.dialog, self.toasts = self.page.get_by_role("dialog"), self.page.locator("#toasted")

    def _heed(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.mishaps.append(message.text)

    def _watch(self, request):
        if not request.url.startswith((self.url, "data:")):
            self.mishaps.append(request.url)

    def wait_for(self, condition):
        """The browser's requests are only routed while Playwright is being called."""
        return wait_for(lambda: self.page.wait_for_timeout(10) or condition(), "the page")

    def visit(self, route):
        """The page before stays on show for a moment, and must not be taken for this one."""
        self.page.goto(f"{self.url}/#/{route}")
        self.page.wait_for_function(IS_DRAWN)

    def follow(self, name):
        self.page.get_by_role("link", name=name).first.click()
        self.page.wait_for_function(IS_DRAWN)

    def go(self, section):
        self.page.get_by_role("navigation", name="Main").get_by_role("link", name=section).click()
        self.page.wait_for_function(IS_DRAWN)

    def reload_until(self, condition, what):
        """A report is made once, and a board's last records may still have been on their way."""

        def holds():
            self.page.reload()
            self.page.wait_for_function(IS_DRAWN)
            return condition()

        wait_for(lambda: condition() or holds(), what, PATIENCE_MS / 1000)

    def text_of(self, title):
        return " ".join(self.card(title).all_inner_texts())

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def card(self, title):
        return self.page.get_by_role("region", name=title)

    def confirm(self, button, **fields):
        """Fill in the open dialog, and wait for it to accept."""
        title = self.page.get_by_role("dialog").get_attribute("aria-label")
        dialog = self.page.get_by_role("dialog", name=title, exact=True)
        for name, value in fields.items():
            control = dialog.locator(f"[name={name}]")
            if value is True:
                control.check()
            elif control.evaluate("node => node.localName") == "select":
                control.select_option(value)
            else:
                control.fill(str(value))
        dialog.get_by_role("button", name=button, exact=True).click()
        self.page.wait_for_function(
            "title => ![...document.querySelectorAll('dialog:not(:has([role=alert]))')]"
            ".some(dialog => dialog.ariaLabel === title)",
            arg=title,
        )
        assert not dialog.count(), dialog.inner_text()

    def shorten_trials(self, recipe):
        self.page.evaluate(SHORTEN_TRIALS, recipe)

    def candidate(self):
        """Its card, once training has ended. A failure is reported at once, with its reason."""
        card = self.card("Candidate: model")
        failure = self.page.get_by_text(re.compile("last training failed|was not learned"))
        expect(card.or_(failure).first).to_be_visible(timeout=TRAINING_MS)
        assert card.count(), failure.all_inner_texts()
        return card

    def frame_on_show(self):
        return self.page.get_by_alt_text("The frame to label").get_attribute("src")

    def label_by_keyboard(self, each):
        """Label at least `each` frames of both classes, and return how many of each."""
        counts = {"good": 0, "reject": 0}
        while min(counts.values()) < each:
            source = self.frame_on_show()
            png = self.page.request.get(f"{self.url}/{source}").body()
            label = eye().grade(decode_image(png, source)).label
            self.page.keyboard.press(str(list(counts).index(label) + 1))
            counts[label] += 1
            expect(self.page.locator(f'.viewer img[src="{source}"]')).to_have_count(0)
        return counts
