"""`beltgrade train`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from beltgrade.commands.options import (
    BackboneFile,
    BudgetMs,
    CostFile,
    EjectIf,
    Folder,
    Reject,
    TrainedPreset,
    Unlabelled,
)
from beltgrade.errors import BeltgradeError


def train(
    folder: Folder,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    unlabelled: Unlabelled = None,
    preset: TrainedPreset = None,
    reject: Reject = None,
    sensitivity: Annotated[
        float, Option(min=0, max=1, help="Higher ejects more: fewer bad missed, more good lost.")
    ] = 0.5,
    budget_ms: BudgetMs = None,
    costs: CostFile = None,
    backbone: BackboneFile = None,
    measure: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Learn this column of index.csv, such as a lab's % broken."),
    ] = None,
    eject_if: EjectIf = None,
    overlay: Annotated[
        Path | None, Option(metavar="DIR", help="For parts: draw the objects found in each photo.")
    ] = None,
) -> None:
    """Train a model, and show how it did on held-out images. One class alone is good product."""
    from beltgrade.boxes import for_preset
    from beltgrade.commands.destination import check_destination
    from beltgrade.features.presets import preset as named_preset
    from beltgrade.held_out import print_held_out
    from beltgrade.io.dataset import find_pool, read_dataset
    from beltgrade.model.file import write_model
    from beltgrade.model.geometry import Geometry
    from beltgrade.model.limits import match_limits
    from beltgrade.model.objects import object_measurements
    from beltgrade.model.overlay import draw_objects
    from beltgrade.model.summary import print_scores
    from beltgrade.quantity.names import interval_names, quantity_name
    from beltgrade.selection.costs import Costs
    from beltgrade.training import train_frames

    if costs and budget_ms is None:
        raise BeltgradeError("--costs only says what fits a budget; add --budget-ms")
    if output.suffix.lower() == ".onnx":
        raise BeltgradeError(f"{output} would not be ONNX; train to a .model, then `export` that")
    check_destination(output)
    # A lab's number belongs to a bag, and not to each object in it.
    preset = preset or ("bulk" if measure is not None else None)
    whole, choice = for_preset(read_dataset(folder, unlabelled, good_alone=True), preset)
    if measure is not None:
        # Imported here, because it needs SciPy.
        from beltgrade.quantity.folders import folders_as_bags, score_bags
        from beltgrade.quantity.training import train_quantity

        whole = whole if reject else folders_as_bags(whole, measure)
    dataset = whole.training()
    options: dict[str, Any] = {
        "groups": dataset.groups,
        "pool": find_pool(unlabelled, whole),
        "preset": choice.name,
        "backbone": backbone,
        "reject_classes": reject or dataset.rejects,
        "geometry": Geometry.of_folder(folder),
    }
    spec = named_preset(choice.name)
    learned = () if measure is None else interval_names(quantity_name(measure))
    measured = (*object_measurements(spec, options["geometry"]), *learned)
    limits = match_limits(eject_if or (), measured)
    if overlay and not spec.part:
        raise BeltgradeError("--overlay draws the objects that were found; add --preset parts")
    if overlay and overlay.resolve().is_relative_to(folder.resolve()):
        raise BeltgradeError(f"{overlay} would be read as photos next time; draw outside {folder}")
    budget: dict[str, Any] = {"budget_ms": budget_ms, "costs": Costs.read(costs) if costs else None}
    if measure is not None:
        options |= budget | {"labels": dataset.labels}
        model = train_quantity(dataset.paths, dataset.numbers(measure), measure, **options)
    elif budget_ms is None:
        model = train_frames(dataset.paths, dataset.labels, **options)
    else:
        # Imported here, because plain training should not wait for scikit-learn.
        from beltgrade.selection.report import conclusion
        from beltgrade.selection.training import select_model

        model, selection = select_model(dataset.paths, dataset.labels, **options, **budget)
        print(conclusion(selection))
    model = model.with_settings(sensitivity=sensitivity, limits=limits)
    write_model(model, output)
    print(whole.summary() + choice.explain())
    print(f"Wrote {output} ({output.stat().st_size / 1000:.0f} kB).")
    if spec.part:
        counts = zip(model.classes, map(sum, model.scores.confusion), strict=True)
        each = ", ".join(f"{count:,} {name}" for name, count in counts)
        photos = len(set(dataset.paths))
        print(f"Found {model.scores.labelled:,} objects in {photos:,} images: {each}.")
    if overlay:
        draw_objects(model.spec, dataset.paths, folder, overlay)
        print(f"Drew them in {overlay}. Those in magenta were left out.")
    print_scores(model)
    print_held_out(model, whole)
    if measure is not None and whole.splits and (rows := whole.test_rows()):
        print(score_bags(model, whole.take(rows), measure))
    print(_next_steps(output))


def _next_steps(model_file: Path) -> str:
    path = shlex.quote(str(model_file))
    return (
        "\nNext, try it on photos that it has not seen, and look at what it marks:\n"
        f"  beltgrade grade {path} PHOTOS --overlay marked\n"
        "To sort with it, name it as `model` in a board's config, or give it to the fleet:\n"
        f"  beltgrade fleet add-model RECIPE {path}"
    )
