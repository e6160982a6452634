"""The report's figures, as data URLs."""

import base64
import io
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure

from acclimate.evaluation.metrics import reliability
from acclimate.evaluation.results import Comparison, Entry
from acclimate.types import Tensors

_POINTS = 200
_MIN_BIN = 5
_STYLE: Any = {
    "text.parse_math": False,  # File names become legend entries.
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@rc_context(_STYLE)
def stream_figure(comparison: Comparison) -> str:
    """Accuracy along the stream, beside the reliability diagram."""
    figure = Figure((10, 3.2), layout="constrained")
    along, calibration = figure.subplots(1, 2, width_ratios=(2, 1))
    length = min(len(run.labels) for run in comparison.entries[0].runs)
    window = min(length, max(20, length // 10))
    ends = np.unique(np.linspace(window, length, _POINTS).astype(int))
    calibration.plot([0, 100], [0, 100], ":", color="0.6")
    for place, entry in enumerate(comparison.entries):
        totals = np.r_[0, np.mean([run.correct[:length] for run in entry.runs], axis=0).cumsum()]
        moving = 100 * (totals[ends] - totals[ends - window]) / window
        colour = _colour(place, entry)
        along.plot(ends, moving, color=colour, label=comparison.name(entry), marker="." * (len(ends) == 1))
        counts, confidence, accuracy = reliability(
            np.concatenate([run.confidence for run in entry.runs]),
            np.concatenate([run.likeliest == run.labels for run in entry.runs]),
        )
        shown = counts >= min(_MIN_BIN * len(entry.runs), counts.max())
        calibration.plot(100 * confidence[shown], 100 * accuracy[shown], ".-", color=colour)
    along.set(title="Accuracy along the stream", xlabel="Images seen", ylabel=f"Last {window:,} images (%)")
    calibration.set(title="Reliability", xlabel="Confidence (%)", ylabel="Accuracy (%)")
    return _finish(figure)


@rc_context(_STYLE)
def latency_figure(comparisons: Sequence[Comparison]) -> str:
    """Each method's mean accuracy over the streams of one data set, against its median latency."""
    figure = Figure((10, 3), layout="constrained")
    axes = figure.subplots()
    first = comparisons[0]
    for place, entry in enumerate(first.entries):
        accuracy = np.mean([comparison.entries[place].mean("accuracy") or 0 for comparison in comparisons])
        latency = entry.row["latency_median_ms"]
        axes.plot(latency, 100 * accuracy, "o", color=_colour(place, entry), label=first.name(entry))
    slowest = max(entry.row["latency_median_ms"] for entry in first.entries)
    axes.set(title="Accuracy against latency", xlabel="Median latency of a batch (ms)", xlim=(0, 1.15 * slowest))
    axes.set_ylabel("Mean accuracy (%)")
    return _finish(figure)


@rc_context(_STYLE)
def gates_figure(survey: Tensors) -> str:
    """ETAGE's Figure 2(a): entropy against PLPD, and which images the gradient gate then turns away."""
    figure = Figure((10, 3.6), layout="constrained")
    axes = figure.subplots()
    max_entropy, min_plpd, max_gradient = survey["limits"]
    sure, shaped = survey["entropy"] < max_entropy, survey["plpd"] > min_plpd
    rejected = sure & shaped & ~(survey["gradient"] < max_gradient)
    for label, chosen, style in (
        ("right", survey["correct"], {"color": "#1f6fb2", "marker": "."}),
        ("wrong", ~survey["correct"], {"color": "#d9730d", "marker": "."}),
        ("stopped by the gradient gate", rejected, {"color": "black", "marker": "o", "fillstyle": "none", "ms": 9}),
    ):
        axes.plot(survey["entropy"][chosen], survey["plpd"][chosen], linestyle="", label=label, **cast(Any, style))
    axes.set(xlim=(0, 1.05 * max(survey["entropy"].max(), min(1.3 * max_entropy, 7))))
    axes.set_ylim(min(-0.25, survey["plpd"].min() - 0.2), 1.2)
    axes.axvline(max_entropy, color="0.5", linewidth=0.8)
    axes.axhline(min_plpd, color="0.5", linewidth=0.8)
    for number, (left, top) in enumerate(((False, False), (False, True), (True, False), (True, True)), start=1):
        inside = (sure == left) & (shaped == top)
        right = f", {survey['correct'][inside].mean():.0%} right" if inside.any() else ""
        place = 0.01 if left else 0.99, 0.94 if top else 0.03
        text = f"Area {number}: {inside.sum()} images{right}"
        axes.text(*place, text, transform=axes.transAxes, ha="left" if left else "right")
    axes.set(title="ETAGE's gates, before any update", xlabel="Entropy (nats)", ylabel="PLPD")
    return _finish(figure)


@rc_context(_STYLE)
def batch_size_figure(comparison: Comparison) -> str:
    """ETAGE's Figure 2(b)."""
    figure = Figure((10, 3), layout="constrained")
    axes = figure.subplots()
    for place, name in enumerate(dict.fromkeys(entry.row["method"] for entry in comparison.entries)):
        entries = [entry for entry in comparison.entries if entry.row["method"] == name]
        points = sorted((entry.row["batch_size"], 100 * (entry.mean("accuracy") or 0)) for entry in entries)
        axes.plot(*zip(*points, strict=True), "o-", color=_colour(place, entries[0]), label=name)
    axes.set(title="Accuracy against batch size", xlabel="Batch size", ylabel="Accuracy (%)", xscale="log")
    axes.set_xticks(comparison.batch_sizes, list(map(str, comparison.batch_sizes)))
    axes.minorticks_off()
    return _finish(figure)


def _colour(place: int, entry: Entry) -> tuple[float, ...]:
    return colormaps["tab10"]((place - 1) % 10) if entry.verdict else (0, 0, 0)


def _finish(figure: Figure) -> str:
    """Add the legend, and return the figure as a data URL."""
    figure.legend(loc="outside right center")
    figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
