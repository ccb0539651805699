"""`beltgrade train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from beltgrade.commands.options import BudgetMs, CostFile, Folder, Preset, Reject, Unlabelled
from beltgrade.errors import BeltgradeError


def train(
    folder: Folder,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    unlabelled: Unlabelled = None,
    preset: Preset = "bulk",
    reject: Reject = None,
    sensitivity: Annotated[
        float, Option(min=0, max=1, help="Higher ejects more: fewer bad missed, more good lost.")
    ] = 0.5,
    budget_ms: BudgetMs = None,
    costs: CostFile = None,
) -> None:
    """Train a model, and show how it did on held-out images. One class alone is good product."""
    from beltgrade.commands.destination import check_destination
    from beltgrade.io.dataset import find_pool, read_dataset
    from beltgrade.model.file import write_model
    from beltgrade.model.geometry import Geometry
    from beltgrade.model.summary import print_scores
    from beltgrade.selection.costs import Costs
    from beltgrade.training import train_frames

    if costs and budget_ms is None:
        raise BeltgradeError("--costs only says what fits a budget; add --budget-ms")
    if output.suffix.lower() == ".onnx":
        raise BeltgradeError(f"{output} would not be ONNX; train to a .model, then `export` that")
    check_destination(output)
    dataset = read_dataset(folder, unlabelled, good_alone=True)
    options: dict[str, Any] = {
        "groups": dataset.groups,
        "pool": find_pool(unlabelled, dataset),
        "preset": preset,
        "reject_classes": reject,
        "geometry": Geometry.of_folder(folder),
    }
    if budget_ms is None:
        model = train_frames(dataset.paths, dataset.labels, **options)
    else:
        # Imported here, because plain training should not wait for scikit-learn.
        from beltgrade.selection.report import conclusion
        from beltgrade.selection.training import select_model

        options |= {"budget_ms": budget_ms, "costs": Costs.read(costs) if costs else None}
        model, selection = select_model(dataset.paths, dataset.labels, **options)
        print(conclusion(selection))
    model = model.with_settings(sensitivity=sensitivity)
    write_model(model, output)
    print(f"Wrote {output} ({output.stat().st_size / 1000:.0f} kB).")
    if left_out := len(dataset.paths) - model.scores.labelled:
        print(f"No part was found in {left_out} of the labelled images; they were left out.")
    print_scores(model)
