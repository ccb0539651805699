"""How long each dashboard page waits for its data, with a month of history and belts sending.

    python -m benchmarks.dashboard [--belts 200]

The history takes a minute or two to write (1.3 GB for 200 belts). A real `beltgrade serve` then
answers over HTTP, while simulated belts send it verdicts, previews and frames through Mosquitto.
A page's time is the sum of all the requests that it makes, one after the other. Its processor
time is the whole service's meanwhile, but for ingest's own process. Other work on the machine
changes that far less.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from multiprocessing.synchronize import Event
from pathlib import Path
from types import SimpleNamespace

import httpx

from beltgrade_hil.fleet.belts import RECIPE
from beltgrade_hil.fleet.load_generator import LoadGenerator
from beltgrade_hil.fleet.mosquitto import Mosquitto, free_port
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_trainer.accounts.users import Accounts
from beltgrade_trainer.settings import read_settings
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import DAY_S, HOUR_S, MINUTE_S
from benchmarks.dashboard_history import DAYS, belt_name, write_history, write_present

TARGET_MS = 300
ROUNDS = 9
BELT = f"belts/{belt_name(0)}"
CHARTS = ("chart", "measurements")

Request = str | tuple[str, str, dict]  # a route to GET, or a method, a route and a body


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--belts", type=int, default=200)
    parser.add_argument("--data", type=Path, help="keep the history here, to measure again soon")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name) / "broker") as broker:
        scratch = Path(name)
        folder = options.data or scratch
        token = prepare(folder, options.belts)
        print(f"{(folder / 'fleet.db').stat().st_size / 1e9:.2f} GB of history")
        with (
            serving(folder, broker.url, token) as (web, pid),
            sending(scratch, broker.url, folder / "signing.pub", options.belts),
        ):

            def all_sorting() -> bool:
                time.sleep(1)
                states = [belt["state"] for belt in web.get("belts").json()]
                return states == ["sorting"] * options.belts

            wait_for(all_sorting, "every belt to be heard", 300)
            frame = web.get(f"queue?recipe={RECIPE}").json()[0]["id"]
            slowest_ms = max([measure(web, pid, *page, ROUNDS) for page in pages(frame).items()])
            for download in downloads().items():
                measure(web, pid, *download, 1)
    print(f"slowest page: {slowest_ms:.0f} ms (target: under {TARGET_MS} ms)")


def prepare(folder: Path, belts: int) -> str:
    """Returns an admin's token."""
    folder.mkdir(exist_ok=True)
    is_new = not (folder / "fleet.db").exists()
    with closing(Store(read_settings(folder).database_url)) as store:
        with store.write() as db:
            if is_new:
                write_history(db, belts, int(time.time()))
            write_present(db, int(time.time()))
        accounts = Accounts(store)
        user_id = accounts.add(f"benchmark {time.time_ns()}", "admin", actor="benchmark")
        return accounts.create_token(user_id, "benchmark", "admin", actor="benchmark")


def window(length_s: int) -> str:
    end_s = time.time() - 17 * MINUTE_S  # not on the hour, which would be the easy case
    start, end = (datetime.fromtimestamp(at_s, UTC) for at_s in (end_s - length_s, end_s))
    return f"start={start:%FT%R}&end={end:%FT%R}"


