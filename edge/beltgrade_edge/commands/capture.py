"""`beltgrade capture`: save training images of known product."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def capture(
    path: Annotated[Path, Argument(metavar="CONFIG", help="The board's TOML config.")],
    folder: Annotated[Path, Argument(help="The folder to train from. It is added to.")],
    label: Annotated[
        str | None, Option(help="The product's class. Without it, images are saved unlabelled.")
    ] = None,
    count: Annotated[int, Option(min=1, max=100_000, help="How many images to save.")] = 20,
    lot: Annotated[str | None, Option(help="Images of one lot are never split in a test.")] = None,
    moving: Annotated[
        bool, Option("--moving", help="The product is on the running belt, not in a tray.")
    ] = False,
    wait_s: Annotated[float, Option(min=0, help="How long to wait for each new view.")] = 60,
) -> None:
    """Save corrected images of a tray of one class. Stir it and take your hand away for each."""
    from beltgrade.model.geometry import Geometry
    from beltgrade_edge.commissioning.camera import belt_feed, idle_board
    from beltgrade_edge.commissioning.capture import Collection, new_views

    collection = Collection(folder, label, lot)
    with idle_board(path) as (config, calibration), belt_feed(config) as feed:
        moving |= config.camera.line_scan  # it sees nothing of a tray that stands
        collection.adopt(
            Geometry(
                tile_size_px=(feed.shape[0], feed.shape[1] // config.belt.lanes),
                mm_per_px=config.camera.mm_per_px,
                correction=config.camera.correction(calibration),
            )
        )
        for tiles in new_views(feed, calibration, config.belt.lanes, moving, wait_s):
            for tile in tiles[: count - collection.count]:
                saved = collection.add(tile)
                print(f"{collection.count} of {count}: {saved}", flush=True)
            if collection.count == count:
                return
