"""`beltgrade bench`. It runs on a board, so it imports no training library."""

import json
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beltgrade.commands.options import AsJson, BackboneFile, Grid
from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically


def bench(
    path: Annotated[
        Path | None, Argument(metavar="MODEL", help="Without one, a preset is timed.")
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="bulk (the default), parts or paper.")
    ] = None,
    size: Annotated[
        str | None,
        Option(metavar="WxH", help="Default: the model's, or 2048x128, or 640x480 for parts."),
    ] = None,
    colour: Annotated[bool, Option("--colour", help="The frames are in colour.")] = False,
    image: Annotated[
        Path | None, Option(metavar="FILE", help="A real frame, in place of --size and --colour.")
    ] = None,
    threads: Annotated[int, Option(min=1, max=64, help="To split a frame over.")] = 1,
    seconds: Annotated[float, Option(min=0, max=600, help="How long to grade for.")] = 2,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Time each block too, for --costs FILE."),
    ] = None,
    grid: Grid = 1,
    backbone: BackboneFile = None,
    as_json: AsJson = False,
) -> None:
    """Measure the time from frame to verdict on this machine, and what each block costs."""
    import numpy as np

    from beltgrade.commands.destination import check_destination
    from beltgrade.images import read_image
    from beltgrade.io.networks import read_backbone
    from beltgrade.model.file import read_model
    from beltgrade.model.summary import print_table
    from beltgrade.model.synthetic import synthetic_frame, synthetic_model
    from beltgrade.quantity.features import for_quantity
    from beltgrade.selection.candidates import candidates
    from beltgrade.selection.costs import grading_times_ms, machine_name, measure_costs

    if path and preset:
        raise BeltgradeError("a model has its own features; give MODEL or --preset, not both")
    if backbone and not output:
        raise BeltgradeError("--backbone adds a network to the blocks that -o times; add -o FILE")
    if image and (size or colour):
        raise BeltgradeError("an image has its own size and colour; give --image or those options")
    if output:
        check_destination(output, [".json"])
    frame = read_image(image) if image else None
    model = read_model(path) if path else None
    preset = preset or ("parts" if model and model.spec.part else "bulk")
    if frame is None:
        usual_px = (480, 640) if preset == "parts" else (128, 2048)
        if model:
            usual_px = model.geometry.tile_size_px or usual_px
            colour = colour or model.spec.needs_colour
        frame = synthetic_frame(*(_sides_px(size) if size else usual_px), colour, preset == "parts")
    block = read_backbone(backbone) if backbone else model.spec.backbone if model else None
    offered = candidates(preset, frame.ndim == 3, grid, block)
    model = (model or synthetic_model(preset, frame.ndim == 3, frame.shape)).with_settings(
        threads=threads
    )
    if model.grade(frame).empty:
        raise BeltgradeError(f"no part was found in {image or 'so small a frame'}; try another")

    times_ms = grading_times_ms(model, frame, seconds)
    costs = measure_costs(for_quantity(offered.spec), frame, threads) if output else None
    if output and costs:
        write_atomically(output, costs.model_dump_json(indent=2).encode() + b"\n")

    median_ms, slow_ms = np.percentile(times_ms, [50, 99])
    height, width = frame.shape[:2]
    if as_json:
        setting = {"machine": machine_name(), "width": width, "height": height, "threads": threads}
        result = {"frames": len(times_ms), "median_ms": median_ms, "p99_ms": slow_ms}
        print(json.dumps(setting | result | {"frames_per_second": 1000 / times_ms.mean()}))
        return
    if costs:
        print_table(
            ["block", "alone (ms)", "its whole pass (ms)"],
            [
                [name, f"{alone_ms:.3f}", f"{each.together_ms:.3f}"]
                for each in costs.passes
                for name, alone_ms in each.alone_ms.items()
            ],
        )
        print(f"Looking for spots takes {costs.spots_ms:.3f} ms more.")
        print(f"Wrote {output}; pass it to `train` or `select` as --costs.")
    print(
        f"{path or preset}, {width}x{height}, {threads} thread(s) on {machine_name()}: "
        f"{median_ms:.2f} ms from frame to verdict (99% within {slow_ms:.2f} ms), "
        f"{1000 / times_ms.mean():.0f} frames a second."
    )


def _sides_px(size: str) -> tuple[int, int]:
    """Height and width."""
    sides = re.fullmatch(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*", size)
    if not sides:
        raise BeltgradeError(f"--size takes a width and height such as 2048x128, not {size!r}")
    return int(sides[2]), int(sides[1])
