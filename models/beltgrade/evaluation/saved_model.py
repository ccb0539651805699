"""Scoring a model that is already trained on a labelled folder."""

import json
import sys
from pathlib import Path

from beltgrade.boxes import for_preset
from beltgrade.errors import BeltgradeError
from beltgrade.held_out import grade_labelled, print_tested
from beltgrade.io.dataset import Dataset, read_dataset
from beltgrade.model.file import read_model
from beltgrade.model.grading import Model
from beltgrade.model.summary import print_table
from beltgrade.quantity.folders import folders_as_bags, score_bags
from beltgrade.quantity.names import quantity_name


def score_model(model_file: Path, folder: Path, as_json: bool) -> None:
    """Of a data set with its own split, only the images that it keeps from training count."""
    model = read_model(model_file)
    dataset = read_dataset(folder, good_alone=True)
    dataset, _ = for_preset(dataset, "parts" if model.spec.part else "bulk")
    if (column := _column_for(model, dataset)) and len(model.classes) == 1:
        dataset = folders_as_bags(dataset, column)
    print(dataset.summary(), file=sys.stderr)
    if rows := dataset.test_rows():
        dataset = dataset.take(rows)
        print(f"Scoring the {len(set(dataset.paths)):,} that it holds out.", file=sys.stderr)
    tested = grade_labelled(model, dataset)
    if not tested.graded:
        raise BeltgradeError(f"the model could grade none of the images in {folder}")
    if len(model.classes) > 1 and not tested.known and not column:
        raise BeltgradeError(
            f"{folder} has none of the model's classes; name its folders {', '.join(model.classes)}"
        )
    bags = score_bags(model, dataset, column) if column else None
    if as_json:
        print(json.dumps(tested.as_json() | {"quantity": bags and bags._asdict()}))
        return
    if len(model.classes) > 1:
        others = {name for graded in tested.graded.values() for name in graded} - {*model.classes}
        answers = [*model.classes, *sorted(others)]
        counts = sorted(tested.graded.items())
        print_table(
            ["truth \\ graded", *answers],
            [[truth, *(str(graded[name]) for name in answers)] for truth, graded in counts],
        )
        print()
    print_tested(tested)
    if bags:
        print(bags)


def _column_for(model: Model, dataset: Dataset) -> str | None:
    """The column of the index that holds the lab's results for the model's quantity."""
    for column in dataset.columns if model.quantity else ():
        try:
            if model.quantity and quantity_name(column) == model.quantity.name:
                return column
        except BeltgradeError:  # no quantity could have this heading
            continue
    return None
