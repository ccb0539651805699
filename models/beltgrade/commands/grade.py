"""`beltgrade grade`."""

import gc
import itertools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from beltgrade.commands.options import AsJson, EjectIf, Images, ModelFile
from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically
from beltgrade.quantity.names import interval_names, quantities_in

if TYPE_CHECKING:
    from beltgrade.arrays import Pixels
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
    eject_if: EjectIf = None,
    overlay: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the heat map, boxes and outlines there.")
    ] = None,
) -> None:
    """Print a line for each image. One that cannot be graded is named, and the rest go on."""
    gc.set_threshold(100_000)  # importing numba makes many objects and little garbage

    from beltgrade.features.extractor import try_images
    from beltgrade.images import encode_png, of_one_depth
    from beltgrade.io.image_files import find_images
    from beltgrade.model.file import read_model

    model = read_model(model_file).with_settings(reject, sensitivity, limits=eject_if)
    files, failed = of_one_depth(find_images(paths), model.geometry.bits), False
    targets = _overlay_files(overlay, files) if overlay else {}

    def job(frame: "Pixels") -> tuple["Verdict", bytes]:
        verdict = model.grade(frame)
        if not overlay:
            return verdict, b""
        from beltgrade.model.overlay import draw_overlay

        return verdict, encode_png(draw_overlay(model, frame, verdict))

    for file, result in zip(files, try_images(job, files, "Grading"), strict=True):
        if isinstance(result, BeltgradeError):
            print(f"beltgrade: {result}", file=sys.stderr)
            failed = True
            continue
        verdict, png = result
        if as_json:
            print(_json_line(file, verdict, model.classes))
        else:
            print(_text_line(file, verdict, model.rules.left_to_spots))
        if overlay:
            write_atomically(targets[file], png)
    raise Exit(int(failed))


def _overlay_files(folder: Path, files: Sequence[Path]) -> dict[Path, Path]:
    """A name for each image's overlay, which is no other overlay's and no graded image's."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BeltgradeError(f"cannot make the folder {folder}: {error.strerror}") from error
    if any(file.parent.samefile(folder) for file in files):
        raise BeltgradeError(f"{folder} holds images to grade; give --overlay a folder of its own")
    targets, taken = {}, set[str]()
    for file in files:
        names = (f"{file.stem}{f'-{n}' * (n > 1)}.overlay.png" for n in itertools.count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        targets[file] = folder / name
    return targets


def _json_line(file: Path, verdict: "Verdict", classes: Sequence[str]) -> str:
    def shown(one: "Verdict") -> dict[str, object]:
        chances = {name: round(p, 4) for name, p in zip(classes, one.probabilities, strict=False)}
        return one.as_json() | {"probabilities": chances, "regions": list(map(shown, one.regions))}

    return json.dumps({"file": str(file)} | shown(verdict) | {"score": round(verdict.score, 4)})


def _text_line(file: Path, verdict: "Verdict", left_to_spots: Sequence[str]) -> str:
    notes = ["EJECT"] * verdict.reject + ["unfamiliar"] * verdict.unfamiliar
    notes += ["cut off"] * verdict.cut_off
    if verdict.anomaly is not None and verdict.anomaly > 1:
        notes.append(f"anomaly {verdict.anomaly:.1f}")
    if verdict.per_object and len(verdict.regions) > 1:
        rejects = sum(region.reject for region in verdict.regions)
        notes.append(f"{len(verdict.regions)} objects, {rejects} to eject")
    if verdict.reason == "limit":
        notes.append("outside a limit")
    elif verdict.label in left_to_spots and not verdict.reject:
        notes.append("passes: no spot found")
    for name in quantities_in(verdict.measurements):
        estimate, low, high = (verdict.measurements[key] for key in interval_names(name))
        notes.append(f"{name} {estimate:g} ({low:g} to {high:g})")
    return "\t".join([str(file), verdict.label, f"{verdict.score:.1%}", *notes])
