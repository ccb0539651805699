"""`beltgrade run`: grade a belt and fire its nozzles."""

import json
import logging
import os
import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beltgrade.errors import BeltgradeError

if TYPE_CHECKING:
    from beltgrade_edge.config.schema import Config

log = logging.getLogger("beltgrade_edge")


def run(
    config: Annotated[Path, typer.Argument(help="The board's TOML config.")],
    arm: Annotated[
        bool | None,
        typer.Option("--arm/--disarm", help="Let valves open, or not. The board remembers."),
    ] = None,
    recipe: Annotated[str | None, typer.Option(help="Switch to this recipe.")] = None,
    reject: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="Eject this class. May be repeated.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print verdicts, health and a summary as JSON Lines.")
    ] = False,
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
) -> None:
    """Grade a belt from a camera, a folder, a video or the simulator, and fire its nozzles."""
    from beltgrade_edge.board import Board
    from beltgrade_edge.cameras.feed import CameraStuck
    from beltgrade_edge.config.schema import overruled, read_config, read_uncalibrated
    from beltgrade_edge.health.console import EventLog, JsonLines, LineWriter, summary_text
    from beltgrade_edge.vision.observer import Observer

    # numba would load SciPy's BLAS wherever it finds it: 13 MB that no kernel here calls.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    settings, calibration = read_config(config)
    if reject and recipe is None and len(settings.recipes) > 1:
        raise BeltgradeError("this config has several recipes; say which one with --recipe")
    if reject:
        settings = _rejecting(settings, recipe or settings.first_recipe, tuple(reject))
    with (
        closing(LineWriter(sys.stdout.fileno())) as out,
        closing(LineWriter(sys.stderr.fileno())) as errors,
    ):
        handler = logging.StreamHandler(errors)
        handler.terminator = ""
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        if values := overruled(read_uncalibrated(config), settings):
            log.info("as measured by `beltgrade calibrate`: %s", ", ".join(values))
        if settings.camera.has_tone and not settings.camera.linear:
            log.warning("the camera's stock tone curve is on; see `beltgrade doctor`")
        board = Board(settings, calibration)
        observers: list[Observer] = [EventLog()]
        if as_json:
            observers.append(JsonLines(out, board.process_ids))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: board.stop())
        try:
            totals = board.run(observers, arm, recipe, seconds, frames)
        except CameraStuck as error:
            # The valves are shut by now. An orderly exit would wait for the camera for ever.
            errors.write(f"beltgrade: {error}")
            errors.close()
            out.close()
            os._exit(1)
        totals["lines_dropped"] = out.dropped
        out.write(json.dumps(totals) if as_json else summary_text(totals))


def _rejecting(config: "Config", name: str, classes: tuple[str, ...]) -> "Config":
    recipes = {
        key: recipe.model_copy(update={"reject": classes}) if key == name else recipe
        for key, recipe in config.all_recipes.items()
    }
    return config.model_copy(update={"recipes": recipes})
