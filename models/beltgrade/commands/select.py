"""`beltgrade select`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from beltgrade.commands.bench import Grid
from beltgrade.commands.destination import check_destination
from beltgrade.commands.grade import AsJson
from beltgrade.commands.summary import print_scores, print_table
from beltgrade.commands.train import BudgetMs, CostFile, Folder, Reject, Unlabelled
from beltgrade.costs import Costs
from beltgrade.dataset import find_pool, read_dataset
from beltgrade.files import write_atomically
from beltgrade.geometry import Geometry
from beltgrade.learners.classifiers import CLASSIFIERS
from beltgrade.model_file import write_model
from beltgrade.plots import picture_bytes
from beltgrade.selection import report
from beltgrade.selection.selector import SPLINES, Settings
from beltgrade.selection.training import Selection, select_model

_ALL = (SPLINES, *CLASSIFIERS)


def select(
    folder: Folder,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Write the winner's model.")
    ] = None,
    plot: Annotated[
        Path, Option(metavar="FILE", help="Accuracy against cost, as .png, .svg or .pdf.")
    ] = Path("selection.png"),
    unlabelled: Unlabelled = None,
    preset: Annotated[str, Option(metavar="NAME", help="The one to beat, and add to.")] = "bulk",
    budget_ms: BudgetMs = None,
    costs: CostFile = None,
    classifiers: Annotated[
        str,
        Option("--classifiers", "--classifier", metavar="LIST", help=f"{', '.join(_ALL)}, or all."),
    ] = SPLINES,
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
    check_destination(plot, (".png", ".svg", ".pdf"))
    if output:
        check_destination(output)
    names = classifiers.lower().replace(",", " ").split() or [SPLINES]
    settings = Settings(
        _ALL if "all" in names else tuple(names), backward, leave_one_out, grid, keep_selected
    )
    dataset = read_dataset(folder, unlabelled)
    model, selection = select_model(
        dataset.paths,
        dataset.labels,
        groups=dataset.groups,
        pool=find_pool(unlabelled, dataset),
        preset=preset,
        reject_classes=reject,
        geometry=Geometry.of_folder(folder),
        budget_ms=budget_ms,
        costs=Costs.read(costs) if costs else None,
        settings=settings,
    )
    if as_json:
        print(json.dumps(report.as_json(selection)))
    else:
        _print_search(selection, settings)
        if output:
            print_scores(model)
    if output:
        write_model(model, output)
        print(f"Wrote {output} ({output.stat().st_size / 1000:.0f} kB).", file=sys.stderr)
    write_atomically(plot, picture_bytes(report.cost_figure(selection), plot.suffix[1:].lower()))
    print(f"Wrote {plot}.", file=sys.stderr)


def _print_search(selection: Selection, settings: Settings) -> None:
    groups = selection.described.groups
    unit = "group" if len(set(groups)) < len(groups) else "image"
    folds = f"leaving one {unit} out" if settings.leaves_one_out else f"in 5 folds by {unit}"
    print(f"Macro F1 in the search, on {selection.searched:,} images, {folds} (* is taken):")
    for headings, *rows in report.level_tables(selection):
        print_table(headings, rows)
        print()
    print("On images that the search did not see:")
    headings, *rows = report.contender_table(selection)
    print_table(headings, rows)
    print(f"\n{report.conclusion(selection)}")
