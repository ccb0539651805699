"""Training a spot detector from good frames, and from any rejects, which need no boxes."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from beltgrade.arrays import Floats, Integers
from beltgrade.features.pyramid import Pyramid
from beltgrade.spots.cells import CELL_PX, Cells
from beltgrade.spots.context import judge_inputs, pool
from beltgrade.spots.detector import (
    JUDGE_UNITS,
    SCREEN_UNITS,
    SpotDetector,
    judge_suspects,
    rank_suspects,
    screen_cells,
)
from beltgrade.spots.examples import Example, Variety, View, choose_cells, make_views
from beltgrade.spots.fitting import Bags, average, fit_networks
from beltgrade.spots.network import Network
from beltgrade.spots.threshold import Threshold

# The effort grows with the good product given, up to this many cells (25 frames of 2048x128).
_FULL_EFFORT_CELLS = 100_000
_PAINTED_CELLS = 2_400_000  # at full effort
_FEWEST_VIEWS, _MOST_VIEWS = 30, 2000
_FEWEST_STEPS, _MOST_STEPS = 40, 2400
_STEPS_PER_EFFORT = 4000
_SCREEN_SHARE = 0.6  # of the views
_GOOD_WEIGHT = 3.0  # a frame has thousands of good cells, and one mistake ejects it
_CELLS_PER_FLAW = 4
_SPOILT_SUSPECTS = 400
_REJECT_VIEWS = 300
_REJECT_CELLS = 32
_REJECT_WEIGHT = 0.8
LEAST_THRESHOLD = 1.55  # less evidence than this is less than a faint painted flaw gives
_PLAIN_FLAW = 2.8  # most flaws give more, so caution up to here costs few of them


def train_spots(
    good: Sequence[Example],
    rejects: Sequence[Example],
    level: int,
    loss: float,
    lots: int,
    seed: int = 0,
) -> tuple[SpotDetector, Callable[[Sequence[Example]], Floats]]:
    """The detector, and a function that scores examples by judges that did not see their folds.

    `lots` counts the groups that the good examples come from.
    """
    rng, spec = np.random.default_rng(seed), choose_cells(good)
    cells = sum(one.pixels.shape[0] * one.pixels.shape[1] for one in good) / CELL_PX**2
    effort = min(cells / _FULL_EFFORT_CELLS, 1) ** 1.5
    wanted = effort * _PAINTED_CELLS * len(good) / cells
    count = int(np.clip(wanted, _FEWEST_VIEWS, _MOST_VIEWS))
    steps = int(np.clip(effort * _STEPS_PER_EFFORT, _FEWEST_STEPS, _MOST_STEPS))
    order = np.resize(rng.permutation(len(rejects)), min(count, _REJECT_VIEWS) * bool(rejects))
    copies, vary = (rejects[number] for number in order.tolist()), Variety.of(good).vary
    flawed = [(fold, spec.measure(Pyramid(vary(pixels, rng)))) for pixels, fold in copies]
    views = make_views(good, count, spec, rng)
    with TemporaryFile() as file:
        first = _ViewsOnDisk(islice(views, max(round(_SCREEN_SHARE * count), _FEWEST_VIEWS)), file)
        screen = _fit_screen(first, flawed, steps, rng)
        sets = _judge_sets(chain(first.read(), views), flawed, screen)
    folds = 1 + max(example.fold for example in good)
    judges = fit_networks(sets, folds, JUDGE_UNITS, steps, rng)

    def held_out(examples: Sequence[Example]) -> Floats:
        scores = []
        for pixels, fold in examples:
            cells = spec.measure(Pyramid(pixels))
            pooled = pool(cells.values)
            suspects = rank_suspects(screen_cells(screen, pooled))
            scores.append(judge_suspects(judges[fold], cells, pooled, suspects).max())
        return np.array(scores)

    detector = SpotDetector(
        cells=spec.model_copy(update={"level": level}),
        screen=screen,
        judge=average(judges),
        threshold=Threshold.fit(held_out(good), loss, LEAST_THRESHOLD).raised(lots, _PLAIN_FLAW),
    )
    return detector, held_out


class _ViewsOnDisk:
    """The screen and the judges both learn from these, and they take some hundreds of MB."""

    def __init__(self, views: Iterable[View], file: IO[bytes]) -> None:
        self._file, self._starts = file, []
        for view in views:
            self._starts.append(file.tell())
            pickle.dump(view, file, pickle.HIGHEST_PROTOCOL)

    def read(self, step: int = 1) -> Iterator[View]:
        for start in self._starts[::step]:
            self._file.seek(start)
            yield pickle.load(self._file)


class _Rows:
    """Bags of cells in one buffer that grows. Joining a list of arrays would hold them twice."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._folds: list[int] = []

    def add(self, inputs: Integers, fold: int = -1) -> None:
        """`inputs` is (bags, cells in each, inputs)."""
        self._data += inputs.astype(np.int16, copy=False).tobytes()
        self._folds += [fold] * len(inputs)
        self._shape = len(self._folds), *inputs.shape[1:]

    def bags(self, flawed: bool, per_step: int, weight: float) -> Bags:
        cells = np.frombuffer(self._data, np.int16).reshape(self._shape)
        return Bags(cells, np.array(self._folds, int), flawed, per_step, weight)


