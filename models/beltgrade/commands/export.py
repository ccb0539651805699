"""`beltgrade export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from beltgrade.commands.options import ModelFile
from beltgrade.errors import BeltgradeError


def export(
    path: ModelFile,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Default: MODEL, ending in .onnx."),
    ] = None,
) -> None:
    """Write a model as ONNX. Every command that takes a model takes this form too.

    The graph maps feature vectors to class scores; its metadata holds the rest of the model.
    """
    from beltgrade.commands.destination import check_destination
    from beltgrade.learners.splines import Splines
    from beltgrade.model.file import read_model, write_model
    from beltgrade.model.grading import Model
    from beltgrade.model.onnx_classifier import OnnxClassifier
    from beltgrade.model.onnx_export import splines_graph

    model = read_model(path)
    output = output or path.with_suffix(".onnx")
    check_destination(output)
    if output.exists() and output.samefile(path):
        raise BeltgradeError(f"{output} is the model itself; name another file with -o")
    if isinstance(model.classifier, Splines):
        model = Model(model.header, OnnxClassifier(splines_graph(model.classifier)))
    write_model(model, output)
    print(f"Wrote {output} ({output.stat().st_size / 1000:.0f} kB).")
