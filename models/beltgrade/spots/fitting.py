"""Fitting a network to good cells, and to bags of cells of which at least one shows a flaw.

Only a bag's best cell has to score high (multiple-instance learning). So a painted flaw need not
be visible all over, and a labelled reject needs no box.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from beltgrade.arrays import Floats, Integers
from beltgrade.compiled import kernel, reads, writes
from beltgrade.spots.network import Network

_LEARNING_RATE, _AT_STEPS = 0.006, 2000  # a shorter fit takes larger steps
_DECAY = 0.1
_NOISE = 0.15  # on the standardised inputs, so that a few dozen frames are not learnt by heart


class Bags(NamedTuple):
    cells: Floats  # (bags, cells in each, inputs)
    folds: Integers  # of each bag
    flawed: bool
    per_step: int
    weight: float  # of all these bags together


class Scaling(NamedTuple):
    mean: Floats
    deviation: Floats

    @classmethod
    def standardise(cls, *sets: Floats) -> "Scaling":
        """Scale arrays (..., inputs) alike, in place, to a mean of 0 and a deviation of 1."""
        rows = [cells.reshape(-1, cells.shape[-1]) for cells in sets]
        sample = np.concatenate([r[:: 1 + len(r) // 4000] for r in rows])
        scaling = cls(sample.mean(axis=0), sample.std(axis=0) + np.float32(0.5))
        for cells in sets:
            cells -= scaling.mean
            cells /= scaling.deviation
        return scaling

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

    def run(self, batch: Floats, which: slice = slice(None)) -> list[Floats]:
        """Each layer's result, as (networks, units, cells). The last is the log odds."""
        first = self.weights[0][which]
        sums = (first.reshape(-1, batch.shape[1]) @ batch.T).reshape(len(first), -1, len(batch))
        results = [sums + self.biases[0][which]]
        for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
            active = np.maximum(results[-1], 0, out=results[-1])
            results.append(weights[which] @ active + biases[which])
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
    scaling, inputs = Scaling.standardise(*(bags.cells for bags in sets)), sets[0].cells.shape[2]
    stack = _Stack(count, [inputs, *units], rng)
    optimiser = _AdamW(stack.weights + stack.biases)
    sizes = [bags.per_step for bags in sets]
    truth = np.repeat([bags.flawed for bags in sets], sizes)
    shares = np.repeat([bags.weight / bags.per_step for bags in sets], sizes)
    noise = _NOISE * rng.standard_normal((2 * len(truth), inputs), np.float32)
    rate = _LEARNING_RATE * min(_AT_STEPS / steps, 4) ** 0.5
    for step in range(steps):
        parts, folds = [], []
        for bags in sets:
            drawn = rng.integers(len(bags.cells), size=bags.per_step)
            parts.append(_best_cells(bags.cells[drawn], stack, step % count, rng))
            folds.append(bags.folds[drawn])
        batch = np.concatenate(parts)
        batch += noise[(at := rng.integers(len(batch))) : at + len(batch)]
        results = stack.run(batch)
        errors = shares * (expit(results[-1]) - truth)
        errors *= np.concatenate(folds) != np.arange(count)[:, None, None]
        errors = np.where(np.abs(errors) > 1e-12, errors, 0).astype(np.float32)  # no denormals
        share = min((step + 1) / min(30, steps / 8), 1 - step / steps)
        optimiser.step(stack.gradients(batch, results, errors), rate * share)
    return [scaling.absorb(stack.network(number)) for number in range(count)]


def _best_cells(bags: Floats, stack: _Stack, number: int, rng: np.random.Generator) -> Floats:
    if bags.shape[1] == 1:
        return bags[:, 0]
    scores = stack.run(bags.reshape(-1, bags.shape[2]), slice(number, number + 1))[-1]
    # Gumbel noise picks cells by their softmax, so an early wrong guess does not stick.
    scores = scores.reshape(bags.shape[:2]) + rng.gumbel(size=bags.shape[:2])
    best: Floats = bags[np.arange(len(bags)), scores.argmax(axis=1)]
    return best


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
