"""The fleet at full size, on Mosquitto: python -m benchmarks.fleet [SCENARIO...]

These are the rig's own scenarios, with every figure printed. The default set takes ten minutes.
"""

import sys

from beltgrade_hil.fleet.trials import TRIALS
from beltgrade_hil.rig.trials import run_trial

FULL_SIZE = ("kills-100", "outage", "load", "traffic", "rollout", "refusals")


def main() -> int:
    trials = {trial.name.removeprefix("fleet-"): trial for trial in TRIALS}
    names = sys.argv[1:] or FULL_SIZE
    if unknown := set(names) - set(trials):
        sys.exit(f"there is no scenario {min(unknown)!r}; choose from {', '.join(trials)}")
    failed = False
    for name in names:
        result = run_trial(trials[name])
        print(f"{name}: {result.outcome.skipped or result.status} ({result.duration_s:.0f} s)")
        for check in result.outcome.checks:
            mark = " " if check.passed else "!"
            print(f" {mark} {check.name}: {check.measured} (target: {check.target})", flush=True)
        failed |= result.status != "passed"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
