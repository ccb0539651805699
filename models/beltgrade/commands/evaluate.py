"""`beltgrade evaluate`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from joblib import cpu_count, parallel_config
from typer import Argument, Option

from beltgrade.commands.destination import check_destination
from beltgrade.dataset import read_dataset
from beltgrade.errors import BeltgradeError
from beltgrade.evaluation.extraction import FEATURE_CHOICES, feature_name
from beltgrade.evaluation.methods import LEARNERS
from beltgrade.evaluation.protocol import (
    COSC,
    LABELS_ONLY,
    PAPER_REPEATS,
    PAPER_TRIALS,
    Protocol,
    Trial,
    cross,
)
from beltgrade.evaluation.report import render_report
from beltgrade.evaluation.runner import run_protocol
from beltgrade.evaluation.splits import TEST_SHARE
from beltgrade.evaluation.summary import describe_protocol, grids
from beltgrade.files import write_atomically

_REPEATS = 5
_PERCENTS = "10,20,40,60"
_MAX_PERCENT = round(100 * (1 - TEST_SHARE))


def evaluate(
    folders: Annotated[
        list[Path],
        Argument(metavar="DIR...", help="One for each variety, holding a folder for each class."),
    ],
    report: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The HTML report.")
    ] = Path("evaluation.html"),
    features: Annotated[
        str,
        Option("--features", "--preset", metavar="LIST", help=f"{FEATURE_CHOICES}. Default: bulk."),
    ] = "",
    learners: Annotated[
        str, Option(metavar="LIST", help=f"{', '.join(LEARNERS)}. Default: the first two.")
    ] = "",
    label_rates: Annotated[
        str, Option(metavar="LIST", help=f"Percent of the images to label. Default: {_PERCENTS}.")
    ] = "",
    pool_sizes: Annotated[
        str, Option(metavar="LIST", help="Values of COSC-Boosting's M'. Default: as in `train`.")
    ] = "",
    repeats: Annotated[
        int | None, Option(min=2, max=1000, help=f"Random splits. Default: {_REPEATS}.")
    ] = None,
    paper: Annotated[
        bool,
        Option(
            "--paper",
            help=f"The protocol of Liu et al. (2016): {PAPER_REPEATS} repeats, tested on the pool, "
            "and all their experiments unless a LIST is given. Takes hours.",
        ),
    ] = False,
    seed: Annotated[int, Option(min=0, help="Another seed gives other splits.")] = 0,
    jobs: Annotated[int, Option(min=1, help="Cores to use.")] = cpu_count(),
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, not tables.")] = False,
) -> None:
    """Measure the error over repeated random splits, and write a report.

    A LIST is separated by commas, and every combination of the lists is measured.
    """
    lists = features, learners, label_rates, pool_sizes
    trials = PAPER_TRIALS if paper and not any(lists) else _trials(*lists)
    protocol = Protocol(trials, repeats or (PAPER_REPEATS if paper else _REPEATS), paper, seed)
    check_destination(report, (".html", ".htm"))
    datasets = [read_dataset(folder) for folder in folders]
    with parallel_config(n_jobs=jobs):
        evaluation = run_protocol(datasets, protocol)

    # Printed first, so that a full disk does not lose the run.
    if as_json:
        print(json.dumps(evaluation.as_json()))
    else:
        tables = (grid.markdown() for grid in grids(evaluation, trials))
        print(describe_protocol(evaluation), *tables, sep="\n\n")
    write_atomically(report, render_report(evaluation).encode(errors="replace"))
    print(f"Wrote {report}", file=sys.stderr)


def _trials(features: str, learners: str, label_rates: str, pool_sizes: str) -> tuple[Trial, ...]:
    learner_names = _items(learners.lower()) or [COSC, LABELS_ONLY]
    for name in learner_names:
        if name not in LEARNERS:
            raise BeltgradeError(f"there is no learner {name!r}; choose from {', '.join(LEARNERS)}")
    percents = _numbers("--label-rates", label_rates.replace("%", ""), _MAX_PERCENT)
    return cross(
        [feature_name(text) for text in _items(features) or ["bulk"]],
        learner_names,
        [percent / 100 for percent in percents or map(int, _items(_PERCENTS))],
        _numbers("--pool-sizes", pool_sizes, 100_000) or [None],
    )


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _numbers(option: str, text: str, largest: int) -> list[int]:
    for item in _items(text):
        if not (item.isdecimal() and 1 <= float(item) <= largest):
            raise BeltgradeError(f"{option} takes whole numbers from 1 to {largest}, not {item!r}")
    return sorted(map(int, _items(text)))
