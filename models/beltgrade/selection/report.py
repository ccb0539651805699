"""A selection as tables, as a sentence, as JSON and as a plot of accuracy against cost."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from beltgrade.model.summary import print_table
from beltgrade.selection.search import Level
from beltgrade.selection.selector import PRESET, SearchSettings
from beltgrade.selection.training import Selection

_LEVELS_ACROSS = 8


def print_search(selection: Selection, settings: SearchSettings) -> None:
    groups = selection.described.groups
    unit = "group" if len(set(groups)) < len(groups) else "image"
    folds = f"leaving one {unit} out" if settings.leaves_one_out else f"in 5 folds by {unit}"
    print(f"Macro F1 in the search, on {selection.searched:,} images, {folds} (* is taken):")
    for headings, *rows in _level_tables(selection):
        print_table(headings, rows)
        print()
    print("On images that the search did not see:")
    headings, *rows = _contender_table(selection)
    print_table(headings, rows)
    print(f"\n{conclusion(selection)}")


def _level_tables(selection: Selection) -> Iterator[list[list[str]]]:
    """The paper's table, headings first: a column for each level, a row for each block.

    A long search is cut into several tables.
    """
    levels = selection.search.levels
    named = len({score.classifier for level in levels for score in level.scores.values()}) > 1

    def cell(level: Level, block: int) -> str:
        if (score := level.scores.get(block)) is None:
            return "-"
        return f"{'* ' * (block == level.taken)}{score.f1:.3f}{f' ({score.classifier})' * named}"

    for start in range(0, len(levels), _LEVELS_ACROSS):
        shown = levels[start : start + _LEVELS_ACROSS]
        headings = ["adding" if selection.search.forward else "removing"]
        headings += [f"level {start + i + 1}" for i in range(len(shown))]
        rows = [
            [selection.offered.spec.blocks[block].name, *(cell(level, block) for level in shown)]
            for block in shown[0].scores
        ]
        yield [headings, *rows]


def _contender_table(selection: Selection) -> list[list[str]]:
    rows = [
        [
            f"{'* ' * (name == selection.winner)}{name}",
            f"{result.f1:.3f}",
            "" if name == PRESET else f"{result.lead:+.1f}",
            f"{selection.budget.cost_ms(recipe.subset):.2f}",
            str(len(recipe.subset)),
            recipe.classifier,
        ]
        for name, (recipe, result) in selection.contenders.items()
    ]
    return [["", "macro F1", "lead (standard errors)", "ms", "blocks", "classifier"], *rows]


def conclusion(selection: Selection) -> str:
    """What was chosen and why, then its blocks and their cost."""
    winner = selection.contenders[selection.winner].result
    baseline = selection.contenders[PRESET].result
    preset = "the preset" if selection.preset_fits else "the preset, cut down to the budget"
    if selection.winner == PRESET:
        reason = f"Kept {preset}: nothing was clearly better."
    else:
        chosen = f"the {selection.winner} blocks"
        reason = (
            f"Chose {chosen}, with macro F1 {winner.f1:.3f} against {baseline.f1:.3f} for {preset}."
        )
    subset = selection.recipe.subset
    return (
        f"{reason}\nBlocks: {', '.join(selection.names(subset))}\n"
        f"About {selection.budget.cost_ms(subset):.2f} ms a frame at {selection.costs.setting}."
    )


def as_json(selection: Selection) -> dict[str, Any]:
    names = [block.name for block in selection.offered.spec.blocks]
    levels = [
        {
            "taken": None if level.taken is None else names[level.taken],
            "f1": {names[block]: score.f1 for block, score in level.scores.items()},
        }
        for level in selection.search.levels
    ]
    contenders = {
        name: {
            "blocks": selection.names(recipe.subset),
            "classifier": recipe.classifier,
            "cost_ms": selection.budget.cost_ms(recipe.subset),
            "f1": result.f1,
            "lead": result.lead,
        }
        for name, (recipe, result) in selection.contenders.items()
    }
    return {"winner": selection.winner, "contenders": contenders, "levels": levels}


def cost_figure(selection: Selection) -> Figure:
    budget = selection.budget
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(xscale="log", ylabel="macro F1")
    axes.set_xlabel(f"ms a frame at {selection.costs.setting}", parse_math=False)
    tried = sorted(
        (budget.cost_ms(level.base ^ {block}), score.f1)
        for level in selection.search.levels
        for block, score in level.scores.items()
    )
    costs_ms, scores = np.reshape(tried, (-1, 2)).T
    axes.scatter(costs_ms, scores, 12, "0.7", label="subsets tried, by the search's own score")
    best = np.maximum.accumulate(scores)
    axes.step(costs_ms, best, where="post", color="0.4", label="best of them within each time")
    for (name, (recipe, result)), marker in zip(selection.contenders.items(), "so^D", strict=False):
        label = f"{name}, on unseen images{' (chosen)' * (name == selection.winner)}"
        axes.plot(budget.cost_ms(recipe.subset), result.f1, marker, markersize=9, label=label)
    if budget.limit_ms < math.inf:
        axes.axvline(budget.limit_ms, color="tab:red", linestyle="--", label="budget")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure
