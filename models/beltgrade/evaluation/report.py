"""An evaluation as one HTML file that needs no network and runs no script."""

import base64
import io
from collections import defaultdict
from importlib.resources import files

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from beltgrade.evaluation.protocol import Trial
from beltgrade.evaluation.results import Evaluation
from beltgrade.evaluation.summary import describe_protocol, grids

# Markers differ too, for print and for colour-blind readers.
_MARKERS = "os^Dv<>"


def render_report(evaluation: Evaluation) -> str:
    trials = evaluation.protocol.trials
    methods: dict[str, list[Trial]] = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.label_rate):
        methods[trial.method].append(trial)
    # Methods measured at a single rate would bury the curves, unless there are no curves.
    curves = {name: points for name, points in methods.items() if len(points) > 1} or methods
    charts = [("All varieties", evaluation)] if len(evaluation.varieties) > 1 else []
    charts += [(variety.name, evaluation.of(variety)) for variety in evaluation.varieties]
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(source).render(
        protocol=describe_protocol(evaluation),
        varieties=evaluation.varieties,
        grids=grids(evaluation, trials),
        charts=[(title, _learning_curves(part, curves)) for title, part in charts],
        headline=methods[trials[0].method][-1],
    )


def _learning_curves(evaluation: Evaluation, curves: dict[str, list[Trial]]) -> str:
    """An SVG picture, in base 64."""
    figure = Figure(figsize=(5.6, 3.4 + 0.1 * len(curves)), layout="constrained")
    axes = figure.subplots()
    for number, (method, trials) in enumerate(curves.items()):
        rates = [trial.label_rate for trial in trials]
        means, _, lows, highs = zip(*map(evaluation.ace_over_varieties, trials), strict=True)
        marker = _MARKERS[number % len(_MARKERS)]
        (line,) = axes.plot(rates, means, marker=marker, label=method, clip_on=False)
        if number == 0:
            axes.fill_between(rates, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xlabel="Share of images labelled", ylabel="Error", ylim=(0, None))
    axes.set_xticks(sorted({trial.label_rate for trials in curves.values() for trial in trials}))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return base64.b64encode(picture.getvalue()).decode()
