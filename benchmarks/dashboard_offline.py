"""How long after a board dies the fleet page says so, in Chromium.

    python -m benchmarks.dashboard_offline

A killed board's connection closes, so the broker tells at once. A power cut closes nothing, and
only its silence tells: freezing the board's processes stands in for that.
"""

import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from beltgrade_trainer.fleet.control import SILENCE_S
from tests.trainer.web.plant import BROWSER, Person, chromium, running_plant

ROUNDS = 5
SHOWS = "offline => document.querySelector('.tile')?.innerText.includes('Offline') === offline"


def main() -> None:
    path = shutil.which(BROWSER) or sys.exit(f"this needs {BROWSER}")
    with (
        tempfile.TemporaryDirectory() as folder,
        chromium(path) as browser,
        running_plant(Path(folder), silence_s=SILENCE_S) as plant,
    ):
        board, page = plant.board("belt-1"), Person(browser, plant.url).page
        page.goto(plant.link)

        def seconds_to_show(how: signal.Signals) -> float:
            page.wait_for_function(SHOWS, arg=False)
            time.sleep(2 + random.random())  # anywhere between two health messages
            start_s = time.monotonic()
            os.killpg(os.getpgid(board.health["pid"]), how)
            try:
                page.wait_for_function(SHOWS, arg=True)
                return time.monotonic() - start_s
            finally:
                if how == signal.SIGSTOP:
                    os.killpg(os.getpgid(board.health["pid"]), signal.SIGCONT)

        silent_s = [seconds_to_show(signal.SIGSTOP) for _ in range(ROUNDS)]
        print(f"silent: {min(silent_s):.1f} to {max(silent_s):.1f} s (target: within 5 s)")
        print(f"killed: {seconds_to_show(signal.SIGKILL):.1f} s")


if __name__ == "__main__":
    main()
