"""What an evaluation found."""

import functools
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from acclimate.evaluation.verdicts import Answers, Interval, Verdict
from acclimate.types import Floats, Integers, Tensors

if TYPE_CHECKING:
    from acclimate.evaluation.advice import Advice

COLUMNS = (  # noqa: SIM905
    "dataset corruption severity sensor order seed method batch_size images scenes skipped accuracy mean_recall "
    "worst_recall rare_recall ece mce brier brier_per_class auroc abstained answered answered_accuracy "
    "baseline_accuracy gain gain_low gain_high verdict pooled_gain pooled_gain_low pooled_gain_high pooled_verdict "
    "saw_labels examples teacher teacher_asked ms_per_image latency_median_ms latency_p99_ms images_per_second "
    "peak_memory_mb gpu_memory_mb gpu_utilisation state_bytes timed_images model model_sha256 precision device "
    "framing region views options counts weights stream version"
).split()
CLASS_COLUMNS = (  # noqa: SIM905
    "dataset corruption severity order method batch_size class images recall gain gain_low gain_high mistaken_for"
).split()

_Z_95 = 1.96


@dataclass(frozen=True, eq=False)
class Run(Answers):
    """One method on one stream. `images` are indices into the data set."""

    row: dict[str, Any]
    images: Integers
    likeliest: Integers
    confidence: Floats


@dataclass(frozen=True)
class ClassResult:
    """`images` counts each once, however many seeds showed it. `mistaken_for` is the usual wrong answer."""

    label: int
    images: int
    recall: float
    mistaken_for: int | None

    @property
    def at_best(self) -> float:
        """The upper end of the recall's Wilson interval. It is low only for a class that is surely poor."""
        imagined = _Z_95**2 / self.images
        spread = _Z_95 * np.sqrt((self.recall * (1 - self.recall) + imagined / 4) / self.images)
        return float((self.recall + imagined / 2 + spread) / (1 + imagined))


@dataclass(frozen=True, eq=False)
class Entry:
    """One method at one batch size, over the seeds. Frozen itself has no `baseline`, and so no verdict."""

    runs: list[Run]
    baseline: Entry | None = None

    @property
    def row(self) -> dict[str, Any]:
        return self.runs[0].row

    @property
    def accuracy(self) -> float:
        return self.mean("accuracy") or 0.0

    @functools.cached_property
    def verdict(self) -> Verdict | None:
        return Verdict.of(self.runs, self.baseline.runs) if self.baseline else None

    @property
    def counts(self) -> dict[str, int]:
        """What the method and the change gate counted, in the first seed's run."""
        return dict(json.loads(self.row["counts"] or "{}"))

    @functools.cached_property
    def confusions(self) -> dict[tuple[int, int], float]:
        """How often in a run a class got each wrong answer, commonest first."""
        pairs: Counter[tuple[int, int]] = Counter()
        for run in self.runs:
            wrong = run.wrong > 0
            pairs.update(zip(run.labels[wrong].tolist(), run.predicted[wrong].tolist(), strict=True))
        return {pair: count / len(self.runs) for pair, count in pairs.most_common()}

    @functools.cached_property
    def classes(self) -> dict[int, ClassResult]:
        """The classes that appear, with those that are surely poor first."""
        labels = np.concatenate([run.labels for run in self.runs])
        images = np.concatenate([run.images for run in self.runs])
        right = np.bincount(labels, np.concatenate([run.correct for run in self.runs]))
        shown = np.bincount(labels)
        distinct = np.bincount(labels[np.unique(images, return_index=True)[1]])
        mistaken_for = dict(reversed(self.confusions.keys()))
        results = [
            ClassResult(label, int(distinct[label]), float(right[label] / shown[label]), mistaken_for.get(label))
            for label in np.flatnonzero(shown).tolist()
        ]
        return {result.label: result for result in sorted(results, key=lambda result: (result.at_best, result.recall))}

    def mean(self, column: str) -> float | None:
        values = [run.row[column] for run in self.runs if run.row.get(column) is not None]
        return float(np.mean(values)) if values else None

    def show(self, column: str, digits: int, scale: float = 1) -> str:
        value = self.mean(column)
        return "-" if value is None else f"{scale * value:,.{digits}f}"

    def rows(self) -> list[dict[str, Any]]:
        """Each seed's row has its own gain, and the pooled one over all the seeds."""
        rows = [dict.fromkeys(COLUMNS) | run.row for run in self.runs]
        if self.baseline and self.verdict:
            for row, run, baseline in zip(rows, self.runs, self.baseline.runs, strict=True):
                own = Verdict.of([run], [baseline]) if len(rows) > 1 else self.verdict
                row |= _gain_columns(own) | {"verdict": own.word, "baseline_accuracy": baseline.row["accuracy"]}
                row |= _gain_columns(self.verdict, "pooled_") | {"pooled_verdict": self.verdict.word}
        return rows


