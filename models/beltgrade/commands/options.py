"""Arguments and options that several commands take.

A command imports the library inside its function, so that `--help` does not wait for numba.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="From `train` or `export`.")]
Images = Annotated[list[Path], Argument(metavar="PATH", help="Images, or folders of them.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A folder per class, or an export.")]

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Preset = Annotated[str, Option(metavar="NAME", help="bulk, parts or paper.")]
TrainedPreset = Annotated[
    str | None,
    Option(metavar="NAME", help="bulk, parts or paper. Default: chosen from the photos."),
]
Grid = Annotated[int, Option(metavar="N", help="Descriptors on an N x N grid: 1, 4 or 8.")]
Unlabelled = Annotated[
    Path | None, Option(metavar="DIR", help="Images of the same product, with no labels.")
]
Reject = Annotated[
    list[str] | None,
    Option(
        metavar="CLASS",
        help="A class to eject; repeatable. Default: any named reject, rejects, rejected or bad.",
    ),
]
EjectIf = Annotated[
    list[str] | None,
    Option(
        metavar="LIMIT", help="Eject by a size or a quantity, as in 'length_mm<4.5'; repeatable."
    ),
]
BackboneFile = Annotated[
    Path | None,
    Option(metavar="NETWORK", help="A pretrained ONNX network, as one more descriptor."),
]
BudgetMs = Annotated[
    float | None, Option(metavar="N", help="Select the best features that take this long a frame.")
]
CostFile = Annotated[
    Path | None, Option(metavar="FILE", help="From `bench -o` on the board. Default: time here.")
]
