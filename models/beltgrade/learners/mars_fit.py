"""Fitting MARS: grow terms greedily, then prune by generalised cross-validation (Friedman 1991).

The search never builds a candidate hinge. Running sums along each variable's sorted order give a
vector's dot product with the hinges at all knots at once. Those products are kept from step to
step, so a step costs only the products with the one or two columns that it added.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.learners.mars import Mars, Shape

KNOT_COST = 3  # degrees of freedom charged for a pair of hinges, beyond their coefficients
MAX_KNOTS = 128  # per variable
_MIN_GAIN = 1e-3  # growth stops when a step explains less than this share of the variance
_RUN_CHANCE = 0.05  # the accepted chance that a run of same-signed noise earns a knot
_DEPENDENT = 1e-8  # a column is redundant if less than this share of its energy is new


class _Factor(NamedTuple):
    variable: int
    shape: Shape
    knot: float


_Term: TypeAlias = tuple[_Factor, ...]


def fit_mars(
    points: Floats,
    targets: Floats,
    weights: Floats | None = None,
    max_terms: int = 21,
    degree: int = 2,
) -> tuple[Mars, Floats]:
    """Fit points (n, k) to targets (n, c); also return each row's leave-one-out prediction.

    Leaving a row out refits the coefficients and keeps the terms. A row of weight 0 has no
    influence, and its leave-one-out value is a plain prediction.
    """
    points, targets = np.asarray(points, np.float64), np.asarray(targets, np.float64)
    weights = np.ones(len(points)) if weights is None else np.asarray(weights, np.float64)
    used = weights > 0
    roots = np.sqrt(weights[used] / weights.sum())
    goals = roots[:, None] * targets[used]

    growth = _Growth(points[used], goals, roots, degree)
    while growth.step(max_terms):
        pass
    columns = np.column_stack(growth.columns)
    kept = _prune(columns, goals)
    orthonormal, triangle = np.linalg.qr(columns[:, kept])
    coefficients = np.linalg.solve(triangle, orthonormal.T @ goals)

    padding = (_Factor(0, Shape.ONE, 0.0),) * degree
    table = np.array([(growth.terms[index] + padding)[:degree] for index in kept])
    variables, shapes = table[..., 0].astype(np.int64), table[..., 1].astype(np.int64)
    knots = growth.middle[variables] + growth.spread[variables] * table[..., 2]
    units = np.where(shapes == Shape.ONE, 1, growth.spread[variables]).prod(axis=1)
    mars = Mars(variables, shapes, knots, coefficients / units[:, None])

    leverages = np.zeros(len(points))
    leverages[used] = np.square(orthonormal).sum(axis=1)
    misses = (targets - mars.predict(points)) / np.maximum(1 - leverages, 1e-6)[:, None]
    return mars, targets - misses


def _gcv(squared_error: float, terms: int, rows: int) -> float:
    spare = 1 - (terms + KNOT_COST * (terms - 1) / 2) / rows
    return squared_error / spare**2 if spare > 0 else np.inf


class _Knots:
    """The candidate knots (k, knots) of each variable, and sums over the rows above them."""

    def __init__(self, points: Floats) -> None:
        rows, variables = points.shape
        # Friedman's equations 43 and 45: the rows between two knots, and beyond the outermost.
        between = int(np.log2(-rows * variables / np.log1p(-_RUN_CHANCE)) / 2.5)
        self.end_span = int(3 - np.log2(_RUN_CHANCE / variables))
        span = max(between, -(-rows // MAX_KNOTS))
        count = -(-rows // span)
        # Descending, in runs that each end at a knot. An extra row of no weight pads the last.
        order = np.full((variables, count * span), rows)
        order[:, :rows] = np.argsort(-points.T, axis=1, kind="stable")
        padded = np.vstack([points, points.min(axis=0)])
        values = np.take_along_axis(padded.T, order, axis=1).reshape(variables, count, span)
        self.order = order.reshape(variables, count, span)
        self.places = values[:, :, -1]
        self.powers = np.stack([np.ones_like(values), values, np.square(values)], axis=2)

    def moments(self, vectors: Floats, count: int) -> Floats:
        """Sums of ``vector * x**p`` down to each knot, for p < count: (count, m, k, knots)."""
        padded = np.vstack([vectors, np.zeros(vectors.shape[1])])
        runs = self.powers[:, :, :count] @ padded.take(self.order, axis=0)
        sums: Floats = runs.cumsum(axis=1).transpose(2, 3, 0, 1)
        return sums

    def products(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Dot vectors (n, m) with each rising hinge (m, k, knots) and each variable (m, k, 1)."""
        total, first = self.moments(vectors, 2)
        return first - self.places * total, first[..., -1:]