@dataclass(frozen=True)
class Mistake:
    """A wrongly labelled picture, as the encoder was shown it."""

    name: str
    label: str
    answer: str
    confidence: float
    jpeg: bytes = field(repr=False)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Every method on one data set, corruption and order, with frozen first.

    `marks` say where the stream changes. `mistakes` are those of the recommended method. `survey` has ETAGE's
    measures of the first images.
    """

    classes: tuple[str, ...]
    entries: list[Entry]
    marks: list[tuple[int, str]] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)
    survey: Tensors | None = None

    @property
    def row(self) -> dict[str, Any]:
        return self.entries[0].row

    @property
    def batch_sizes(self) -> list[int]:
        return sorted({entry.row["batch_size"] for entry in self.entries})

    @property
    def abstains(self) -> bool:
        return any(entry.mean("abstained") for entry in self.entries)

    @property
    def damage(self) -> str:
        row = self.row
        severity = f" at severity {row['severity']}" if row["severity"] else ""
        return f"{row['corruption']}{severity}"

    @property
    def title(self) -> str:
        return f"{self.row['dataset']}: {self.damage}, {self.row['order']}"

    def name(self, entry: Entry) -> str:
        method = str(entry.row["method"])
        return f"{method} (batch {entry.row['batch_size']})" if len(self.batch_sizes) > 1 else method

    def entry(self, name: str) -> Entry | None:
        return next((entry for entry in self.entries if self.name(entry) == name), None)

    def class_rows(self) -> list[dict[str, Any]]:
        rows = []
        for entry in self.entries:
            for label, result in entry.classes.items():
                row = {column: entry.row.get(column) for column in CLASS_COLUMNS}
                row |= {"class": self.classes[label], "images": result.images, "recall": result.recall}
                if result.mistaken_for is not None:
                    row["mistaken_for"] = self.classes[result.mistaken_for]
                if entry.verdict:
                    row |= _gain_columns(entry.verdict.recalls[label])
                rows.append(row)
        return rows


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`protocol` is the record that `protocol.json` holds."""

    protocol: dict[str, Any]
    comparisons: list[Comparison] = field(default_factory=list)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One per run, as in `results.csv`."""
        return [row for comparison in self.comparisons for entry in comparison.entries for row in entry.rows()]

    @property
    def class_rows(self) -> list[dict[str, Any]]:
        """One per stream, method and class, over the seeds, as in `classes.csv`."""
        return [row for comparison in self.comparisons for row in comparison.class_rows()]

    @functools.cached_property
    def advice(self) -> Advice:
        """What to use, how sure that is, and what to try next."""
        from acclimate.evaluation.advice import advise

        return advise(self)

    def markdown(self, column: str = "accuracy") -> str:
        """A table for each order, of mean ± standard deviation over the seeds."""
        from acclimate.evaluation.tables import markdown

        return markdown(self.comparisons, column)

    def latex(self, column: str = "accuracy") -> str:
        """The same tables, for the package booktabs."""
        from acclimate.evaluation.tables import latex

        return latex(self.comparisons, column)


def _gain_columns(interval: Interval, prefix: str = "") -> dict[str, Any]:
    return {f"{prefix}gain": interval.gain, f"{prefix}gain_low": interval.low, f"{prefix}gain_high": interval.high}
