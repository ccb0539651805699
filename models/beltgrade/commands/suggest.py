"""`beltgrade suggest`."""

import json
from typing import Annotated

from typer import Option

from beltgrade.commands.options import AsJson, Images, ModelFile
from beltgrade.errors import BeltgradeError


def suggest(
    model_file: ModelFile,
    paths: Images,
    count: Annotated[int, Option("--count", "-n", min=1, max=10_000, help="How many.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Print the images whose labels would teach the model most, best first."""
    import numpy as np

    from beltgrade.features.extractor import map_usable
    from beltgrade.images import of_one_depth
    from beltgrade.io.image_files import find_images
    from beltgrade.learners.label_queue import choose_to_label
    from beltgrade.model.file import read_model

    model = read_model(model_file)
    files = of_one_depth(find_images(paths), model.geometry.bits)
    # A photo of many objects is worth as much as the one that the model is least sure of.
    graded = map_usable(
        lambda frame: min(model.grade(frame).judged, key=lambda one: one.score), files, "Grading"
    )
    candidates = [
        (files[i], verdict) for i, verdict in graded.items() if verdict.vector is not None
    ]
    if not candidates:
        raise BeltgradeError("no part was found in any of the images; give images that show one")
    for row in choose_to_label(model, np.array([v.vector for _, v in candidates]), count):
        file, verdict = candidates[row]
        guess = {"label": verdict.label, "score": round(verdict.score, 4)}
        record = {"file": str(file), **guess, "unfamiliar": verdict.unfamiliar}
        record |= {"box": vars(verdict.box)} if verdict.box else {}
        print(json.dumps(record) if as_json else file)
