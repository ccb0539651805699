"""An evaluation as tables of text, shared by the terminal, the report and the benchmarks."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from beltgrade.evaluation.intervals import Estimate
from beltgrade.evaluation.protocol import Trial
from beltgrade.evaluation.results import Evaluation
from beltgrade.evaluation.splits import TEST_SHARE


class Grid(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        """Padded, so that it reads as well in a terminal."""
        lines = [[cell.replace("|", r"\|") for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        table = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
        return "\n".join([self.title, "", *table])


def describe_protocol(evaluation: Evaluation) -> str:
    protocol = evaluation.protocol
    testing = (
        "Every image left unlabelled is both in the pool and in the test."
        if protocol.test_on_pool
        else f"About {TEST_SHARE:.0%} of the images are held out to test; "
        "the others are labelled or form the pool."
    )
    own = [variety.name for variety in evaluation.varieties if variety.own_split]
    if own and not protocol.test_on_pool:
        testing = (
            f"Labels are drawn from the train split of {', '.join(own)}; its own held-out "
            "images are the test."
            + f" Otherwise: {testing}"
            * (len(own) < len(evaluation.varieties))
        )
    return f"{protocol.repeats} random splits by group, seed {protocol.seed}. {testing}"


def overview(evaluation: Evaluation, trials: Sequence[Trial]) -> Grid:
    several = len(evaluation.varieties) > 1
    columns = {
        "ACE over varieties" if several else "CE": evaluation.ace_over_varieties,
        **({"ACE over samples": evaluation.ace_over_samples} if several else {}),
        "Balanced error": evaluation.balanced_error,
        **({"Gain on labels-only": evaluation.gain} if any(map(evaluation.gain, trials)) else {}),
    }
    rows = [
        [
            trial.method,
            f"{_rate(trial)} ({_labelled(evaluation, trial):.0f})",
            *(_with_interval(figure(trial)) for figure in columns.values()),
        ]
        for trial in trials
    ]
    return Grid("Error in percent, with its 95% interval", ["Method", "Labels", *columns], rows)


def by_variety(evaluation: Evaluation, trials: Sequence[Trial]) -> Grid:
    title = "CE in percent: mean ± standard deviation between repeats"
    return _for_each_variety(title, Evaluation.ace_over_varieties, evaluation, trials)


def gains_by_variety(evaluation: Evaluation, trials: Sequence[Trial]) -> Grid:
    title = "Points of CE gained on labels-only: mean ± standard deviation"
    return _for_each_variety(title, Evaluation.gain, evaluation, filter(evaluation.gain, trials))


def _for_each_variety(
    title: str,
    figure: Callable[[Evaluation, Trial], Estimate | None],
    evaluation: Evaluation,
    trials: Iterable[Trial],
) -> Grid:
    parts = [evaluation.of(variety) for variety in evaluation.varieties]
    rows = [
        [trial.method, _rate(trial), *(_with_spread(figure(part, trial)) for part in parts)]
        for trial in trials
    ]
    return Grid(title, ["Method", "Labels", *(each.name for each in evaluation.varieties)], rows)


def grids(evaluation: Evaluation, trials: Sequence[Trial]) -> list[Grid]:
    trials = sorted(trials, key=lambda trial: trial.label_rate)
    tables = [overview(evaluation, trials)]
    if len(evaluation.varieties) > 1:
        tables += [by_variety(evaluation, trials), gains_by_variety(evaluation, trials)]
    return [table for table in tables if table.rows]


def _rate(trial: Trial) -> str:
    return f"{100 * trial.label_rate:g}%"


def _labelled(evaluation: Evaluation, trial: Trial) -> float:
    counts = [variety.outcomes[trial].labelled for variety in evaluation.varieties]
    return sum(counts) / len(counts)


def _with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{100 * estimate.mean:z.2f} ({100 * estimate.low:z.1f} to {100 * estimate.high:z.1f})"


def _with_spread(estimate: Estimate | None) -> str:
    return f"{100 * estimate.mean:z.2f} ± {100 * estimate.std:.2f}" if estimate else ""
