"""`beltgrade hil`: play scenarios to a board and report what its pins did."""

import signal
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from beltgrade.errors import BeltgradeError
from beltgrade.files import write_atomically
from beltgrade_hil.rig import report, trials
from beltgrade_hil.rig.outcome import Result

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
    if simulated_clock and bench:
        raise BeltgradeError("a bench runs in real time; leave out --simulated-clock")
    venue = trials.SIMULATED_CLOCK if simulated_clock else trials.SIMULATED_HARDWARE
    venue = trials.bench_venue(bench) if bench else venue
    chosen = trials.choose(scenarios or [], venue)
    output.mkdir(parents=True, exist_ok=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the board is stopped too

    results: list[Result] = []
    for trial in chosen:
        results.append(result := trials.run_trial(trial))
        note = result.outcome.skipped or f"{result.duration_s:.1f} s"
        print(f"{result.status:<8} {trial.name:<20} {note}", flush=True)
        for check in result.outcome.checks if verbose else result.outcome.failures:
            print(f"{'' if check.passed else '!':>10} {report.describe(check)}", flush=True)
        # After each one, so that an interrupted run still leaves its report.
        write_atomically(output / "junit.xml", report.junit(results, venue.name))
        write_atomically(output / "report.html", report.html(results, venue.name))
    counts = Counter(result.status for result in results)
    totals = ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped"))
    print(f"{totals} on {venue.name}; see {output / 'report.html'}")
    if counts["failed"] or not counts["passed"]:
        raise Exit(1)


@hil.command("list")
def list_scenarios() -> None:
    """Name the built-in scenarios."""
    for name, trial in trials.all_trials(trials.SIMULATED_HARDWARE).items():
        print(f"{name:<20} {trial.summary}{' (long)' if trial.long else ''}")
