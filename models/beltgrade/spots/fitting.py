"""Fitting a network to good cells, and to bags of cells of which at least one shows a flaw.

Only a bag's best cell has to score high (multiple-instance learning). So a painted flaw need not
be visible all over, and a labelled reject needs no box.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from beltgrade.arrays import Floats, Integers
from beltgrade.spots.network import Network

_LEARNING_RATE, _AT_STEPS = 0.004, 2000  # a shorter fit takes larger steps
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
        weights = network.hidden[:, :-1] / self.deviation
        biases = network.hidden[:, -1] - weights @ self.mean
        return Network(hidden=np.column_stack([weights, biases]), output=network.output)


def fit_networks(
    sets: Sequence[Bags], count: int, units: int, steps: int, rng: np.random.Generator
) -> list[Network]:
    """AdamW on the logistic loss. Network n does not learn from the bags of fold n.

    The networks lie side by side in one matrix and share each batch, which is quicker.
    """
    sets = [bags for bags in sets if len(bags.cells)]
    scaling, inputs = Scaling.standardise(*(bags.cells for bags in sets)), sets[0].cells.shape[2]
    weights = rng.standard_normal((count, units, inputs), np.float32) / np.float32(inputs**0.5)
    output = rng.standard_normal((count, units), np.float32) / np.float32(units**0.5)
    biases, offsets = np.zeros((count, units), np.float32), np.zeros(count, np.float32)
    optimiser = _AdamW([weights, biases, output, offsets])
    sizes = [bags.per_step for bags in sets]
    truth = np.repeat([bags.flawed for bags in sets], sizes)[:, None]
    shares = np.repeat([bags.weight / bags.per_step for bags in sets], sizes)[:, None]
    noise = _NOISE * rng.standard_normal((2 * len(truth), inputs), np.float32)
    rate = _LEARNING_RATE * min(_AT_STEPS / steps, 9) ** 0.5
    for step in range(steps):
        n, parts, folds = step % count, [], []
        for bags in sets:
            drawn = rng.integers(len(bags.cells), size=bags.per_step)
            parts.append(_best_cells(bags.cells[drawn], weights[n], biases[n], output[n], rng))
            folds.append(bags.folds[drawn])
        batch = np.concatenate(parts)
        batch += noise[(at := rng.integers(len(batch))) : at + len(batch)]
        hidden = (batch @ weights.reshape(-1, inputs).T).reshape(-1, count, units)
        hidden += biases
        np.maximum(hidden, 0, out=hidden)
        errors = shares * (expit(np.einsum("bnu,nu->bn", hidden, output) + offsets) - truth)
        errors *= np.concatenate(folds)[:, None] != np.arange(count)
        errors = np.where(np.abs(errors) > 1e-12, errors, 0).astype(np.float32)  # no denormals
        back = errors[..., None] * output
        back *= hidden > 0
        gradients = [
            (back.reshape(len(back), -1).T @ batch).reshape(weights.shape),
            back.sum(axis=0),
            np.einsum("bn,bnu->nu", errors, hidden),
            errors.sum(axis=0),
        ]
        optimiser.step(gradients, rate * min((step + 1) / min(30, steps / 8), 1 - step / steps))
    return [
        scaling.absorb(Network(hidden=np.column_stack([w, b]), output=np.append(o, offset)))
        for w, b, o, offset in zip(weights, biases, output, offsets, strict=True)
    ]


def _best_cells(
    bags: Floats, weights: Floats, biases: Floats, output: Floats, rng: np.random.Generator
) -> Floats:
    if bags.shape[1] == 1:
        return bags[:, 0]
    scores = np.maximum(bags.reshape(-1, bags.shape[2]) @ weights.T + biases, 0) @ output
    # Gumbel noise picks cells by their softmax, so an early wrong guess does not stick.
    scores = scores.reshape(bags.shape[:2]) + rng.gumbel(size=bags.shape[:2])
    best: Floats = bags[np.arange(len(bags)), scores.argmax(axis=1)]
    return best


def average(networks: Sequence[Network]) -> Network:
    """One wide network whose score is the mean of theirs."""
    offset = np.sum([network.output[-1:] for network in networks], axis=0)
    output = np.concatenate([*(network.output[:-1] for network in networks), offset])
    hidden = np.concatenate([network.hidden for network in networks])
    return Network(hidden=hidden, output=output / len(networks))


class _AdamW:
    def __init__(self, values: list[Floats]) -> None:
        self._values, self._steps = values, 0
        self._means = [np.zeros_like(value) for value in values]
        self._squares = [np.zeros_like(value) for value in values]

    def step(self, gradients: Sequence[Floats], rate: float) -> None:
        self._steps += 1
        unbiased_rate = rate * (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        for value, mean, square, gradient in zip(
            self._values, self._means, self._squares, gradients, strict=True
        ):
            # The tiny terms keep a dead unit's values from becoming denormal, which is slow.
            mean += 0.1 * (gradient - mean) + 1e-20
            square += 0.01 * (gradient * gradient - square) + 1e-16
            value *= 1 - rate * _DECAY
            value -= unbiased_rate * mean / np.sqrt(square)