class _Candidates:
    """The children of one parent term: its product with each variable (line) and hinge.

    Holds their dot products with each other and with the residual, after removing from them all
    that the model already spans.
    """

    def __init__(self, term: _Term, column: Floats, knots: _Knots, residual: Floats) -> None:
        self.term, self.column, self.knots = term, column, knots
        sums = knots.moments(np.column_stack([np.square(column), column != 0]), 3)
        (total, first, second), support = sums[:, 0], sums[0, 1]
        self.line_line = second[:, -1:].copy()
        self.hinge_line = second - knots.places * first
        self.hinge_hinge = self.hinge_line - knots.places * (first - knots.places * total)
        self.hinge_residual, self.line_residual = knots.products(column[:, None] * residual)

        # A candidate counts only while its new energy is above these floors.
        self.line_floor = _DEPENDENT * self.line_line
        self.hinge_floor = _DEPENDENT * self.line_line + np.zeros_like(second)
        self.hinge_floor[np.minimum(support - 1, support[:, -1:] - support) < knots.end_span] = (
            np.inf
        )
        taken = [factor.variable for factor in term]
        self.line_floor[taken] = self.hinge_floor[taken] = np.inf

    def remove(self, directions: Floats, explained: Floats | None = None) -> None:
        """Take out orthonormal directions (n, m), and what they have just explained (m, c)."""
        hinge, line = self.knots.products(self.column[:, None] * directions)
        self.line_line -= np.square(line).sum(axis=0)
        self.hinge_line -= (hinge * line).sum(axis=0)
        self.hinge_hinge -= np.square(hinge).sum(axis=0)
        if explained is not None:
            self.hinge_residual -= np.einsum("mc,mkt->ckt", explained, hinge)
            self.line_residual -= np.einsum("mc,mkt->ckt", explained, line)

    def gains(self) -> tuple[Floats, Floats]:
        """The fall in squared error from each line (k, 1), and each pair of hinges (k, knots).

        A pair spans what its rising hinge and the line span together.
        """
        line_energy = np.where(self.line_line > self.line_floor, self.line_line, np.inf)
        lines = np.square(self.line_residual).sum(axis=0) / line_energy
        overlap = self.hinge_line / line_energy
        energy = self.hinge_hinge - overlap * self.hinge_line
        pull = np.square(self.hinge_residual - overlap * self.line_residual).sum(axis=0)
        usable = energy > self.hinge_floor
        return lines, np.where(usable, lines + pull / np.where(usable, energy, 1), 0)


class _Growth:
    """The forward pass, on standardised points and on rows scaled by the roots of their weights."""

    def __init__(self, points: Floats, goals: Floats, roots: Floats, degree: int) -> None:
        self.middle = np.square(roots) @ points
        spread = np.sqrt(np.square(roots) @ np.square(points - self.middle))
        varies = np.ptp(points, axis=0) > 0
        self.spread = np.where(varies, spread, 1)
        self.points = varies * (points - self.middle) / self.spread
        self.degree = degree
        self.knots = _Knots(self.points)
        self.terms: list[_Term] = []
        self.columns: list[Floats] = []
        self.parents: list[_Candidates] = []
        self.orthonormal: Floats = np.empty((len(points), 0))
        self.residual = goals
        self._add([((), roots)])
        rounding = 1e-20 * float(np.square(goals).sum())
        self.min_gain = max(_MIN_GAIN * float(np.square(self.residual).sum()), rounding)

    def step(self, max_terms: int) -> bool:
        """Add the best line or pair of hinges, and say whether there was one worth adding."""
        error = float(np.square(self.residual).sum())
        before = len(self.terms)
        best_score, best = np.inf, None
        for parent in self.parents:
            for size, gains in enumerate(parent.gains(), start=1):
                variable, knot = divmod(int(gains.argmax()), gains.shape[1])
                gain = gains[variable, knot]
                score = _gcv(max(error - gain, 0), before + size, len(self.points))
                if before + size <= max_terms and gain > self.min_gain and score < best_score:
                    best_score, best = score, (parent, variable, knot if size == 2 else None)
        if best is not None:
            self._add(self._children(*best))
        return len(self.terms) > before

    def _children(
        self, parent: _Candidates, variable: int, knot: int | None
    ) -> list[tuple[_Term, Floats]]:
        place = 0.0 if knot is None else float(self.knots.places[variable, knot])
        offsets = self.points[:, variable] - place
        factors = {Shape.LINEAR: offsets}
        if knot is not None:
            factors = {Shape.RISING: offsets.clip(min=0), Shape.FALLING: (-offsets).clip(min=0)}
        return [
            ((*parent.term, _Factor(variable, shape, place)), parent.column * values)
            for shape, values in factors.items()
        ]

    def _add(self, children: list[tuple[_Term, Floats]]) -> None:
        before = len(self.terms)
        for term, column in children:
            new = column
            for _ in range(2):  # the second pass removes the first one's rounding
                new = new - self.orthonormal @ (new @ self.orthonormal)
            if new @ new > _DEPENDENT * (column @ column):
                self.orthonormal = np.column_stack([self.orthonormal, new / np.sqrt(new @ new)])
                self.terms.append(term)
                self.columns.append(column)
        directions = self.orthonormal[:, before:]
        explained = directions.T @ self.residual
        self.residual = self.residual - directions @ explained
        for parent in self.parents:
            parent.remove(directions, explained)
        # A redundant hinge stays out of the model, but its products may still be worth having.
        for term, column in children:
            if len(term) < self.degree:
                self.parents.append(_Candidates(term, column, self.knots, self.residual))
                self.parents[-1].remove(self.orthonormal)


def _prune(columns: Floats, goals: Floats) -> list[int]:
    """Drop the least useful column again and again; return the set with the lowest GCV."""
    orthonormal, triangle = np.linalg.qr(columns)
    explained = orthonormal.T @ goals
    unexplained = float(np.square(goals - orthonormal @ explained).sum())
    kept = list(range(columns.shape[1]))
    subsets = []
    while True:
        rotation, small = np.linalg.qr(triangle[:, kept])
        inverse = np.linalg.inv(small)
        reached = rotation.T @ explained
        error = unexplained + float(np.square(explained - rotation @ reached).sum())
        subsets.append((_gcv(error, len(kept), len(goals)), len(kept), kept.copy()))
        if len(kept) == 1:
            return min(subsets)[2]
        losses = np.square(inverse @ reached).sum(axis=1) / np.square(inverse).sum(axis=1)
        del kept[1 + int(losses[1:].argmin())]
