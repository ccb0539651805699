import numpy as np
import pytest

from beltgrade.selection.candidates import candidates
from beltgrade.selection.costs import Costs, PassCost


@pytest.fixture(scope="session")
def rough_frames():
    """Smooth frames that are rough at the "top", on the "left" or over the "whole".

    The preset pools over the frame, so it cannot tell the first two apart, and a grid can.
    """

    def make(kind, seed):
        rng = np.random.default_rng(seed)
        frame = rng.normal(128, 2, (64, 64))
        rough = {"top": np.s_[:32], "left": np.s_[:, :32], "whole": np.s_[:]}[kind]
        frame[rough] += rng.normal(0, rng.uniform(15, 20), frame[rough].shape)
        return frame.clip(0, 255).astype(np.uint8)

    def frames(kinds, each, seed=0):
        labels = list(kinds) * each
        return [make(kind, [seed, number]) for number, kind in enumerate(labels)], labels

    return frames


@pytest.fixture(scope="session")
def price_list():
    """Made-up costs, so that no test depends on a clock: 1 ms a block, 1,000 if not named."""

    def costs(*cheap, grid=1, verdict_ms=0.001):
        names = [block.name for block in candidates("bulk", False, grid).spec.blocks]
        prices = {name: 1 if name.startswith(cheap) else 1000 for name in names}
        return Costs(
            machine="a test",
            frame_size_px=(64, 64),
            parts=False,
            view_ms=0.1,
            verdict_ms=verdict_ms,
            passes=[PassCost(alone_ms={name: ms}, together_ms=ms) for name, ms in prices.items()],
        )

    return costs
