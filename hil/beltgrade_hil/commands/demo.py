"""`beltgrade demo`."""

import json
import logging
import signal
import tempfile
import threading
import webbrowser
from pathlib import Path
from typing import Annotated, Any

import typer

from beltgrade.errors import BeltgradeError

JSON_SECONDS = 30.0


def demo(
    headless: Annotated[bool, typer.Option("--headless", help="Open no browser.")] = False,
    seconds: Annotated[
        float | None,
        typer.Option(
            help="How long the belts run, or up to twice that to finish the model update. "
            "By default until Ctrl-C, or 30 with --json."
        ),
    ] = None,
    belts: Annotated[
        int, typer.Option(min=1, max=16, help="How many belts. The third has single grains.")
    ] = 3,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The dashboard's; 0 takes a free one.")
    ] = 0,
    as_json: Annotated[
        bool, typer.Option("--json", help="End with the results as one line of JSON.")
    ] = False,
) -> None:
    """Run a broker, a trainer and simulated belts, and watch a better model reach the belts."""
    if seconds is not None and not seconds > 0:
        raise BeltgradeError("--seconds must be above 0; about 20 is enough to see a model update")
    if seconds is None and as_json:
        seconds = JSON_SECONDS  # a script is waiting for that last line
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    logging.basicConfig(level=logging.ERROR, format="%(message)s")

    from beltgrade_hil.demo.session import DemoSession

    def show(link: str) -> None:
        print(f"Dashboard (this link signs in once): {link}", flush=True)
        if not headless:
            # A text-mode browser would not return.
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    with tempfile.TemporaryDirectory(prefix="beltgrade-demo-") as folder:
        results = DemoSession(Path(folder), belts, seconds, stop).run(port, show)
    if results is None:
        raise typer.Abort
    print(json.dumps(results) if as_json else _report(results))


def _report(results: dict[str, Any]) -> str:
    rows = [
        (
            "Frames",
            "{frames:,} in {seconds:g} s, {frames_per_s:.0f} a second over all belts, "
            "{frames_missed} missed",
        ),
        ("Latency", "{latency_ms:g} ms from exposure to verdict (p99 {latency_p99_ms:g} ms)"),
        (
            "Sorting",
            "{ejections:,} ejections caught {bad_caught:.1%} of the bad product "
            "and lost {good_lost:.1%} of the good",
        ),
        ("Foreign", "{foreign_bodies_hit} of {foreign_bodies} stones, shards and scraps ejected"),
        ("Error", "{balanced_error:.1%} balanced, against the simulator's truth"),
        *(
            ("", "{balanced_error:6.1%} with model {model:.8} ({frames:,} frames)".format(**model))
            for model in results["models"]
        ),
        ("Fleet", "{model_updates} model updates adopted by boards, {records_lost} records lost"),
    ]
    if results["objects"]:
        text = (
            "{objects_counted:,} of {objects:,} single grains counted; air hit {bad_objects_hit} "
            "of the {bad_objects} bad ones, and {good_objects_lost} good"
        )
        rows.insert(4, ("Objects", text))
    return "\n".join(f"{name:<9}{text.format(**results)}" for name, text in rows)
