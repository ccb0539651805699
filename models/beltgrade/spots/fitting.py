"""Fitting a network to good cells, and to bags of cells of which at least one shows a flaw.

Only a bag's best cell has to score high (multiple-instance learning). So a painted flaw need not
be visible all over, and a labelled reject needs no box. Most cells are soon learnt, so those
that are still wrong are drawn more often, and weighted less to make up for it.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, softmax

from beltgrade.arrays import Floats, Integers
from beltgrade.compiled import kernel, reads, writes
from beltgrade.spots.network import Network

_LEARNING_RATE, _AT_STEPS = 0.006, 2000  # a shorter fit takes larger steps
_DECAY = 0.1
_NOISE = 0.15  # on the standardised inputs, so that a few dozen frames are not learnt by heart
_ROUNDS = 10  # before each, every cell is scored to decide how often it is drawn
_CELLS_AT_ONCE = 256  # as floats, they stay in the cache


class Bags(NamedTuple):
    cells: Integers  # (bags, cells in each, inputs)
    folds: Integers  # of each bag
    flawed: bool
    per_step: int
    weight: float  # of all these bags together


class Scaling(NamedTuple):
    mean: Floats
    deviation: Floats

    @classmethod
    def of(cls, sets: Sequence[Bags]) -> "Scaling":
        rows = [bags.cells.reshape(-1, bags.cells.shape[-1]) for bags in sets]
        sample = np.concatenate([r[:: 1 + len(r) // 4000] for r in rows], dtype=np.float32)
        return cls(sample.mean(axis=0), sample.std(axis=0) + np.float32(0.5))

    def standardise(self, cells: Integers, rows: Integers, noise: Floats, out: Floats) -> None:
        """Fill `out` with these rows, at a mean of 0 and a deviation of 1, plus the noise."""
        _standardise(cells, rows, self.mean, self.deviation, noise, out)

    def absorb(self, network: Network) -> Network:
        """The same network, for inputs that have not been scaled."""
        first, *later = network.layers
        weights = first[:, :-1] / self.deviation
        first = np.column_stack([weights, first[:, -1] - weights @ self.mean])
        return Network(layers=(first, *later), output=network.output)


class _Stack:
    """Networks of one shape that are fitted side by side on the same batches, which is quicker."""

    def __init__(self, count: int, sizes: Sequence[int], rng: np.random.Generator) -> None:
        self.weights = [
            rng.standard_normal((count, new, old), np.float32) / np.float32(old**0.5)
            for old, new in pairwise([*sizes, 1])
        ]
        self.biases = [np.zeros((count, len(layer[0]), 1), np.float32) for layer in self.weights]

    def run(self, batch: Floats) -> list[Floats]:
        """Each layer's result, as (networks, units, cells). The last is the log odds."""
        first = self.weights[0]
        sums = (first.reshape(-1, batch.shape[1]) @ batch.T).reshape(len(first), -1, len(batch))
        results = [sums + self.biases[0]]
        for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
            active = np.maximum(results[-1], 0, out=results[-1])
            results.append(weights @ active + biases)
        return results

    def gradients(self, batch: Floats, results: Sequence[Floats], errors: Floats) -> list[Floats]:
        """Of the weights and then the biases, from those of the log odds."""
        weights, biases = [], [errors.sum(axis=2, keepdims=True)]
        for layer, below in zip(self.weights[:0:-1], results[-2::-1], strict=True):
            weights.append(errors @ below.swapaxes(1, 2))
            back = layer.swapaxes(1, 2)
            errors = (back @ errors if len(layer[0]) > 1 else back * errors) * (below > 0)
            biases.append(errors.sum(axis=2, keepdims=True))
        weights.append(errors.reshape(-1, len(batch)) @ batch)
        return weights[::-1] + biases[::-1]

    def network(self, number: int) -> Network:
        pairs = zip(self.weights, self.biases, strict=True)
        *layers, output = (np.hstack([weights[number], bias[number]]) for weights, bias in pairs)
        return Network(layers=tuple(layers), output=output[0])


def fit_networks(
    sets: Sequence[Bags], count: int, units: Sequence[int], steps: int, rng: np.random.Generator
) -> list[Network]:
    """AdamW on the logistic loss. Network n does not learn from the bags of fold n."""
    sets = [bags for bags in sets if len(bags.cells)]
    scaling, inputs = Scaling.of(sets), sets[0].cells.shape[2]
    stack = _Stack(count, [inputs, *units], rng)
    optimiser = _AdamW(stack.weights + stack.biases)
    sizes = [bags.per_step for bags in sets]
    truth = np.repeat([bags.flawed for bags in sets], sizes)
    batch = np.empty((len(truth), inputs), np.float32)
    parts, cells = (
        np.split(batch, np.cumsum(sizes)[:-1]),
        [b.cells.reshape(-1, inputs) for b in sets],
    )
    noise = _NOISE * rng.standard_normal((4 * len(truth), inputs), np.float32)
    rate = _LEARNING_RATE * min(_AT_STEPS / steps, 4) ** 0.5
    # Early rounds are short, since the networks change most then.
    ends = np.unique((steps * np.linspace(0, 1, _ROUNDS + 1) ** 1.5).astype(int)).tolist()
    for number, (start, end) in enumerate(pairwise(ends)):
        latest = scaling.absorb(stack.network(number % count)) if start else None
        rows, shares = zip(
            *(_draw(bags, latest, end - start, count, rng) for bags in sets), strict=True
        )
        for step, share in enumerate(np.concatenate(shares, axis=-1), start):
            for own, drawn, part in zip(cells, rows, parts, strict=True):
                scaling.standardise(
                    own, drawn[step - start], noise[rng.integers(3 * len(batch)) :], part
                )
            results = stack.run(batch)
            errors = share * (expit(results[-1]) - truth)
            errors[np.abs(errors) < 1e-12] = 0  # no denormals
            pace = min((step + 1) / min(30, steps / 8), 1 - step / steps)
            optimiser.step(stack.gradients(batch, results, errors), rate * pace)
    return [scaling.absorb(stack.network(number)) for number in range(count)]


