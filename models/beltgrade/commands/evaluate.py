"""`beltgrade evaluate`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically

_REPEATS = 5
_REPORT = Path("evaluation.html")
_FEATURES = (
    "bulk (the default), parts, paper; T1 to T6, alone or as T1+T5; "
    "glcm, glrm, wavelet, gabor, alone or as glcm+glrm."
)
_LEARNERS = (
    "cosc, labels-only, printed, self-training, label-spreading, ls-svm, lvq, ridge. "
    "Default: the first two."
)


def evaluate(
    folders: Annotated[
        list[Path],
        Argument(
            metavar="[MODEL] DIR", help="One DIR for each variety, holding a folder for each class."
        ),
    ],
    report: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The HTML report.")
    ] = _REPORT,
    features: Annotated[str, Option("--features", "--preset", metavar="LIST", help=_FEATURES)] = "",
    learners: Annotated[str, Option(metavar="LIST", help=_LEARNERS)] = "",
    label_rates: Annotated[
        str, Option(metavar="LIST", help="Percent of the images to label. Default: 10,20,40,60.")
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
            help="The protocol of Liu et al. (2016): 100 repeats, tested on the pool, "
            "and all their experiments unless a LIST is given. Takes hours.",
        ),
    ] = False,
    seed: Annotated[int, Option(min=0, help="Another seed gives other splits.")] = 0,
    jobs: Annotated[int | None, Option(min=1, help="Cores to use. Default: all.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, not tables.")] = False,
) -> None:
    """Measure the error over repeated random splits, and write a report.

    A LIST is separated by commas, and every combination of the lists is measured.
    Given a MODEL first, it trains nothing, and scores that model on DIR.
    """
    lists = features, learners, label_rates, pool_sizes
    if len(folders) > 1 and folders[0].is_file():
        from beltgrade.evaluation.saved_model import score_model

        if len(folders) > 2 or any((*lists, repeats, paper, seed, jobs, report != _REPORT)):
            raise BeltgradeError("a saved model is scored on one DIR, and takes only --json")
        score_model(folders[0], folders[1], as_json)
        return

    from joblib import parallel_config

    from beltgrade.boxes import for_features
    from beltgrade.commands.destination import check_destination
    from beltgrade.evaluation.choices import parse_trials
    from beltgrade.evaluation.protocol import PAPER_REPEATS, PAPER_TRIALS, Protocol
    from beltgrade.evaluation.report import render_report
    from beltgrade.evaluation.runner import run_protocol
    from beltgrade.evaluation.summary import describe_protocol, grids
    from beltgrade.io.dataset import read_dataset

    check_destination(report, (".html", ".htm"))
    datasets, features = for_features(list(map(read_dataset, folders)), features, paper)
    datasets = [dataset.for_comparing() for dataset in datasets]
    lists = features, *lists[1:]
    trials = PAPER_TRIALS if paper and not any(lists) else parse_trials(*lists)
    protocol = Protocol(trials, repeats or (PAPER_REPEATS if paper else _REPEATS), paper, seed)
    with parallel_config(n_jobs=jobs or -1):
        evaluation = run_protocol(datasets, protocol)

    print(*(dataset.summary() for dataset in datasets), sep="\n", file=sys.stderr)
    # Printed first, so that a full disk does not lose the run.
    if as_json:
        print(json.dumps(evaluation.as_json()))
    else:
        tables = (grid.markdown() for grid in grids(evaluation, trials))
        print(describe_protocol(evaluation), *tables, sep="\n\n")
    write_atomically(report, render_report(evaluation).encode(errors="replace"))
    print(f"Wrote {report}", file=sys.stderr)