def _flaw_cells(owners: Integers, merits: Floats, count: int) -> Integers:
    """(flaws, count): each flaw's cells of the highest merit. A small flaw repeats its cells."""
    places = np.flatnonzero(owners > 0)
    places = places[np.lexsort((-merits[places], owners[places]))]
    _, starts, sizes = np.unique(owners[places], return_index=True, return_counts=True)
    chosen: Integers = places[starts[:, None] + np.arange(count) % sizes[:, None]]
    return chosen


def _fit_screen(
    views: _ViewsOnDisk,
    rejects: Sequence[tuple[int, Cells]],
    steps: int,
    rng: np.random.Generator,
) -> Network:
    """Fit to random good cells, then afresh with the good cells that the first fit suspected."""

    def suspects_of(cells: Cells, first: Network) -> Integers:
        pooled = pool(cells.values)
        places = np.resize(rank_suspects(screen_cells(first, pooled)), (1, 2 * _REJECT_CELLS))
        return pooled.reshape(len(pooled), -1).T[places]

    def fit(chosen: Iterable[View], steps: int, first: Network | None) -> Network:
        good, painted, taught = _Rows(), _Rows(), _Rows()
        for view in chosen:
            size = len(view.owners)
            pooled = pool(view.clean.values)
            clean, spoilt = pooled.reshape(-1, size).T, pool(view.spoilt.values).reshape(-1, size).T
            clear = rng.integers(size, size=size // 50 + 1)
            places: Integers = clear[:4]
            if first:
                places = rank_suspects(screen_cells(first, pooled), size // 60 + 1)
            good.add(spoilt[clear[view.owners[clear] == 0], None])
            good.add(clean[places, None])
            pairs = _flaw_cells(view.owners, rng.random(size), 4).reshape(-1, 2)
            painted.add(spoilt[pairs])
        sets = [good.bags(False, 160, _GOOD_WEIGHT), painted.bags(True, 96, 1)]
        if first and rejects:
            for _, cells in rejects:
                taught.add(suspects_of(cells, first))
            sets.append(taught.bags(True, 14, _REJECT_WEIGHT / 2))
        return fit_networks(sets, 1, SCREEN_UNITS, steps, rng)[0]

    return fit(views.read(), steps, fit(views.read(step=4), steps // 3, None))


def _judge_sets(
    views: Iterable[View], rejects: Sequence[tuple[int, Cells]], screen: Network
) -> list[Bags]:
    """The judges see only what the screen suspects, so that is what they learn from.

    Flaws must pass the same screen as good cells. Else failing it would look like a sign of one.
    """

    def suspects_of(cells: Cells) -> tuple[Integers, float]:
        """Their inputs, and the screen's score of the last."""
        pooled = pool(cells.values)
        screened = screen_cells(screen, pooled)
        places = rank_suspects(screened)
        return judge_inputs(cells, pooled, places).T, screened.flat[places[-1]]

    def flaws_of(view: View, least: float) -> Integers:
        pooled, owners = pool(view.spoilt.values), np.zeros_like(view.owners)
        screened = screen_cells(screen, pooled)
        suspects = rank_suspects(screened, _SPOILT_SUSPECTS)
        owners[suspects] = view.owners[suspects] * (screened.flat[suspects] >= least)
        places = _flaw_cells(owners, screened.reshape(-1), _CELLS_PER_FLAW)
        inputs = judge_inputs(view.spoilt, pooled, places.reshape(-1))
        return inputs.T.reshape(*places.shape, len(inputs))

    good, painted, taught = _Rows(), _Rows(), _Rows()
    for view in views:
        inputs, least = suspects_of(view.clean)
        good.add(inputs[:, None], view.fold)
        painted.add(flaws_of(view, least), view.fold)
    sets = [good.bags(False, 128, _GOOD_WEIGHT), painted.bags(True, 64, 1)]
    if rejects:
        tops = np.arange(_REJECT_CELLS)[None]
        for fold, cells in rejects:
            taught.add(suspects_of(cells)[0].take(tops, 0, mode="wrap"), fold)
        sets.append(taught.bags(True, 14, _REJECT_WEIGHT))
    return sets