def _draw(
    bags: Bags, latest: Network | None, steps: int, networks: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Cells (steps, per_step) by flat index, and their weights (steps, networks, 1, per_step)."""
    scores = np.zeros(bags.cells.shape[:2])
    if latest:
        scores.flat[:] = _score_rows(latest, bags.cells.reshape(scores.size, -1))
    # A bag's weight is shared by the softmax, so an early wrong guess of its best does not stick.
    due = softmax(scores, axis=1).reshape(-1) / len(scores)
    # Softened, and with a floor, since the other networks and later steps err elsewhere.
    wrong = expit(scores.reshape(-1) / (-1.5 if bags.flawed else 1.5))
    boost = 0.3 + 0.7 * wrong / (wrong @ due + 1e-30)
    rows = rng.choice(len(due), (steps, bags.per_step), p=due * boost / (due @ boost))
    unseen = bags.folds[rows // len(scores[0])][:, None] != np.arange(networks)[:, None]
    weights = unseen * (bags.weight / bags.per_step / boost[rows])[:, None]
    return rows, weights[:, :, None].astype(np.float32)


def _score_rows(network: Network, cells: Integers) -> Floats:
    """As `Network.score`, for cells that lie one to a row."""
    first, *later = network.layers
    weights, values = first[:, :-1].T.copy(), np.empty((len(cells), len(first)), np.float32)
    for at in range(0, len(cells), _CELLS_AT_ONCE):
        rows = slice(at, at + _CELLS_AT_ONCE)
        values[rows] = cells[rows].astype(np.float32) @ weights + first[:, -1]
    for layer in (*later, network.output[None]):
        values = np.maximum(values, 0, out=values) @ layer[:, :-1].T + layer[:, -1]
    return np.asarray(values[:, 0])


@kernel(
    reads("int16", 2),
    reads("int64", 1),
    *[reads("float32", 1)] * 2,
    reads("float32", 2),
    writes("float32", 2),
)
def _standardise(
    cells: Integers, rows: Integers, mean: Floats, deviation: Floats, noise: Floats, out: Floats
) -> None:
    for n in range(len(rows)):
        cell, added, row = cells[rows[n]], noise[n], out[n]
        for i in range(len(row)):
            row[i] = (np.float32(cell[i]) - mean[i]) / deviation[i] + added[i]


def average(networks: Sequence[Network]) -> Network:
    """One wide network whose score is the mean of theirs."""
    firsts, *later = zip(*(network.layers for network in networks), strict=True)
    layers = [np.concatenate(firsts)]
    for own in later:
        weights = block_diag(*(layer[:, :-1] for layer in own))
        layers.append(np.column_stack([weights, np.concatenate(own)[:, -1]]))
    offset = np.sum([network.output[-1:] for network in networks], axis=0)
    output = np.concatenate([*(network.output[:-1] for network in networks), offset])
    return Network(layers=tuple(layers), output=output / len(networks))


class _AdamW:
    def __init__(self, values: list[Floats]) -> None:
        self._values, self._steps = [value.reshape(-1) for value in values], 0
        self._moments = [np.zeros((2, value.size), np.float32) for value in values]

    def step(self, gradients: Sequence[Floats], rate: float) -> None:
        self._steps += 1
        unbiased_rate = rate * (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        for values, moments, gradient in zip(self._values, self._moments, gradients, strict=True):
            _adam(values, moments, gradient.reshape(-1), unbiased_rate, 1 - rate * _DECAY)


@kernel(writes("float32", 1), writes("float32", 2), reads("float32", 1), "float32", "float32")
def _adam(values: Floats, moments: Floats, gradient: Floats, rate: float, kept: float) -> None:
    single, means, squares = np.float32, moments[0], moments[1]
    for i in range(len(values)):
        # The tiny terms keep a dead unit's values from becoming denormal, which is slow.
        mean = means[i] + single(0.1) * (gradient[i] - means[i]) + single(1e-20)
        square = squares[i] + single(0.01) * (gradient[i] * gradient[i] - squares[i])
        means[i], squares[i] = mean, square + single(1e-16)
        values[i] = kept * values[i] - rate * mean / np.sqrt(square + single(1e-16))
