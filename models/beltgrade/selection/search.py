"""Sequential forward and backward search over whole blocks, within a budget."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

# With equal F1, a block is worth its time only if it lowers the loss by this share.
_WORTHWHILE = 0.02

Subset: TypeAlias = frozenset[int]  # of block numbers


class Score(NamedTuple):
    f1: float  # macro average
    loss: float  # squared error of the class scores; it settles ties, which few labels make common
    classifier: str

    @property
    def rank(self) -> tuple[float, float]:
        # Rounded, so that the order of a sum never decides.
        return round(self.f1, 9), -round(self.loss, 9)

    def clearly_beats(self, other: "Score") -> bool:
        return self.rank > other._replace(loss=other.loss * (1 - _WORTHWHILE)).rank


Scorer: TypeAlias = Callable[[Subset], Score]


class Budget(NamedTuple):
    cost_ms: Callable[[Subset], float]
    limit_ms: float = math.inf

    def allows(self, subset: Subset) -> bool:
        return self.limit_ms == math.inf or self.cost_ms(subset) <= self.limit_ms


NO_BUDGET = Budget(lambda _: 0.0)


class Level(NamedTuple):
    base: Subset
    scores: dict[int, Score]  # of the base with each block added, or removed
    taken: int | None  # None where the search stopped


@dataclass
class Search:
    forward: bool
    subset: Subset
    score: Score
    levels: list[Level] = field(default_factory=list)

    def step(self, scores: dict[int, Score], taken: int | None) -> None:
        self.levels.append(Level(self.subset, scores, taken))
        if taken is not None:
            self.subset, self.score = self.subset ^ {taken}, scores[taken]


def search_forward(scorer: Scorer, blocks: Iterable[int], budget: Budget = NO_BUDGET) -> Search:
    """Add the block that helps most, until none helps or none fits.

    One dear block can use up a budget that several cheap ones would spend better. So the search
    is repeated without such blocks, and the better result is returned.
    """
    blocks = sorted(blocks)
    search = _grow(scorer, blocks, budget)
    if budget.limit_ms < math.inf:
        halved = budget._replace(limit_ms=(budget.cost_ms(frozenset()) + budget.limit_ms) / 2)
        cheap = [block for block in blocks if halved.allows(frozenset({block}))]
        if not search.subset <= set(cheap):
            return max(search, _grow(scorer, cheap, budget), key=lambda each: each.score.rank)
    return search


def _grow(scorer: Scorer, blocks: list[int], budget: Budget) -> Search:
    search = Search(True, frozenset(), Score(-1.0, math.inf, ""))
    while scores := {
        block: scorer(search.subset | {block})
        for block in blocks
        if block not in search.subset and budget.allows(search.subset | {block})
    }:
        best = max(scores, key=lambda block: scores[block].rank)
        helps = scores[best].clearly_beats(search.score)
        search.step(scores, best if helps else None)
        if not helps:
            break
    return search


def search_backward(scorer: Scorer, blocks: Iterable[int], budget: Budget = NO_BUDGET) -> Search:
    """Remove blocks until the rest fit, and then for as long as nothing is clearly lost."""
    start = frozenset(block for block in blocks if budget.allows(frozenset({block})))
    search = Search(False, start, scorer(start))
    while len(search.subset) > 1:
        scores = {block: scorer(search.subset - {block}) for block in sorted(search.subset)}
        if not budget.allows(search.subset):
            search.step(scores, _worst_value(search.subset, search.score, scores, budget))
            continue
        best = max(scores, key=lambda block: scores[block].rank)
        needed = search.score.clearly_beats(scores[best])
        search.step(scores, None if needed else best)
        if needed:
            break
    return search


def trim(scorer: Scorer, subset: Subset, budget: Budget) -> Subset:
    """Remove no more blocks than the budget demands. Each block must fit by itself."""
    while not budget.allows(subset):
        scores = {block: scorer(subset - {block}) for block in sorted(subset)}
        subset -= {_worst_value(subset, scorer(subset), scores, budget)}
    return subset


def _worst_value(subset: Subset, now: Score, scores: dict[int, Score], budget: Budget) -> int:
    """The block whose removal adds the least loss for each millisecond that it frees."""
    # Of the blocks that do no good, the dearest should go first.
    floor = 1e-3 * now.loss + 1e-12

    def value(block: int) -> float:
        freed_ms = budget.cost_ms(subset) - budget.cost_ms(subset - {block})
        return max(scores[block].loss - now.loss, floor) / max(freed_ms, 1e-6)

    return min(scores, key=value)
