"""`beltgrade grade`."""

import atexit
import gc
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from beltgrade.commands.options import AsJson, Images, ModelFile
from beltgrade.errors import BeltgradeError

if TYPE_CHECKING:
    from beltgrade.model.verdict import Verdict


def grade(
    model_file: ModelFile,
    paths: Images,
    as_json: AsJson = False,
    reject: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Eject these instead of the model's.")
    ] = None,
    sensitivity: Annotated[
        float | None, Option(min=0, max=1, help="Use this instead of the model's.")
    ] = None,
) -> None:
    """Print a line for each image. One that cannot be graded is named, and the rest go on."""
    # Importing numba makes many objects and little garbage. Searching them again and again, and
    # once more at exit, is a quarter of the time for one image.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    from beltgrade.features.extractor import try_images
    from beltgrade.io.image_files import find_images
    from beltgrade.model.file import read_model

    model = read_model(model_file).with_settings(reject, sensitivity)
    files, failed = find_images(paths), False
    for file, verdict in zip(files, try_images(model.grade, files, "Grading"), strict=True):
        if isinstance(verdict, BeltgradeError):
            print(f"beltgrade: {verdict}", file=sys.stderr)
            failed = True
        else:
            print(_json_line(file, verdict) if as_json else _text_line(file, verdict))
    raise Exit(int(failed))


def _json_line(file: Path, verdict: "Verdict") -> str:
    return json.dumps({"file": str(file)} | verdict.as_json() | {"score": round(verdict.score, 4)})


def _text_line(file: Path, verdict: "Verdict") -> str:
    notes = ["EJECT"] * verdict.reject + ["unfamiliar"] * verdict.unfamiliar
    notes += ["cut off"] * verdict.cut_off
    if verdict.anomaly is not None and verdict.anomaly > 1:
        notes.append(f"anomaly {verdict.anomaly:.1f}")
    return "\t".join([str(file), verdict.label, f"{verdict.score:.1%}", *notes])