def pages(frame: int) -> dict[str, list[Request]]:
    shift, recipe = "reports/shift?limit=200&products=false&", f"recipe={RECIPE}"
    belt = [BELT, f"{BELT}/trade-off", f"{BELT}/texture"]
    return {
        "fleet": ["belts", "alarms/open", "trends?period=5m", f"{BELT}/preview.jpg"],
        "fleet, 1 h trends": ["belts", "alarms/open", "trends?period=1h"],
        "belt, 24 h": [*belt, *(f"{BELT}/{chart}?period=24h" for chart in CHARTS)],
        "belt, 30 days": [*belt, *(f"{BELT}/{chart}?period=30d" for chart in CHARTS)],
        "label": ["recipes", f"queue?{recipe}", f"frames/{frame}.png"],
        "label history": ["recipes", f"labels?{recipe}"],
        "lab": ["bags?limit=200", "recipes"],
        "models": ["recipes", f"models?{recipe}", "models/1/file"],
        "lots": ["lots"],
        "lots, searched in vain": ["lots?search=nothing"],
        "lot report": ["reports/lot?lot=P0-90&limit=200"],
        "shift report, 8 h": ["belts", shift + window(8 * HOUR_S)],
        "shift report, 24 h": ["belts", shift + window(DAY_S)],
        "shift report, 30 days of one belt": [
            "belts",
            f"reports/shift?limit=200&{window(DAYS * DAY_S)}&board={belt_name(0)}",
        ],
        "shift report, 30 days": ["belts", shift + window(DAYS * DAY_S)],
        "alarm history": ["alarms?limit=50"],
        "audit log, searched in vain": ["audit?limit=50&search=nobody"],
        "settings": ["session", "tokens", "users", "webhooks"],
        "API reference": ["openapi.json"],
        "a command to a belt": [("POST", f"{BELT}/sensitivity", {"sensitivity": 0.5})],
        "a sample": [("POST", f"{BELT}/samples", {})],
        "a label, and its undoing": [
            ("PUT", f"frames/{frame}/label", {"label": "good"}),
            ("POST", f"labels/undo?{recipe}", {}),
        ],
        "an acknowledgement": [("POST", "alarms/acknowledge", {"ids": [1]})],
    }


def downloads() -> dict[str, list[Request]]:
    """Also what a page adds once it is on show."""
    return {
        "measurements of a shift": [f"reports/shift/products?{window(8 * HOUR_S)}"],
        "measurements of 30 days": [f"reports/shift/products?{window(DAYS * DAY_S)}"],
        "CSV of a lot": ["reports/lot.csv?lot=P0-90"],
        "CSV of a shift": [f"reports/shift.csv?{window(8 * HOUR_S)}"],
        "CSV of 30 days": [f"reports/shift.csv?{window(DAYS * DAY_S)}"],
        "CSV of the audit log": ["audit.csv"],
    }


def processor_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(web: httpx.Client, pid: int, page: str, requests: list[Request], rounds: int) -> float:
    def size_of(request: Request) -> int:
        method, route, body = ("GET", request, None) if isinstance(request, str) else request
        return len(web.request(method, route, json=body).raise_for_status().content)

    times_ms, before_s = [], processor_s(pid)
    for _ in range(rounds + 1):
        start_s = time.perf_counter()
        size = sum(map(size_of, requests))
        times_ms.append(1000 * (time.perf_counter() - start_s))
    used_ms = 1000 * (processor_s(pid) - before_s) / (rounds + 1)
    first_ms, *later_ms = times_ms
    median_ms = statistics.median(later_ms)
    print(
        f"{page:36}{median_ms:6.0f} ms median{max(later_ms):6.0f} worst"
        f"{first_ms:6.0f} first{used_ms:6.0f} processor{size / 1000:7.0f} kB",
        flush=True,
    )
    return median_ms


@contextmanager
def sending(folder: Path, broker: str, key_file: Path, belts: int) -> Iterator[None]:
    """The belts get a process of their own, or they would slow the client that times the pages."""
    spawn = multiprocessing.get_context("spawn")
    stop = spawn.Event()
    site = SimpleNamespace(folder=folder, broker=SimpleNamespace(url=broker), key_file=key_file)
    process = spawn.Process(target=send, args=(site, belts, stop))
    process.start()
    try:
        yield
    finally:
        stop.set()
        process.join()


def send(site: SimpleNamespace, belts: int, stop: Event) -> None:
    with LoadGenerator(site, belts).running(tick_s=0.2, updating=False):
        stop.wait()


@contextmanager
def serving(folder: Path, broker: str, token: str) -> Iterator[tuple[httpx.Client, int]]:
    port = free_port()
    (folder / "trainer.toml").write_text(f'[mqtt]\nbroker = "{broker}"\n')
    command = [sys.executable, "-m", "beltgrade", "serve", str(folder), "--port", str(port)]
    headers = {"Authorization": f"Bearer {token}"}
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as service,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api/", headers=headers, timeout=120) as web,
    ):

        def answers() -> bool:
            try:
                return web.get("session").is_success
            except httpx.ConnectError:
                return False

        try:
            wait_for(answers, "the service to start")
            yield web, service.pid
        finally:
            service.terminate()


if __name__ == "__main__":
    main()
