"""`beltgrade hil`: play scenarios to a board and report what its pins did."""

import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from beltgrade.errors import BeltgradeError

hil = Typer(add_completion=False, help="Play scenarios to a board and score what its pins did.")


@hil.command()
def run(
    scenarios: Annotated[
        list[str] | None, Argument(help="Names or TOML files. By default, every short one.")
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", help="The folder for report.html and junit.xml.")
    ] = Path("hil-report"),
    simulated_clock: Annotated[
        bool, Option("--simulated-clock", help="Check the logic alone: fast, and repeatable.")
    ] = False,
    bench: Annotated[
        Path | None, Option(help="Play to the real board that this TOML file describes.")
    ] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Print every figure.")] = False,
) -> None:
    """Play scenarios. The exit status is 1 if any fails."""
    from beltgrade.io.files import write_atomically
    from beltgrade_hil.rig import report, runner

    if simulated_clock and bench:
        raise BeltgradeError("a bench runs in real time; leave out --simulated-clock")
    backend = runner.SIMULATED_CLOCK if simulated_clock else runner.SIMULATED_HARDWARE
    backend = runner.bench_backend(bench) if bench else backend
    chosen = runner.choose(scenarios or [], backend)
    output.mkdir(parents=True, exist_ok=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the board is stopped too

    results = []
    for case in chosen:
        results.append((case, result := runner.run_case(case)))
        note = result.skipped or f"{result.duration_s:.1f} s"
        print(f"{result.status:<8} {case.name:<20} {note}", flush=True)
        for check in result.checks if verbose else result.failures:
            print(f"{'' if check.passed else '!':>10} {report.describe(check)}", flush=True)
        # After each one, so that an interrupted run still leaves its report.
        write_atomically(output / "junit.xml", report.junit(results, backend.name))
        write_atomically(output / "report.html", report.html(results, backend.name))
    counts = Counter(result.status for _, result in results)
    totals = ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped"))
    print(f"{totals} on {backend.name}; see {output / 'report.html'}")
    if counts["failed"] or not counts["passed"]:
        raise Exit(1)


@hil.command("list")
def list_scenarios() -> None:
    """Name the built-in scenarios."""
    from beltgrade_hil.rig import runner

    for name, case in runner.all_cases(runner.SIMULATED_HARDWARE).items():
        print(f"{name:<20} {case.summary}{' (long)' if case.long else ''}")


@hil.command("set")
def set_conditions(
    config: Annotated[Path, Argument(help="The config of a board on simulated hardware.")],
    changes: Annotated[list[str], Argument(help="Such as camera=hung or air_ok=false.")],
) -> None:
    """Change a simulated board's world, running or not. It stays so until it is set again."""
    from beltgrade.io.config_files import validated
    from beltgrade_edge.config.schema import read_uncalibrated
    from beltgrade_hil.rig.board import world_of
    from beltgrade_hil.simulator.conditions import Conditions

    settings = read_uncalibrated(config)
    if "simulated" not in (settings.camera.source, settings.pins.driver):
        raise BeltgradeError(f"{config} has no simulated hardware, so there is nothing to set")
    table = dict(change.partition("=")[::2] for change in changes)
    conditions = validated(Path("hil set"), table, Conditions).conditions
    world_of(settings).change(**conditions)
    for name in conditions:
        if getattr(settings.pins, name, "no pin") is None:
            print(f"{config} has no pins.{name}, so the board will not notice.", file=sys.stderr)
