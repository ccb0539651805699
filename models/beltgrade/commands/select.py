"""`beltgrade select`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from beltgrade.commands.options import (
    AsJson,
    BackboneFile,
    BudgetMs,
    CostFile,
    Folder,
    Grid,
    Reject,
    Unlabelled,
)

_CLASSIFIERS = "splines, knn, naive-bayes, svm, svm-sgd, committee, forest, bagging, or all."


def select(
    folder: Folder,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Write the winner's model.")
    ] = None,
    plot: Annotated[
        Path, Option(metavar="FILE", help="Accuracy against cost, as .png, .svg or .pdf.")
    ] = Path("selection.png"),
    unlabelled: Unlabelled = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="The one to beat, and add to. Default: as `train`.")
    ] = None,
    budget_ms: BudgetMs = None,
    costs: CostFile = None,
    backbone: BackboneFile = None,
    classifiers: Annotated[
        str,
        Option("--classifiers", "--classifier", metavar="LIST", help=_CLASSIFIERS),
    ] = "splines",
    backward: Annotated[
        bool, Option("--backward", help="Start from every block and remove. Slower.")
    ] = False,
    grid: Grid = 1,
    leave_one_out: Annotated[
        bool, Option("--leave-one-out", help="Even for classifiers that must be refitted. Slow.")
    ] = False,
    keep_selected: Annotated[
        bool, Option("--keep-selected", help="Even if it does not clearly beat the preset.")
    ] = False,
    reject: Reject = None,
    as_json: AsJson = False,
) -> None:
    """Search for the best blocks of features, and test the choice on images it did not see."""
    from beltgrade.boxes import for_preset
    from beltgrade.commands.destination import PICTURES, check_destination
    from beltgrade.features.weibull.plots import write_picture
    from beltgrade.held_out import print_held_out
    from beltgrade.io.dataset import find_pool, read_dataset
    from beltgrade.learners.classifiers import CLASSIFIERS
    from beltgrade.model.file import write_model
    from beltgrade.model.geometry import Geometry
    from beltgrade.model.summary import print_scores
    from beltgrade.selection import report
    from beltgrade.selection.costs import Costs
    from beltgrade.selection.selector import SPLINES, SearchSettings
    from beltgrade.selection.training import select_model

    check_destination(plot, PICTURES)
    if output:
        check_destination(output)
    names = classifiers.lower().replace(",", " ").split() or [SPLINES]
    chosen = (SPLINES, *CLASSIFIERS) if "all" in names else tuple(names)
    settings = SearchSettings(chosen, backward, leave_one_out, grid, keep_selected)
    whole, choice = for_preset(read_dataset(folder, unlabelled), preset)
    whole = whole.for_comparing()
    dataset = whole.training()
    model, selection = select_model(
        dataset.paths,
        dataset.labels,
        groups=dataset.groups,
        pool=find_pool(unlabelled, whole),
        preset=choice.name,
        reject_classes=reject or dataset.rejects,
        geometry=Geometry.of_folder(folder),
        budget_ms=budget_ms,
        costs=Costs.read(costs) if costs else None,
        backbone=backbone,
        settings=settings,
    )
    # Before any printing: a closed pipe must not lose a long search.
    if output:
        write_model(model, output)
    write_picture(report.cost_figure(selection), plot)
    print(whole.summary() + choice.explain(), file=sys.stderr)
    if as_json:
        print(json.dumps(report.as_json(selection)))
    else:
        report.print_search(selection, settings)
        if output:
            print_scores(model)
        print_held_out(model, whole)
    if output:
        print(f"Wrote {output} ({output.stat().st_size / 1000:.0f} kB).", file=sys.stderr)
    print(f"Wrote {plot}.", file=sys.stderr)
