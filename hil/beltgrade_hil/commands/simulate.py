"""`beltgrade simulate`: photographs to try `train` on."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beltgrade.errors import BeltgradeError


def simulate(
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    each: Annotated[int, Option(min=1, max=10_000, help="Labelled frames of each class.")] = 15,
    unlabelled: Annotated[int, Option(min=0, max=100_000, help="Frames as they come.")] = 0,
    foreign: Annotated[
        int, Option(min=0, max=10_000, help="Frames of good product with a foreign body.")
    ] = 0,
    scattered: Annotated[
        int, Option(min=0, max=1000, help="Lay about so many single grains in each frame.")
    ] = 0,
    width_px: Annotated[int, Option(min=32, max=8192)] = 2048,
    height_px: Annotated[int, Option(min=16, max=4096)] = 128,
    colour: Annotated[bool, Option("--colour", help="RGB instead of grey.")] = False,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Another seed is another belt.")] = 0,
) -> None:
    """Save frames of a simulated belt in FOLDER/labelled/CLASS, /unlabelled and /foreign."""
    from beltgrade.images import encode_png
    from beltgrade.progress import track
    from beltgrade_hil.simulator.belt import SINGLE_GRAINS, Belt, BeltSpec

    if folder.exists() and any(folder.iterdir()):
        raise BeltgradeError(f"{folder} already holds files; name a new folder")
    spec = BeltSpec(seed=seed, width_px=width_px, height_px=height_px, colour=colour)
    if scattered:
        spec = spec.unscripted(products=SINGLE_GRAINS).with_grains(scattered)
    belt = Belt(spec)
    jobs: dict[str | None, tuple[Path, int]] = {
        label: (folder / "labelled" / label, each) for label in spec.products
    }
    if unlabelled:
        jobs[None] = folder / "unlabelled", unlabelled
    for label, (target, count) in jobs.items():
        target.mkdir(parents=True)
        for index, frame in enumerate(track(belt.samples(label, count), target.name, count)):
            (target / f"{index:05d}.png").write_bytes(encode_png(frame))
        print(f"{count} frames in {target}")
    if foreign:
        (target := folder / "foreign").mkdir()
        rows = ["file,kind,left,top,right,bottom"]
        samples = track(belt.foreign_samples("good", foreign), target.name, foreign)
        for index, (frame, kind, box) in enumerate(samples):
            (path := target / f"{index:05d}.png").write_bytes(encode_png(frame))
            rows.append(f"{path.name},{kind},{box.left},{box.top},{box.right},{box.bottom}")
        (listing := folder / "foreign.csv").write_text("\n".join(rows) + "\n")
        print(f"{foreign} frames in {target}, and their boxes in {listing}")
